"""One step of Bayesian backfitting: a Metropolis-Hastings move on a tree's structure, then new leaf values.

The move integrates the leaf values out. New split rules are drawn from their prior, so a rule's probability cancels
from every ratio. Leaves may be empty: only the stated prior restricts a tree.
"""

import math
from typing import NamedTuple

import numpy as np

from catebench.core.jit import always_inline, jitable
from catebench.trees.bart.heap import (
    HEAP_SIZE,
    LEAF,
    Tree,
    TreePrior,
    draw_split_rule,
    get_split_probability,
    list_leaves,
    list_prunable_nodes,
)
from catebench.trees.bart.passes import (
    PairSums,
    add_leaf_pair,
    add_leaf_values,
    compute_leaf_sums,
    compute_split_sums,
    move_rows,
)

# Proposal probabilities. The change move has the remainder, and a tree of one leaf always proposes to grow.
GROW_PROBABILITY = 0.3
PRUNE_PROBABILITY = 0.3


class ForestData(NamedTuple):
    """The slots that one forest is fitted to, which have independent normal errors."""

    bins: np.ndarray  # uint8 (column_count, total_slot_count)
    first_slot: int  # the forest's offset in a column of `bins`
    residual: np.ndarray  # float32 (slot_count,): the target minus all trees, updated in place
    weight: np.ndarray  # float32 (vector_count,): the precision of each error in a vector
    leaf_precision: float  # of the zero-mean normal prior on a leaf value


class ScratchBuffers(NamedTuple):
    """The work arrays of `update_tree`, each of shape (HEAP_SIZE,)."""

    leaves: np.ndarray  # int64
    prunable_nodes: np.ndarray  # int64
    weight_sum: np.ndarray  # float64, by node
    residual_sum: np.ndarray  # float64, by node: the weighted sum, with this tree's values added back
    residual_increment: np.ndarray  # float32, by leaf


def allocate_scratch_buffers() -> ScratchBuffers:
    """Allocate zeroed work arrays for one chain."""
    return ScratchBuffers(
        leaves=np.zeros(HEAP_SIZE, np.int64),
        prunable_nodes=np.zeros(HEAP_SIZE, np.int64),
        weight_sum=np.zeros(HEAP_SIZE, np.float64),
        residual_sum=np.zeros(HEAP_SIZE, np.float64),
        residual_increment=np.zeros(HEAP_SIZE, np.float32),
    )


@jitable
def update_tree(
    tree: Tree,
    leaf_indices: np.ndarray,
    data: ForestData,
    prior: TreePrior,
    scratch: ScratchBuffers,
    rng: np.random.Generator,
) -> None:
    """Propose one move, then redraw the leaf values.

    Parameters
    ----------
    tree : Tree
        Updated in place.
    leaf_indices : uint8 ndarray of shape (slot_count,)
        Each slot's leaf in `tree`, updated in place.
    data : ForestData
        Its residual is updated in place.
    prior : TreePrior
        The prior on the structure of `tree`.
    scratch : ScratchBuffers
        Overwritten.
    rng : Generator
        The chain's generator.
    """
    leaves = list_leaves(tree, scratch.leaves)
    for i in range(0, len(leaves), 2):
        leaf_a = leaves[i]
        leaf_b = leaves[min(i + 1, len(leaves) - 1)]
        weight_a, sum_a, weight_b, sum_b = compute_leaf_sums(leaf_indices, data.residual, data.weight, leaf_a, leaf_b)
        scratch.weight_sum[leaf_a] = weight_a
        scratch.residual_sum[leaf_a] = sum_a + weight_a * tree.value[leaf_a]
        scratch.weight_sum[leaf_b] = weight_b
        scratch.residual_sum[leaf_b] = sum_b + weight_b * tree.value[leaf_b]

    prunable_nodes = list_prunable_nodes(leaves, scratch.prunable_nodes)
    move_draw = rng.random()
    if len(leaves) == 1 or move_draw < GROW_PROBABILITY:
        node = choose_node(leaves, rng)
        accepted = try_grow(tree, leaf_indices, data, prior, scratch, rng, node, len(leaves), len(prunable_nodes))
    elif move_draw < GROW_PROBABILITY + PRUNE_PROBABILITY:
        node = choose_node(prunable_nodes, rng)
        accepted = try_prune(tree, leaf_indices, data, prior, scratch, rng, node, len(leaves), len(prunable_nodes))
    else:
        node = choose_node(prunable_nodes, rng)
        accepted = try_change(tree, leaf_indices, data, prior, scratch, rng, node)
    if accepted:
        leaves = list_leaves(tree, scratch.leaves)

    for leaf in leaves:
        precision = scratch.weight_sum[leaf] + data.leaf_precision
        old_value = tree.value[leaf]
        tree.value[leaf] = (scratch.residual_sum[leaf] + rng.standard_normal() * math.sqrt(precision)) / precision
        scratch.residual_increment[leaf] = old_value - tree.value[leaf]
    add_leaf_values(leaf_indices, data.residual, leaves, scratch.residual_increment)


@jitable
def try_grow(
    tree: Tree,
    leaf_indices: np.ndarray,
    data: ForestData,
    prior: TreePrior,
    scratch: ScratchBuffers,
    rng: np.random.Generator,
    node: int,
    leaf_count: int,
    prunable_count: int,
) -> bool:
    """Propose to split the leaf `node`, and return whether the move was accepted."""
    if get_split_probability(tree, prior, node) == 0:
        return False
    draw_split_rule(tree, prior, node, rng)
    bins = get_split_bins(tree, node, data)
    sums = compute_split_sums(leaf_indices, data.residual, data.weight, tree.value, node, node, bins, tree.cut[node])
    parent_was_prunable = node > 1 and tree.column[node ^ 1] == LEAF
    new_prunable_count = prunable_count if parent_was_prunable else prunable_count + 1
    ratio = compute_grow_ratio(tree, prior, node, leaf_count, new_prunable_count)
    new_evidence = compute_pair_log_evidence(sums, data.leaf_precision)
    old_evidence = compute_log_evidence(scratch.weight_sum[node], scratch.residual_sum[node], data.leaf_precision)
    if not draw_acceptance(ratio, new_evidence - old_evidence, rng):
        tree.column[node] = LEAF
        return False
    replace_leaves(tree, leaf_indices, data, scratch, node, node, node, 2 * node, 2 * node + 1, sums)
    return True


@jitable
def try_prune(
    tree: Tree,
    leaf_indices: np.ndarray,
    data: ForestData,
    prior: TreePrior,
    scratch: ScratchBuffers,
    rng: np.random.Generator,
    node: int,
    leaf_count: int,
    prunable_count: int,
) -> bool:
    """Propose to merge the two leaves below `node`, and return whether the move was accepted."""
    sums = get_child_sums(scratch, node)
    weight_sum = sums[0] + sums[2]
    residual_sum = sums[1] + sums[3]
    ratio = 1 / compute_grow_ratio(tree, prior, node, leaf_count - 1, prunable_count)
    new_evidence = compute_log_evidence(weight_sum, residual_sum, data.leaf_precision)
    old_evidence = compute_pair_log_evidence(sums, data.leaf_precision)
    if not draw_acceptance(ratio, new_evidence - old_evidence, rng):
        return False
    merged_sums = (weight_sum, residual_sum, weight_sum, residual_sum)
    replace_leaves(tree, leaf_indices, data, scratch, node, 2 * node, 2 * node + 1, node, node, merged_sums)
    return True


@jitable
def try_change(
    tree: Tree,
    leaf_indices: np.ndarray,
    data: ForestData,
    prior: TreePrior,
    scratch: ScratchBuffers,
    rng: np.random.Generator,
    node: int,
) -> bool:
    """Propose a new split rule for the prunable `node`, and return whether the move was accepted."""
    left = 2 * node
    right = 2 * node + 1
    old_column = tree.column[node]
    old_cut = tree.cut[node]
    old_probability = compute_leaf_children_probability(tree, prior, node)
    draw_split_rule(tree, prior, node, rng)
    bins = get_split_bins(tree, node, data)
    sums = compute_split_sums(leaf_indices, data.residual, data.weight, tree.value, left, right, bins, tree.cut[node])
    ratio = compute_leaf_children_probability(tree, prior, node) / old_probability
    new_evidence = compute_pair_log_evidence(sums, data.leaf_precision)
    old_evidence = compute_pair_log_evidence(get_child_sums(scratch, node), data.leaf_precision)
    if not draw_acceptance(ratio, new_evidence - old_evidence, rng):
        tree.column[node] = old_column
        tree.cut[node] = old_cut
        return False
    replace_leaves(tree, leaf_indices, data, scratch, node, left, right, left, right, sums)
    return True


@jitable
def compute_grow_ratio(tree: Tree, prior: TreePrior, node: int, old_leaf_count: int, new_prunable_count: int) -> float:
    """Return the prior ratio times the transition ratio of splitting `node` by the rule that `tree` holds for it."""
    split_probability = prior.split_probabilities[node]
    prior_ratio = split_probability * compute_leaf_children_probability(tree, prior, node) / (1 - split_probability)
    forward_probability = 1.0 if old_leaf_count == 1 else GROW_PROBABILITY / old_leaf_count
    return prior_ratio * (PRUNE_PROBABILITY / new_prunable_count) / forward_probability


@jitable
def compute_leaf_children_probability(tree: Tree, prior: TreePrior, node: int) -> float:
    """Return the prior probability that neither child of `node` splits.

    It depends on the split rule, which may leave a child without an available cut.
    """
    return (1 - get_split_probability(tree, prior, 2 * node)) * (1 - get_split_probability(tree, prior, 2 * node + 1))


@jitable
def compute_log_evidence(weight_sum: float, residual_sum: float, precision: float) -> float:
    """Return the log marginal likelihood of a leaf with prior `precision`, without the terms common to all trees."""
    return 0.5 * (residual_sum * residual_sum / (weight_sum + precision) - math.log(1 + weight_sum / precision))


@jitable
def compute_pair_log_evidence(sums: PairSums, precision: float) -> float:
    """Return the sum of `compute_log_evidence` over two leaves."""
    return compute_log_evidence(sums[0], sums[1], precision) + compute_log_evidence(sums[2], sums[3], precision)


@jitable
def draw_acceptance(ratio: float, log_likelihood_ratio: float, rng: np.random.Generator) -> bool:
    """Return True with probability ``min(1, ratio * exp(log_likelihood_ratio))``."""
    return rng.random() < ratio * math.exp(min(max(log_likelihood_ratio, -500.0), 500.0))


@jitable
def choose_node(nodes: np.ndarray, rng: np.random.Generator) -> int:
    """Draw one of `nodes` uniformly."""
    return nodes[int(rng.random() * len(nodes))]


@jitable
def get_child_sums(scratch: ScratchBuffers, node: int) -> PairSums:
    """Return the sums of the two leaves below `node`."""
    left = 2 * node
    right = 2 * node + 1
    return scratch.weight_sum[left], scratch.residual_sum[left], scratch.weight_sum[right], scratch.residual_sum[right]


@always_inline
def get_split_bins(tree: Tree, node: int, data: ForestData) -> np.ndarray:
    """Return the bins of the split column of `node`, from the forest's first slot."""
    return data.bins[tree.column[node]][data.first_slot :]


@jitable
def replace_leaves(
    tree: Tree,
    leaf_indices: np.ndarray,
    data: ForestData,
    scratch: ScratchBuffers,
    node: int,
    old_left: int,
    old_right: int,
    left: int,
    right: int,
    sums: PairSums,
) -> None:
    """Replace the leaves `old_left` and `old_right` by `left` and `right`, which get the value 0 and the given `sums`.

    The split rule of `node` partitions the rows. A pair of equal indices denotes a single leaf.
    """
    add_leaf_pair(leaf_indices, data.residual, old_left, tree.value[old_left], old_right, tree.value[old_right])
    move_rows(leaf_indices, old_left, old_right, get_split_bins(tree, node, data), tree.cut[node], left, right)
    tree.column[left] = tree.column[right] = LEAF
    tree.value[left] = tree.value[right] = 0
    scratch.weight_sum[left], scratch.residual_sum[left], scratch.weight_sum[right], scratch.residual_sum[right] = sums
