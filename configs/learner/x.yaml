name: x
_builtin_: x
