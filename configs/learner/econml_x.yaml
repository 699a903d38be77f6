# EconML's X-learner on LightGBM. Needs the extra: pip install ".[econml]".
name: econml_x
_builtin_: econml_x
_recursive_: false  # the learner builds `estimator`, with the run's seed
intervals: false
estimator:
  _target_: econml.metalearners.XLearner
  models:
    {_target_: lightgbm.LGBMRegressor, n_estimators: 200, learning_rate: 0.05, num_leaves: 15, verbose: -1}
  cate_models:
    {_target_: lightgbm.LGBMRegressor, n_estimators: 300, learning_rate: 0.05, num_leaves: 8, verbose: -1}
  propensity_model:
    {_target_: lightgbm.LGBMClassifier, n_estimators: 30, learning_rate: 0.05, num_leaves: 4, verbose: -1}
