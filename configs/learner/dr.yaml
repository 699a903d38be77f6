name: dr
_builtin_: dr
folds: 2  # for cross-fitting
