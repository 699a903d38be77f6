# The 2016 Atlantic Causal Inference Conference challenge. Each realization is an experiment of 4,802 rows.
name: acic
_target_: catebench.datasets.acic.load_acic
related: false  # realizations reuse the same births, so sharing across them would leak
realisations: 10
test_share: 0.2  # the fraction of each realization in its test set
valid:
  realisations: integer >= 1 <= 10
  test_share: number >= 0.01 <= 0.9
