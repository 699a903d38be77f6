# Hill's semi-synthetic benchmark. Each realization is an experiment of 672 training and 75 test rows.
name: ihdp
_target_: catebench.datasets.ihdp.load_ihdp
related: false  # realizations reuse the same children, so sharing across them would leak
surface: standard  # the published IHDP-100 files; a and b are generated from the seed, with no download
realisations: 100
valid:
  surface: one of standard, a, b
  realisations: integer >= 1 <= 10000
