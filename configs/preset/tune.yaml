# @package _global_
# Optuna searches the learning rate for the minimum loss on held-out observed outcomes. Needs the `optuna` extra.
defaults:
  - override /dgp: gotv_rf
  - override /hydra/sweeper: optuna

seed: 100  # not one of the seeds that are reported
holdout: 0.2
hydra:
  mode: MULTIRUN
  sweeper:
    n_trials: 12
    n_jobs: 1
    sampler:
      seed: 0
    params:
      network.learning_rate: tag(log, interval(0.0003, 0.1))
