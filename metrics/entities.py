"""Agreement on numbers and names, which neural metrics barely notice: `--metric metrics/entities.py`."""

import re
from collections import Counter
from functools import lru_cache

NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
# Capitalised words that do not open a sentence. In German, that is every noun.
WORD = re.compile(r"(?<=[^.!?\s]\s)[^\W\d_]{2,}")


@lru_cache(maxsize=4096)
def _entities(text: str) -> Counter[str]:
    numbers = [re.sub("[.,]", "", number) for number in NUMBER.findall(text)]
    return Counter(numbers + [word for word in WORD.findall(text) if word[0].isupper()])


def entities(hypothesis: str, reference: str) -> float:
    """F1 of the numbers and names, from 0 to 1. Texts with none agree."""
    ours, theirs = _entities(hypothesis), _entities(reference)
    total = ours.total() + theirs.total()
    return 2 * (ours & theirs).total() / total if total else 1.0
