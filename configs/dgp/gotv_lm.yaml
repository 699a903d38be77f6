# Simulation LM (A.2.2): random logistic turnout in each arm.
defaults:
  - gotv_fitted_lm
  - _self_
name: gotv_lm
responses: logistic
form: relatedness
relatedness: 1.0  # the correlation between experiments' response functions
valid:
  responses: one of logistic, step
  relatedness: number >= 0 <= 1
