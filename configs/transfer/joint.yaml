# One trunk for all roles and experiments.
defaults:
  - multi_head
  - _self_
name: joint
_builtin_: joint
