# The experiments have independent response functions.
defaults:
  - gotv_lm
  - _self_
relatedness: 0.0
