# Turnout from a linear regression of the real outcome in each experiment and arm (A.2.1, version 1).
name: gotv_fitted_lm
_target_: catebench.datasets.gotv.simulate_gotv
responses: fitted_lm
voters: synthetic
arm: Neighbors  # the Michigan mailer to compare with the control
fraction: 1.0  # the fraction of each experiment's voters to train on
percent: true
valid:
  responses: one of fitted_lm, fitted_rf
  voters: one of synthetic, michigan or the path of a file
  arm: one of Neighbors, Self, Hawthorne, Civic Duty
  fraction: number > 0 <= 1
