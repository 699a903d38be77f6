name: zero
_builtin_: zero
