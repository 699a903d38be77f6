"""A chain's incremental state and its stored draws, against a NumPy traversal of its trees."""

import numpy as np
import pytest

from catebench.core.errors import CatebenchError
from catebench.persistence.nodes import decode_node, encode_node
from catebench.trees.bart.chain import Chain, SamplingSchedule
from catebench.trees.bart.heap import LEAF, MAX_DEPTH
from catebench.trees.bart.inputs import TrainingData, build_sampler_inputs
from catebench.trees.bart.posterior import TreePosterior
from catebench.trees.bart.priors import ForestPrior, NoisePrior
from catebench.trees.bart.sweep import RECOMPUTE_INTERVAL
from catebench.trees.binning import make_cut_grid

NOISE_PRIOR = NoisePrior(3, 0.9)


def simulate_data(row_count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 4))
    y = 0.2 * np.sin(2 * x[:, 0]) * x[:, 1] + 0.05 * rng.normal(size=row_count)
    return TrainingData(x, y, False)


def find_leaves(trees, bins):
    """Return each slot's leaf in each tree, of shape (tree_count, slot_count)."""
    slots = np.arange(bins.shape[1])
    nodes = np.ones((len(trees.column), len(slots)), int)
    for _ in range(MAX_DEPTH):
        columns = np.take_along_axis(trees.column, nodes, axis=1)
        goes_right = bins[columns, slots] > np.take_along_axis(trees.cut, nodes, axis=1)
        nodes = np.where(columns == LEAF, nodes, 2 * nodes + goes_right)
    return nodes


@pytest.mark.parametrize("learn_scale", [False, True])
def test_incremental_state_matches_trees_after_many_sweeps(learn_scale):
    data = simulate_data(200)
    terms = [ForestPrior(50, 0.25, 0.95, 1, learn_scale=learn_scale)]
    inputs, row_slots = build_sampler_inputs(data, make_cut_grid(data.x, 100), terms, NOISE_PRIOR)
    chain = Chain(inputs, np.random.default_rng(0))
    chain.sample(1, thin=100 * RECOMPUTE_INTERVAL - 1)  # the last sweep before the fit is recomputed

    leaves = find_leaves(chain.state.trees, inputs.bins)
    fit = np.take_along_axis(chain.state.trees.value, leaves, axis=1).sum(axis=0, dtype=float)
    np.testing.assert_array_equal(chain.state.leaf_indices.reshape(50, -1)[:, row_slots], leaves[:, row_slots])
    np.testing.assert_allclose(chain.state.residual[row_slots], data.y - fit[row_slots], atol=2e-6)


@pytest.mark.parametrize("beta", [2, 0])
def test_last_stored_draw_matches_chain_state(beta):
    """With beta = 0 the trees reach `MAX_DEPTH`, and the draws exceed the capacity of the first buffer."""
    data = simulate_data(70)
    terms = [ForestPrior(30, 0.25, 0.6, beta), ForestPrior(20, 0.1, 0.6, beta)]
    posterior = TreePosterior.sample(data, terms, NOISE_PRIOR, 255, SamplingSchedule(2000, 600), [7])
    inputs, _ = build_sampler_inputs(data, posterior.cut_grid, terms, NOISE_PRIOR)
    chain = Chain(inputs, np.random.default_rng([7, 0]))
    chain.sample(1, thin=2600)

    bins = posterior.compute_bins(simulate_data(45, seed=1).x)
    trees = chain.state.trees
    values = np.take_along_axis(trees.value, find_leaves(trees, bins), axis=1)[:, :45]
    np.testing.assert_allclose(posterior.sum_forest(bins, 45, 1)[-1], sum(values[30:]), atol=1e-6)
    np.testing.assert_allclose(
        posterior.merge_forests([[1], [1, 0]]).sum_forest(bins, 45, 1)[-1], sum(values), atol=1e-6
    )
    assert (chain.state.leaf_indices.max() >= 2**MAX_DEPTH) == (beta == 0)


@pytest.mark.parametrize(
    ("key", "corrupt"),
    [
        ("split_columns", lambda columns: columns + 50),
        ("forest_ends", lambda ends: ends * 2),
        ("node_values", lambda values: values[:-1]),
    ],
)
def test_loading_rejects_corrupt_trees(key, corrupt):
    """Compiled code does not check bounds, so the arrays must be validated before it reads them."""
    terms = [ForestPrior(5, 1, 0.9)]
    node = encode_node(TreePosterior.sample(simulate_data(30), terms, NOISE_PRIOR, 9, SamplingSchedule(5, 5), [0]))
    node["state"][key] = corrupt(node["state"][key])
    with pytest.raises(CatebenchError, match="damaged"):
        decode_node(node)
