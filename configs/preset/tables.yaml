# @package _global_
# Tables 1-3: the paper's 26 rows, then our forms of MLRW and multi-head, and pooling.
defaults:
  - override /dgp: gotv_lm

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dgp: gotv_lm, gotv_rf, gotv_rft
      row: >-
        t_lm-none, s_rf-none, t_rf-none, r-none, s-frozen, s-multi_head_paper, s-sf_reptile_paper, s-none, s-warm,
        t-frozen, t-multi_head_paper, t-sf_reptile_paper, t-none, t-warm, x-frozen, x-multi_head_paper,
        x-sf_reptile_paper, x-none, x-warm, y-frozen, y-multi_head_paper, y-sf_reptile_paper, y-none, y-warm,
        t-joint_paper, t-mlrw_paper, t-mlrw, t-multi_head, s-multi_head, s-pooled, t-pooled, y-pooled
