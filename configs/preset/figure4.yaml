# @package _global_
# Figure 4: the same, with responses fitted by random forests.
defaults:
  - figure3
  - _self_

hydra:
  sweeper:
    params:
      dgp: gotv_fitted_rf
