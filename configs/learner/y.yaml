name: y
_builtin_: "y"
