# Majority vote on the last number of each answer (Wang et al. 2023).
num_samples: 40
search_beams: 0
temperature: 0.7
top_k: 40
metric: 'exact:pattern=-?\d+(?:[.,]\d+)*'
