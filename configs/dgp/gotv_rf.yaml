# Simulation RF (A.2.2): control turnout from a random forest, and a random step function as the effect.
defaults:
  - gotv_lm
  - _self_
name: gotv_rf
responses: step
