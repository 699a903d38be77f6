# stochtree's Bayesian causal forest, as a peer. Needs: pip install stochtree.
name: stochtree
_builtin_: stochtree
warm_start: 5  # grow-from-root sweeps
burn_in: 0
draws: 100
