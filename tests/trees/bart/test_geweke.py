"""Geweke's (2004) test of the whole sweep: alternately drawing data and parameters must preserve the prior."""

import numpy as np
import pytest
from scipy import stats

from catebench.trees.bart.chain import Chain
from catebench.trees.bart.heap import LEAF
from catebench.trees.bart.inputs import TrainingData, build_sampler_inputs
from catebench.trees.bart.noise import MAX_CORRELATION
from catebench.trees.bart.priors import ForestPrior, NoisePrior
from catebench.trees.bart.simd import VECTOR_WIDTH
from catebench.trees.binning import make_cut_grid

# The model has every feature: a fixed scale, learned scales, a multiplier, per-experiment forests, learned column
# weights, and clusters.
TERMS = [
    ForestPrior(3, 0.6, 0.7, 1.0, sparsity=2.0),
    ForestPrior(2, 0.5, 0.5, 1.0, learn_scale=True, uses_multiplier=True),
    ForestPrior(2, 0.3, 0.6, 1.0, column_count=1, learn_scale=True, per_experiment=True),
]
# One tree per term, and the forest that contains it.
MONITORED_TREES = [0, 3, 7]
MONITORED_FORESTS = [0, 1, 3]
NOISE_DF = 6
ROW_COUNT = 20
EXPERIMENT = np.arange(ROW_COUNT) // 12
PRIORS = {
    "term_scales": stats.halfcauchy,
    "local_scales": stats.halfcauchy,
    "correlation": stats.uniform(0, MAX_CORRELATION),
    "cluster_error": stats.norm,
    "leaf_values": stats.norm,
    "column_probability": stats.beta(1, 1),
    "error_square_sum": stats.chi2(ROW_COUNT),
    "variances": stats.invgamma(NOISE_DF / 2, scale=NOISE_DF / 2),
}


def build_inputs(binary, rng):
    """Return sampler inputs for two experiments, of which the first has clusters, and each row's slot."""
    x = np.column_stack([rng.integers(0, 2, ROW_COUNT), rng.integers(0, 5, ROW_COUNT)])
    cluster = np.where(EXPERIMENT == 0, np.arange(ROW_COUNT) // 3, np.arange(ROW_COUNT))
    data = TrainingData(x, rng.normal(size=ROW_COUNT), binary, EXPERIMENT, rng.choice([-0.3, 0.7], ROW_COUNT), cluster)
    inputs, row_slots = build_sampler_inputs(data, make_cut_grid(x, 100), TERMS, NoisePrior(NOISE_DF, 0.5))
    inputs.y[:] = 0
    return inputs, row_slots


def compute_outcome_distribution(inputs, state, row_slots):
    """Return the mean and the standard deviation of each row's (latent) outcome, given `state`."""
    multipliers = inputs.multipliers[inputs.terms["multiplier_index"]].repeat(VECTOR_WIDTH, axis=1)
    mean = (state.fit * multipliers).sum(axis=0) + state.cluster_error[inputs.cluster_index]
    return mean[row_slots], np.sqrt(state.variance * (1 - state.correlation))[EXPERIMENT]


def draw_standardized_errors(inputs, state, row_slots, rng):
    """Return each row's standardized error. A probit's is drawn given the outcome."""
    mean, scale = compute_outcome_distribution(inputs, state, row_slots)
    y = inputs.y[row_slots]
    if not inputs.is_probit:
        return (y - mean) / scale
    zero_probability = stats.norm.cdf(-mean / scale)
    uniform = rng.random(ROW_COUNT)
    quantiles = np.where(y > 0, zero_probability + uniform * (1 - zero_probability), uniform * zero_probability)
    return stats.norm.ppf(quantiles)


def get_leftmost_value(trees, tree_index):
    node = 1
    while trees.column[tree_index, node] != LEAF:
        node *= 2
    return trees.value[tree_index, node]


def compute_statistics(inputs, state, errors):
    """Return functions of `state` and `errors`, by their key in `PRIORS`."""
    leaf_values = [get_leftmost_value(state.trees, tree_index) for tree_index in MONITORED_TREES]
    statistics = {
        "term_scales": state.scale[1:] / inputs.terms["scale"][1:],
        "local_scales": state.local_scale[2:].copy(),
        "correlation": state.correlation[0],
        "cluster_error": state.cluster_error[1] / np.sqrt(state.variance[0] * state.correlation[0]),
        "leaf_values": leaf_values / (state.scale * state.local_scale[MONITORED_FORESTS]),
        "column_probability": state.column_weights[0, 0] / state.column_weights[0].sum(),
        "error_square_sum": errors @ errors,
    }
    if not inputs.is_probit:
        statistics["variances"] = state.variance / inputs.noise_variance
    return statistics


def compute_min_p_value(binary, noise_factor=1.0, replicate_count=2500):
    """Compare every statistic with its prior. A `noise_factor` other than 1 misspecifies the simulated data."""
    rng = np.random.default_rng(4)
    inputs, row_slots = build_inputs(binary, rng)
    empty_inputs = inputs._replace(
        row_mask=np.zeros_like(inputs.row_mask), cluster_sizes=np.zeros_like(inputs.cluster_sizes)
    )
    chain = Chain(inputs, rng)
    state = chain.state

    replicates = []
    root_split_counts = np.zeros(len(TERMS), int)
    for _ in range(replicate_count):
        # The joint chain mixes slowly because of the half-Cauchy scales. Sweeps without data decorrelate replicates.
        chain.inputs = empty_inputs
        chain.sample(1, thin=60)
        chain.inputs = inputs
        for _ in range(3):
            mean, scale = compute_outcome_distribution(inputs, state, row_slots)
            y = mean + noise_factor * scale * rng.normal(size=ROW_COUNT)
            inputs.y[row_slots] = y > 0 if binary else y
            chain.sample(1, thin=3)
        replicates.append(compute_statistics(inputs, state, draw_standardized_errors(inputs, state, row_slots, rng)))
        root_split_counts += state.trees.column[MONITORED_TREES, 1] != LEAF

    p_values = []
    for name in replicates[0]:
        for values in np.vstack([statistics[name] for statistics in replicates]).T:
            p_values.append(stats.kstest(values, PRIORS[name].cdf).pvalue)
    for split_count, term in zip(root_split_counts, TERMS, strict=True):
        p_values.append(stats.binomtest(split_count, replicate_count, term.alpha).pvalue)
    return min(p_values)


@pytest.mark.parametrize("binary", [False, True])
def test_sweep_preserves_prior_of_every_parameter(binary):
    assert compute_min_p_value(binary) > 1e-4


def test_geweke_check_detects_misspecified_noise():
    assert compute_min_p_value(False, noise_factor=1.1, replicate_count=600) < 1e-4
