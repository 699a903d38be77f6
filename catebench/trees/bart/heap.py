"""Trees as heap arrays, and their prior. The root is node 1, and node k has children 2k and 2k + 1."""

from typing import NamedTuple

import numpy as np

from catebench.core.jit import always_inline, jitable

MAX_DEPTH = 7  # the largest depth at which a node index fits in one byte
HEAP_SIZE = 2 ** (MAX_DEPTH + 1)
LEAF = -1


class Tree(NamedTuple):
    """One tree or, with a leading axis on each array, many trees. Entries below a leaf are undefined.

    Attributes
    ----------
    column : int16 ndarray of shape (HEAP_SIZE,)
        Each node's split column, or `LEAF`.
    cut : uint8 ndarray of shape (HEAP_SIZE,)
        The last bin that goes to the left child.
    value : float32 ndarray of shape (HEAP_SIZE,)
        Each leaf's value.
    """

    column: np.ndarray
    cut: np.ndarray
    value: np.ndarray


class TreePrior(NamedTuple):
    """The prior on a tree's structure.

    A cut is available at a node unless the split of an ancestor excludes it. A node with any available cut splits with
    a probability that depends on its depth. Its column is drawn by weight among those with an available cut, and its
    cut uniformly among the available ones.

    Attributes
    ----------
    split_probabilities : float64 ndarray of shape (HEAP_SIZE,)
        The result of `compute_split_probabilities`.
    cut_counts : int64 ndarray of shape (column_count,)
        The number of cut points per column.
    usable_column_count : int
        The number of columns that have a cut point.
    column_weights : float64 ndarray of shape (column_count,)
        Unnormalized probabilities, which are 0 for a column without cut points.
    cumulative_weights : float64 ndarray of shape (column_count,)
        The cumulative sum of `column_weights`.
    """

    split_probabilities: np.ndarray
    cut_counts: np.ndarray
    usable_column_count: int
    column_weights: np.ndarray
    cumulative_weights: np.ndarray


def compute_split_probabilities(alpha: float, beta: float) -> np.ndarray:
    """Return ``alpha * (1 + depth) ** -beta`` per node, and 0 at `MAX_DEPTH`, in the shape (HEAP_SIZE,)."""
    depth = np.log2(np.arange(HEAP_SIZE).clip(1)).astype(int)
    return np.where(depth < MAX_DEPTH, alpha * (1.0 + depth) ** -beta, 0)


@jitable
def get_tree(trees: Tree, tree_index: int) -> Tree:
    """Return a view of one of `trees`."""
    return Tree(trees.column[tree_index], trees.cut[tree_index], trees.value[tree_index])


@jitable
def get_next_node(node: int, is_leaf: bool) -> int:
    """Return the successor of `node` in preorder, or 0 after the last node."""
    if not is_leaf:
        return 2 * node
    while node & 1:
        node >>= 1
    return node + 1 if node else 0


@always_inline
def list_leaves(tree: Tree, buffer: np.ndarray) -> np.ndarray:
    """Write the leaves from left to right to the start of `buffer`, and return that slice."""
    node = 1
    count = 0
    while node:
        is_leaf = tree.column[node] == LEAF
        buffer[count] = node
        count += is_leaf  # a branchless append
        node = get_next_node(node, is_leaf)
    return buffer[:count]


@always_inline
def list_prunable_nodes(leaves: np.ndarray, buffer: np.ndarray) -> np.ndarray:
    """Write the nodes whose children are both in `leaves` to the start of `buffer`, and return that slice."""
    count = 0
    for i in range(len(leaves) - 1):
        buffer[count] = leaves[i] >> 1
        count += leaves[i] ^ 1 == leaves[i + 1]  # a branchless append, if the next leaf is the sibling
    return buffer[:count]


@jitable
def get_available_cuts(tree: Tree, prior: TreePrior, node: int, column: int) -> tuple[int, int]:
    """Return the start and the exclusive stop of the cuts of `column` that are available at `node`."""
    start = np.int64(0)
    stop = prior.cut_counts[column]
    while node > 1:
        parent = node >> 1
        if tree.column[parent] == column:
            if node & 1:
                start = max(start, np.int64(tree.cut[parent]) + 1)
            else:
                stop = min(stop, np.int64(tree.cut[parent]))
        node = parent
    return int(start), int(stop)


@jitable
def has_available_cut(tree: Tree, prior: TreePrior, node: int, column: int) -> bool:
    """Return whether `node` can split on `column`."""
    start, stop = get_available_cuts(tree, prior, node, column)
    return start < stop


@jitable
def get_split_probability(tree: Tree, prior: TreePrior, node: int) -> float:
    """Return the prior probability that `node` splits, which is 0 if no cut is available."""
    # Each ancestor exhausts at most one column, so a shallow node needs no search.
    if node < 1 << min(prior.usable_column_count, MAX_DEPTH):
        return prior.split_probabilities[node]
    for column in range(len(prior.cut_counts) if prior.usable_column_count else 0):
        if has_available_cut(tree, prior, node, column):
            return prior.split_probabilities[node]
    return 0.0


@jitable
def draw_split_rule(tree: Tree, prior: TreePrior, node: int, rng: np.random.Generator) -> None:
    """Draw the column and the cut of `node` from `prior`, and write them to `tree`. A cut must be available."""
    column = np.searchsorted(prior.cumulative_weights, (1 - rng.random()) * prior.cumulative_weights[-1])
    if not has_available_cut(tree, prior, node, column):
        available_weight = 0.0
        for candidate in range(len(prior.cut_counts)):
            if has_available_cut(tree, prior, node, candidate):
                available_weight += prior.column_weights[candidate]
        remaining_weight = rng.random() * available_weight
        for candidate in range(len(prior.cut_counts)):
            if remaining_weight >= 0 and has_available_cut(tree, prior, node, candidate):
                column = candidate
                remaining_weight -= prior.column_weights[candidate]
    start, stop = get_available_cuts(tree, prior, node, column)
    tree.column[node] = column
    tree.cut[node] = start + int(rng.random() * (stop - start))
