# Targets are held out of pretraining, then adapted on some of their rows.
name: new_experiment
_target_: catebench.benchmark.protocols.fit_new_experiments
sizes: [500, 1000, 2000, 4000]  # capped at the row count of the smallest target
targets: 5  # the last experiments
groups: 1  # of targets; each group has a separate pretraining, on all other experiments
valid:
  sizes: non-empty list of integer >= 4
  targets: integer >= 1
  groups: integer >= 1
