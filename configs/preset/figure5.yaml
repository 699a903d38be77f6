# @package _global_
# Figure 5: learning curves on MNIST.
defaults:
  - override /dgp: mnist

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      row: >-
        s-frozen, s-multi_head_paper, s-sf_reptile_paper, s-none, s-warm, t-frozen, t-multi_head_paper,
        t-sf_reptile_paper, t-none, t-warm, y-frozen, y-multi_head_paper, y-sf_reptile_paper, y-none, y-warm,
        t-joint_paper, t-mlrw_paper, t-mlrw
