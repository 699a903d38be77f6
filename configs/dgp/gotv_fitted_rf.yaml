# Turnout from a random forest of the real outcome in each experiment and arm (A.2.1, version 2).
defaults:
  - gotv_fitted_lm
  - _self_
name: gotv_fitted_rf
responses: fitted_rf
