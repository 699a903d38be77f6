name: s
_builtin_: s
