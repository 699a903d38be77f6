defaults:
  - t_rf
  - _self_
name: s_rf
_builtin_: s_rf
