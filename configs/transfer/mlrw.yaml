# One meta-learned initialization for all roles, from the outcome regressions of all experiments and arms.
defaults:
  - sf_reptile
  - _self_
name: mlrw
_builtin_: mlrw
meta_averaging: false
source_heads: null  # the heads of a stage of effect networks start from a fit to all sources; null: if adapt=slow
