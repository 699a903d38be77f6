# @package _global_
# Figure 3: learning curves on GOTV, with responses fitted by linear models.
defaults:
  - override /dgp: gotv_fitted_lm
  - override /protocol: new_experiment

repeats: 3
protocol:
  sizes: [250, 1000, 4000, 16000]
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dgp: gotv_fitted_lm
      row: >-
        s_rf-none, t_rf-none, s-frozen, s-multi_head_paper, s-sf_reptile_paper, s-none, s-warm, t-frozen,
        t-multi_head_paper, t-sf_reptile_paper, t-none, t-warm, y-frozen, y-multi_head_paper, y-sf_reptile_paper,
        y-none, y-warm, t-joint_paper, t-mlrw_paper, t-mlrw
