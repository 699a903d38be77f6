# The experiments have independent response functions.
defaults:
  - gotv_rf
  - _self_
relatedness: 0.0
