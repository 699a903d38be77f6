# Simulated experiments whose baselines and effects are random nonlinear surfaces, partly shared. A surface's variance
# is 1 on average, as is the noise's in a continuous outcome; for a binary outcome they are log odds.
defaults:
  - override /protocol@_global_.protocol: new_experiment
name: sites
_target_: catebench.datasets.sites.simulate_sites
experiments: 16
rows: 1000  # per experiment
test_rows: 1000
columns: 10  # 30% are binary
relatedness: 0.9  # the fraction of a surface's variance that comes from terms shared by all sites
spread: 0.5  # the standard deviation of a shared term's weight between sites, relative to its mean
shift: 0.3  # the standard deviation of the sites' covariate means
effect: smooth
outcome: continuous
confounding: 0.0  # the increase in the log odds of treatment per unit of baseline
valid:
  experiments: integer >= 1 <= 10000
  rows: integer >= 4
  test_rows: integer >= 1
  columns: integer >= 2 <= 1000
  relatedness: number >= 0 <= 1
  spread: number >= 0
  shift: number >= 0
  effect: one of smooth, step, none
  outcome: one of continuous, binary
  confounding: number
