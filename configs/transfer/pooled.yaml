# All experiments as one.
name: pooled
