name: t_rf
_builtin_: t_rf
trees: 100
min_leaf: null  # rows; null takes half the square root of the number of rows, and at least 5
columns: 0.5  # the share of columns tried at a split
