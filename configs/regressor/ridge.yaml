# Ridge regression, with the penalty that has the lowest leave-one-out error.
_target_: sklearn.linear_model.RidgeCV
alphas: [0.1, 1.0, 10.0, 100.0, 1000.0, 10000.0]
