name: waves
_target_: my_methods.simulate_waves
experiment_count: 6
rows_per_experiment: 400
valid:
  experiment_count: integer >= 1
  rows_per_experiment: integer >= 20
