name: constant
_builtin_: constant
