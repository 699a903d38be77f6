name: r
_builtin_: r
folds: 2  # for cross-fitting
