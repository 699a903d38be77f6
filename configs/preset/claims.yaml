# @package _global_
# The paper's methods, and Reptile with a single outer rate as a control, over redrawn response functions.
defaults:
  - override /dgp: gotv_lm

repeats: 5
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dgp: gotv_lm, gotv_rf, gotv_rft
      dgp.relatedness: 1.0, 0.5, 0.0
      row: >-
        t_lm-none, s_rf-none, t_rf-none, r-none, s-frozen, s-multi_head_paper, s-sf_reptile_paper, s-none, s-warm,
        t-frozen, t-multi_head_paper, t-sf_reptile_paper, t-none, t-warm, x-frozen, x-multi_head_paper,
        x-sf_reptile_paper, x-none, x-warm, y-frozen, y-multi_head_paper, y-sf_reptile_paper, y-none, y-warm,
        t-joint_paper, t-mlrw_paper, t-sf_reptile_one_rate
