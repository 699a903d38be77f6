name: t_lm
_builtin_: t_lm
