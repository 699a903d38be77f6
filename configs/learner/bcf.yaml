# Bayesian causal forests: one sum of trees for the baseline and one for the effect.
name: bcf
_builtin_: bcf
baseline_trees: 100
effect_trees: 50
own_trees: 25  # hierarchical: trees per experiment-specific effect; the baseline has twice as many
large_trees: 5  # trees in the small forest that accompanies each of those, and fits step functions
# Medians of half-Cauchy priors, in standard deviations of the outcome (of the latent noise, if it is binary).
baseline_scale: 1.0
effect_scale: 0.5
own_scale: 0.5  # hierarchical: the scale of experiment-specific forests, relative to the two above
alpha: 0.95  # a node at depth d splits with probability alpha (1 + d)^-beta
beta: 1.5
sparsity: 4.0  # the expected number of relevant columns, which are learned; null weights all equally
nu: 3.0  # the prior of the noise variance, as in learner=bart
q: 0.9
cuts: 64
propensity: true  # give the baseline the estimated propensity as a covariate
burn_in: 400
draws: 250  # stored per chain
thin: 2
chains: 2
