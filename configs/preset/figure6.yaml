# @package _global_
# Figure 6: Y against X. The paper does not list its six data sets. Ours are the four response models of A.2, with the
# two random ones also at relatedness 0, where every experiment has an independent response function.
defaults:
  - override /dgp: gotv_lm
  - override /protocol: new_experiment

repeats: 3
protocol:
  sizes: [250, 1000, 4000, 16000]
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dgp: gotv_fitted_lm, gotv_fitted_rf, gotv_lm, gotv_lm_unrelated, gotv_rf, gotv_rf_unrelated
      learner: x, y
