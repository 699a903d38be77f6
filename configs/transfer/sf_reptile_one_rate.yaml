# Plain Reptile, the control for slow and fast rates: every layer has their geometric mean.
defaults:
  - sf_reptile
  - _self_
adapt: all
outer_rates: [1.0, 1.0]
