"""The sampler on one tree, against the exact posterior from an independent enumeration of all trees."""

from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from catebench.trees.bart import moves
from catebench.trees.bart.chain import Chain
from catebench.trees.bart.heap import LEAF, TreePrior, get_tree
from catebench.trees.bart.inputs import TrainingData, build_sampler_inputs
from catebench.trees.bart.priors import ForestPrior, NoisePrior
from catebench.trees.binning import make_cut_grid

ALPHA = 0.8
BETA = 0.5
LEAF_SD = 0.7
NOISE_SD = 0.8
# Column 0 has one cut point and column 1 has three. No row is at (1, 3), so some leaves are empty.
X = np.array([[0, 0], [0, 0], [0, 1], [0, 2], [0, 3], [0, 3], [1, 0], [1, 1], [1, 1], [1, 2]], float)
Y = np.array([-0.9, -0.4, 0.1, 0.9, 0.3, 1.1, 0.5, -0.6, -1.2, 0.2])


def enumerate_trees(cut_ranges, depth, row_mask):
    """Yield each tree's rules in preorder (None for a leaf), its prior probability and its marginal likelihood."""
    columns = [column for column, (start, stop) in enumerate(cut_ranges) if start < stop]
    split_probability = ALPHA * (1 + depth) ** -BETA if columns else 0
    covariance = NOISE_SD**2 * np.eye(row_mask.sum()) + LEAF_SD**2
    leaf_likelihood = stats.multivariate_normal(cov=covariance).pdf(Y[row_mask]) if row_mask.any() else 1
    yield (None,), 1 - split_probability, leaf_likelihood
    for column in columns:
        start, stop = cut_ranges[column]
        rule_probability = split_probability / len(columns) / (stop - start)
        for cut in range(start, stop):
            left_ranges = (*cut_ranges[:column], (start, cut), *cut_ranges[column + 1 :])
            right_ranges = (*cut_ranges[:column], (cut + 1, stop), *cut_ranges[column + 1 :])
            left_trees = enumerate_trees(left_ranges, depth + 1, row_mask & (X[:, column] <= cut))
            right_trees = enumerate_trees(right_ranges, depth + 1, row_mask & (X[:, column] > cut))
            for left, right in product(left_trees, right_trees):
                left_rules, left_prior, left_likelihood = left
                right_rules, right_prior, right_likelihood = right
                rules = ((column, cut), *left_rules, *right_rules)
                yield rules, rule_probability * left_prior * right_prior, left_likelihood * right_likelihood


TREES, PRIOR, LIKELIHOOD = zip(*enumerate_trees(((0, 1), (0, 3)), 0, np.ones(len(X), bool)), strict=True)
PRIOR = np.array(PRIOR)
POSTERIOR = PRIOR * LIKELIHOOD / np.dot(PRIOR, LIKELIHOOD)
TREE_INDICES = {rules: tree_index for tree_index, rules in enumerate(TREES)}
LEAF_COUNTS = np.array([rules.count(None) for rules in TREES])


def build_inputs():
    """Return inputs whose noise prior fixes the standard deviation at `NOISE_SD`."""
    inputs, _ = build_sampler_inputs(
        TrainingData(X, Y, False), make_cut_grid(X, 100), [ForestPrior(1, LEAF_SD, ALPHA, BETA)], NoisePrior(1e12, 0.5)
    )
    return inputs._replace(noise_variance=np.array([NOISE_SD**2]))


def run_compiled_chain(inputs):
    """Return the index in `TREES` of each draw, and the draws."""
    draws = Chain(inputs, np.random.default_rng(0)).sample(40_000, thin=100)
    nodes = zip(draws.split_columns.tolist(), draws.node_values.astype(int).tolist(), strict=True)
    rules = [None if column == LEAF else (column, cut) for column, cut in nodes]
    offsets = np.append(0, draws.node_counts.cumsum())
    return np.array([TREE_INDICES[tuple(rules[start:stop])] for start, stop in pairwise(offsets)]), draws


def compute_chi_square_p_value(tree_indices, probabilities):
    """Test independent draws against `probabilities`. Trees with an expected count below 10 share one category."""
    category = np.where(probabilities * len(tree_indices) < 10, probabilities.argmin(), np.arange(len(probabilities)))
    expected = np.bincount(category, probabilities) * len(tree_indices)
    observed = np.bincount(category[tree_indices], minlength=len(expected))
    return stats.chisquare(observed[expected > 0], expected[expected > 0]).pvalue


def test_tree_enumeration_is_complete():
    assert len(TREE_INDICES) == 555
    assert PRIOR.sum() == pytest.approx(1)


def test_compiled_sampler_matches_exact_posterior():
    tree_indices, _ = run_compiled_chain(build_inputs())
    assert compute_chi_square_p_value(tree_indices, POSTERIOR) > 0.001
    assert compute_chi_square_p_value(tree_indices, PRIOR) < 1e-50


def test_compiled_sampler_matches_prior_without_data():
    inputs = build_inputs()
    tree_indices, draws = run_compiled_chain(inputs._replace(row_mask=np.zeros_like(inputs.row_mask), noise_df=3.0))
    assert compute_chi_square_p_value(tree_indices, PRIOR) > 0.001
    assert stats.kstest(draws.node_values[draws.split_columns == LEAF], stats.norm(0, LEAF_SD).cdf).pvalue > 0.001
    assert stats.kstest(draws.variance[:, 0], stats.invgamma(1.5, scale=1.5 * NOISE_SD**2).cdf).pvalue > 0.001


def load_update_tree(grow_probability, prune_probability, mutation):
    """Execute moves.py as plain Python with the given proposal probabilities, and return its `update_tree`.

    `mutation` is None, or a unique fragment of the source and its replacement.
    """
    source = Path(moves.__file__).read_text()
    if mutation is not None:
        fragment, replacement = mutation
        assert source.count(fragment) == 1
        source = source.replace(fragment, replacement)
    namespace = {"__name__": "mutated_moves"}
    exec(source, namespace)
    namespace["GROW_PROBABILITY"] = grow_probability
    namespace["PRUNE_PROBABILITY"] = prune_probability
    namespace["get_split_bins"] = moves.get_split_bins.py_func
    return namespace["update_tree"]


def get_preorder_rules(tree, node=1):
    column = tree.column[node]
    if column == LEAF:
        return (None,)
    return ((column, tree.cut[node]), *get_preorder_rules(tree, 2 * node), *get_preorder_rules(tree, 2 * node + 1))


def run_python_chain(update_tree, initial_rules, step_count):
    """Return the index in `TREES` after each step. `initial_rules` maps a node to its column and cut."""
    inputs = build_inputs()
    rng = np.random.default_rng(1)
    state = Chain(inputs, rng).state
    tree = get_tree(state.trees, 0)
    leaf_indices = state.leaf_indices
    for node, (column, cut) in initial_rules.items():
        tree.column[node] = column
        tree.cut[node] = cut
        in_node = leaf_indices == node
        leaf_indices[in_node] = np.where(inputs.bins[column, in_node] <= cut, 2 * node, 2 * node + 1)
    data = moves.ForestData(inputs.bins, 0, inputs.y.copy(), np.float32([NOISE_SD**-2]), LEAF_SD**-2)
    prior = TreePrior(
        inputs.split_probabilities[0], inputs.cut_counts[0], 2, state.column_weights[0], state.cumulative_weights[0]
    )

    tree_indices = np.empty(step_count, int)
    for step in range(step_count):
        update_tree(tree, leaf_indices, data, prior, state.scratch, rng)
        tree_indices[step] = TREE_INDICES[get_preorder_rules(tree)]
    return tree_indices


def compute_max_z_score(tree_indices, reachable_mask):
    """Compare the probable trees' frequencies and the mean leaf count with the posterior, using batch means."""
    assert reachable_mask[tree_indices].all()
    probabilities = np.where(reachable_mask, POSTERIOR, 0) / POSTERIOR[reachable_mask].sum()
    features = np.eye(len(TREES))[:, probabilities > 0.02]
    if np.ptp(LEAF_COUNTS[reachable_mask]) > 0:
        features = np.column_stack([features, LEAF_COUNTS])
    batch_means = features[tree_indices].reshape(40, -1, features.shape[1]).mean(axis=1)
    return np.max(np.abs(batch_means.mean(axis=0) - probabilities @ features) / stats.sem(batch_means))


def score_grow_prune(mutation=None):
    tree_indices = run_python_chain(load_update_tree(0.6, 0.4, mutation), {}, 30_000)
    return compute_max_z_score(tree_indices, LEAF_COUNTS > 0)


def score_change_at_root(mutation=None):
    tree_indices = run_python_chain(load_update_tree(0, 0, mutation), {1: (0, 0)}, 8000)
    return compute_max_z_score(tree_indices, LEAF_COUNTS == 2)


def score_change_below_root(mutation=None):
    """At node 3, the middle cut leaves both children an available cut, and the outer cuts do not."""
    tree_indices = run_python_chain(load_update_tree(0, 0, mutation), {1: (0, 0), 3: (1, 0)}, 8000)
    reachable_mask = np.array([rules[:2] == ((0, 0), None) for rules in TREES]) & (LEAF_COUNTS == 3)
    return compute_max_z_score(tree_indices, reachable_mask)


@pytest.mark.parametrize("score_move", [score_grow_prune, score_change_at_root, score_change_below_root])
def test_isolated_move_preserves_posterior(score_move):
    assert score_move() < 4


# The check that must fail, a fragment of moves.py, and its replacement.
MUTATIONS = {
    "grow_overcounts_prunable_nodes": (
        score_grow_prune,
        "prunable_count if parent_was_prunable else prunable_count + 1",
        "prunable_count + 1",
    ),
    "prune_miscounts_leaves": (score_grow_prune, "node, leaf_count - 1,", "node, leaf_count + 1,"),
    "prior_ratio_omits_denominator": (score_grow_prune, " / (1 - split_probability)", ""),
    "likelihood_omits_determinant": (score_grow_prune, " - math.log(1 + weight_sum / precision)", ""),
    "change_ignores_children": (
        score_change_below_root,
        "compute_leaf_children_probability(tree, prior, node) / old_probability",
        "1.0",
    ),
    "change_omits_cut_proposal": (
        score_change_at_root,
        " / old_probability",
        " / old_probability * prior.cut_counts[old_column] / prior.cut_counts[tree.column[node]]",
    ),
}


@pytest.mark.parametrize("mutation_name", MUTATIONS)
def test_posterior_check_detects_mutation(mutation_name):
    score_move, fragment, replacement = MUTATIONS[mutation_name]
    assert score_move((fragment, replacement)) > 4
