# @package _global_
# Table 3: the rows of tables.yaml on one simulation.
defaults:
  - tables
  - _self_

hydra:
  sweeper:
    params:
      dgp: gotv_rft
