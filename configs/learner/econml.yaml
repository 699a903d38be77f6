# Any EconML estimator, named by estimator._target_. Needs the extra: pip install ".[econml]".
name: econml
_builtin_: econml
_recursive_: false  # the learner builds `estimator`, with the run's seed
intervals: true  # whether the estimator has an effect_interval of its own
estimator:
  _target_: econml.dml.CausalForestDML
  discrete_treatment: true
  cv: 3
  n_estimators: 200
  min_samples_leaf: 5
  model_y:
    {_target_: lightgbm.LGBMRegressor, n_estimators: 200, learning_rate: 0.05, num_leaves: 15, verbose: -1}
  model_t:
    {_target_: lightgbm.LGBMClassifier, n_estimators: 30, learning_rate: 0.05, num_leaves: 4, verbose: -1}
