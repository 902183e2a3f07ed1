# Summaries vary more than translations, so compare their words, in any order.
num_samples: 32
metric: rouge1
