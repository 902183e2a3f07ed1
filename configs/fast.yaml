# A small pool. The beam and greedy outputs in it keep the quality up.
num_samples: 8
