# TARNet's heads, with a propensity head and targeted regularization.
defaults:
  - tarnet
  - _self_
name: dragonnet
_builtin_: dragonnet
propensity_penalty: 1.0
targeted_penalty: 1.0
