# @package _global_
# Table 1: the rows of tables.yaml on one simulation.
defaults:
  - tables
  - _self_

hydra:
  sweeper:
    params:
      dgp: gotv_lm
