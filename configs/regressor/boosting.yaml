# Gradient-boosted trees, which stop early on a tenth of their training rows.
_target_: sklearn.ensemble.HistGradientBoostingRegressor
learning_rate: 0.05
max_iter: 500
max_leaf_nodes: 8
min_samples_leaf: 20
early_stopping: true
