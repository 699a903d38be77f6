# As in the paper: every layer adapts at one rate.
defaults:
  - mlrw
  - _self_
adapt: all
