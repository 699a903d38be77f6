# TARNet, with a penalty on the distance between the arms' representations.
defaults:
  - tarnet
  - _self_
name: cfr
_builtin_: cfr
imbalance_penalty: 0.1
distance: wasserstein  # or mmd
