# As in the paper: the heads stay as they were trained with the trunk.
defaults:
  - multi_head
  - _self_
refit: false
