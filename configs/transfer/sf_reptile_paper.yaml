# As in the paper: every layer adapts at one rate.
defaults:
  - sf_reptile
  - _self_
adapt: all
