# A small pool. The beam output, counted twice, keeps the quality up.
num_samples: 8
strategy: exact:first=2
