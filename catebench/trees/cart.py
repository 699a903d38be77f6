"""Compiled kernels that grow and evaluate regression trees on binned covariates.

A tree is a pair of arrays: `nodes`, int32 of shape (node_count, 3), and `values`, float32 of shape (node_count,). A row
of `nodes` holds the split column (-1 at a leaf), the last bin that goes left, and the index of the left child. The
right child follows the left one.
"""

import numpy as np

from catebench.core.jit import compile_cached

_COLUMN = 0
_CUT = 1
_LEFT_CHILD = 2

# Results of `_find_best_cut` that are not cuts.
_NO_CUT = -1
_CONSTANT_COLUMN = -2


@compile_cached
def _find_best_cut(
    column_bins: np.ndarray, row_indices: np.ndarray, moments: np.ndarray, min_leaf_weight: float, histogram: np.ndarray
) -> tuple[float, int]:
    """Return the largest reduction of the squared error and its cut. `histogram` is zero on entry and on return."""
    min_bin = 255
    max_bin = 0
    for row in row_indices:
        bin_index = column_bins[row]
        histogram[bin_index, 0] += moments[row, 0]
        histogram[bin_index, 1] += moments[row, 1]
        min_bin = min(min_bin, bin_index)
        max_bin = max(max_bin, bin_index)
    weight = histogram[min_bin : max_bin + 1, 0].sum()
    total = histogram[min_bin : max_bin + 1, 1].sum()

    best_gain = 0.0
    best_cut = _NO_CUT if max_bin > min_bin else _CONSTANT_COLUMN
    left_weight = 0.0
    left_total = 0.0
    previous_bin = min_bin
    for bin_index in range(min_bin, max_bin + 1):
        if histogram[bin_index, 0] > 0:
            right_weight = weight - left_weight
            if min(left_weight, right_weight) >= min_leaf_weight:
                gain = (left_total * weight - total * left_weight) ** 2 / (left_weight * right_weight * weight)
                if gain > best_gain:
                    best_gain = gain
                    best_cut = (previous_bin + bin_index - 1) // 2  # the midpoint of any empty bins
            left_weight += histogram[bin_index, 0]
            left_total += histogram[bin_index, 1]
            previous_bin = bin_index
            histogram[bin_index, 0] = histogram[bin_index, 1] = 0
    return best_gain, best_cut


@compile_cached
def grow_tree(
    bins: np.ndarray,
    moments: np.ndarray,
    min_leaf_weight: float,
    candidate_count: int,
    rng: np.random.Generator,
    max_node_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Grow one tree breadth first.

    Parameters
    ----------
    bins : uint8 ndarray of shape (column_count, row_count)
        Binned covariates.
    moments : ndarray of shape (row_count, 2)
        Each row's weight and weighted outcome.
    min_leaf_weight : float
        The minimum sum of weights in a leaf.
    candidate_count : int
        The number of non-constant columns to evaluate per node.
    rng : Generator
        Samples the candidate columns.
    max_node_count : int
        The maximum number of nodes, including leaves.

    Returns
    -------
    nodes : int32 ndarray of shape (node_count, 3)
    values : float32 ndarray of shape (node_count,)
    """
    row_indices = np.flatnonzero(moments[:, 0] > 0).astype(np.int32)
    max_node_count = min(max_node_count, 2 * len(row_indices), 2 * int(moments[:, 0].sum() / min_leaf_weight) + 2)
    nodes = np.full((max_node_count, 3), -1, np.int32)
    values = np.zeros(max_node_count, np.float32)
    row_ranges = np.zeros((max_node_count, 2), np.int64)  # each node's start and stop in `row_indices`
    columns = np.arange(len(bins))
    histogram = np.zeros((256, 2))
    right_rows = np.empty_like(row_indices)

    row_ranges[0, 1] = len(row_indices)
    node = 0
    node_count = 1
    while node < node_count:
        start, stop = row_ranges[node]
        node_rows = row_indices[start:stop]
        weight = 0.0
        total = 0.0
        for row in node_rows:
            weight += moments[row, 0]
            total += moments[row, 1]
        values[node] = total / weight

        best_gain = 1e-12 * total**2 / weight  # a smaller gain is rounding error
        evaluated_count = 0
        can_split = weight >= 2 * min_leaf_weight and node_count + 2 <= max_node_count
        for index in range(len(columns) if can_split else 0):
            # One step of a Fisher-Yates shuffle.
            swap_index = index + int(rng.random() * (len(columns) - index))
            column = columns[swap_index]
            columns[swap_index] = columns[index]
            columns[index] = column
            gain, cut = _find_best_cut(bins[column], node_rows, moments, min_leaf_weight, histogram)
            if gain > best_gain:
                best_gain = gain
                nodes[node, _COLUMN] = column
                nodes[node, _CUT] = cut
            if cut != _CONSTANT_COLUMN:
                evaluated_count += 1
            if evaluated_count == candidate_count:
                break

        if nodes[node, _COLUMN] >= 0:
            column_bins = bins[nodes[node, _COLUMN]]
            cut = nodes[node, _CUT]
            left_count = 0
            right_count = 0
            for row in node_rows:  # a stable, branchless partition
                node_rows[left_count] = right_rows[right_count] = row
                left_count += column_bins[row] <= cut
                right_count += column_bins[row] > cut
            node_rows[left_count:] = right_rows[:right_count]
            row_ranges[node_count, 0] = start
            row_ranges[node_count, 1] = start + left_count
            row_ranges[node_count + 1, 0] = start + left_count
            row_ranges[node_count + 1, 1] = stop
            nodes[node, _LEFT_CHILD] = node_count
            node_count += 2
        node += 1
    return nodes[:node_count].copy(), values[:node_count].copy()


def concatenate_trees(trees: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Concatenate results of `grow_tree`.

    Returns
    -------
    nodes : int32 ndarray of shape (node_count, 3)
        Child indices remain relative to each tree's root.
    values : float32 ndarray of shape (node_count,)
    roots : int64 ndarray of shape (tree_count,)
        The index of each tree's first node.
    """
    nodes, values = zip(*trees, strict=True)
    return np.concatenate(nodes), np.concatenate(values), np.cumsum([0, *map(len, nodes[:-1])])


@compile_cached
def predict_mean(bins: np.ndarray, nodes: np.ndarray, values: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """Average each row's leaf values over the trees.

    Parameters
    ----------
    bins : uint8 ndarray of shape (row_count, column_count)
        Binned covariates.
    nodes, values, roots : ndarray
        The result of `concatenate_trees`.

    Returns
    -------
    float64 ndarray of shape (row_count,)
    """
    total = np.zeros(len(bins))
    for root in roots:
        for row in range(len(bins)):
            node = root
            while nodes[node, _COLUMN] >= 0:
                node = root + nodes[node, _LEFT_CHILD] + (bins[row, nodes[node, _COLUMN]] > nodes[node, _CUT])
            total[row] += values[node]
    return total / len(roots)
