# The beam output counts three times, so a sample must be clearly better to replace it.
strategy: exact:first=3
