# A random forest.
_target_: sklearn.ensemble.RandomForestRegressor
n_estimators: 100
min_samples_leaf: 10
max_features: 0.5
