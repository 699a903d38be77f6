# Simulation RFt (A.2.2): RF on one percent of the voters.
defaults:
  - gotv_rf
  - _self_
name: gotv_rft
fraction: 0.01
