name: t
_builtin_: t
