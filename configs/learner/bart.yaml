# One BART of the outcome on covariates and treatment. docs/bart.md explains the settings, whose defaults are
# those of catebench.BART.
name: bart
_builtin_: bart
trees: 200
burn_in: 1000
draws: 1000
chains: 1
thin: 1
alpha: 0.95
beta: 2.0
k: 2.0
nu: 3.0
q: 0.9
cuts: 100
sparsity: null
outcome: auto
propensity: true  # add the estimated propensity as a covariate
permutations: 99  # refits for the permutation test; 0 skips it
