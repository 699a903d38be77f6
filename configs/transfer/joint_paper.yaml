# As in the paper: the heads stay as they were trained with the trunk.
defaults:
  - joint
  - _self_
refit: false
