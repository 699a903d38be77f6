# All experiments as one, with a 0/1 covariate for each: how tools with no transfer of their own are best pooled.
name: indicators
