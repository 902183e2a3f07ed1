# chrF shortlists and COMET decides: the pairing that beat beam search on chrF and on neural
# metrics alike in Vamvas & Sennrich (2024).
num_samples: 128
metric: comet
strategy: cascade:metric=chrf,top=20
