"""The passes over rows, which dominate the sampler's run time.

Every per-row array has a length that is a multiple of `VECTOR_WIDTH`. `leaf_indices` (uint8) holds each row's leaf,
`bins` (uint8) one binned column, and the other arrays are float32. `weight` has one value per vector, which saves
large fits a third of their memory traffic.
"""

import numpy as np

from catebench.core.jit import kernel
from catebench.trees.bart.simd import (
    VECTOR_WIDTH,
    broadcast_f32,
    broadcast_u8,
    load,
    prefetch,
    select,
    store,
    sum_lanes,
)

BLOCK_SIZE = 128 * VECTOR_WIDTH  # the number of rows summed in float32 before the sum is added to a float64

# The sum of weights and the weighted sum of residuals of one set of rows, then those of a second set.
PairSums = tuple[float, float, float, float]


@kernel
def compute_leaf_sums(
    leaf_indices: np.ndarray, residual: np.ndarray, weight: np.ndarray, leaf_a: int, leaf_b: int
) -> PairSums:
    """Return the sums over the rows of `leaf_a`, then over those of `leaf_b`."""
    weight_a = sum_a = weight_b = sum_b = 0.0
    for start in range(0, len(leaf_indices), BLOCK_SIZE):
        block_weight_a = block_sum_a = block_weight_b = block_sum_b = broadcast_f32(0)
        for i in range(start, min(start + BLOCK_SIZE, len(leaf_indices)), VECTOR_WIDTH):
            in_a = load(leaf_indices, i) == broadcast_u8(leaf_a)
            in_b = load(leaf_indices, i) == broadcast_u8(leaf_b)
            row_weight = broadcast_f32(weight[np.uint64(i) // np.uint64(VECTOR_WIDTH)])
            weighted_residual = row_weight * load(residual, i)
            block_weight_a = select(in_a, block_weight_a + row_weight, block_weight_a)
            block_sum_a = select(in_a, block_sum_a + weighted_residual, block_sum_a)
            block_weight_b = select(in_b, block_weight_b + row_weight, block_weight_b)
            block_sum_b = select(in_b, block_sum_b + weighted_residual, block_sum_b)
        weight_a += sum_lanes(block_weight_a)
        sum_a += sum_lanes(block_sum_a)
        weight_b += sum_lanes(block_weight_b)
        sum_b += sum_lanes(block_sum_b)
    return weight_a, sum_a, weight_b, sum_b


@kernel
def compute_split_sums(
    leaf_indices: np.ndarray,
    residual: np.ndarray,
    weight: np.ndarray,
    leaf_values: np.ndarray,
    leaf_a: int,
    leaf_b: int,
    bins: np.ndarray,
    cut: int,
) -> PairSums:
    """Return the sums over the rows of `leaf_a` and `leaf_b` that go left at `cut`, then over those that go right.

    Each row's entry in `leaf_values` is added back to its residual.
    """
    left_weight = left_sum = right_weight = right_sum = 0.0
    value_a = broadcast_f32(leaf_values[leaf_a])
    value_b = broadcast_f32(leaf_values[leaf_b])
    for start in range(0, len(leaf_indices), BLOCK_SIZE):
        block_left_weight = block_left_sum = block_right_weight = block_right_sum = broadcast_f32(0)
        for i in range(start, min(start + BLOCK_SIZE, len(leaf_indices)), VECTOR_WIDTH):
            in_a = load(leaf_indices, i) == broadcast_u8(leaf_a)
            in_either = in_a | (load(leaf_indices, i) == broadcast_u8(leaf_b))
            goes_left = in_either & (load(bins, i) <= broadcast_u8(cut))
            goes_right = in_either & (load(bins, i) > broadcast_u8(cut))
            row_weight = broadcast_f32(weight[np.uint64(i) // np.uint64(VECTOR_WIDTH)])
            weighted_residual = row_weight * (load(residual, i) + select(in_a, value_a, value_b))
            block_left_weight = select(goes_left, block_left_weight + row_weight, block_left_weight)
            block_left_sum = select(goes_left, block_left_sum + weighted_residual, block_left_sum)
            block_right_weight = select(goes_right, block_right_weight + row_weight, block_right_weight)
            block_right_sum = select(goes_right, block_right_sum + weighted_residual, block_right_sum)
        left_weight += sum_lanes(block_left_weight)
        left_sum += sum_lanes(block_left_sum)
        right_weight += sum_lanes(block_right_weight)
        right_sum += sum_lanes(block_right_sum)
    return left_weight, left_sum, right_weight, right_sum


@kernel
def move_rows(
    leaf_indices: np.ndarray, leaf_a: int, leaf_b: int, bins: np.ndarray, cut: int, left: int, right: int
) -> None:
    """Move the rows of `leaf_a` and `leaf_b` to leaf `left` if their bin is at most `cut`, and to `right` otherwise."""
    for i in range(0, len(leaf_indices), VECTOR_WIDTH):
        old_leaf = load(leaf_indices, i)
        new_leaf = select(load(bins, i) <= broadcast_u8(cut), broadcast_u8(left), broadcast_u8(right))
        in_either = (old_leaf == broadcast_u8(leaf_a)) | (old_leaf == broadcast_u8(leaf_b))
        store(leaf_indices, i, select(in_either, new_leaf, old_leaf))


@kernel
def add_leaf_pair(
    leaf_indices: np.ndarray, out: np.ndarray, leaf_a: int, value_a: float, leaf_b: int, value_b: float
) -> None:
    """Add `value_a` to `out` at the rows of `leaf_a`, and `value_b` at the other rows of `leaf_b`."""
    for i in range(0, len(leaf_indices), VECTOR_WIDTH):
        leaf = load(leaf_indices, i)
        increment = select(
            leaf == broadcast_u8(leaf_a),
            broadcast_f32(value_a),
            select(leaf == broadcast_u8(leaf_b), broadcast_f32(value_b), broadcast_f32(0)),
        )
        store(out, i, load(out, i) + increment)


@kernel
def add_leaf_values(leaf_indices: np.ndarray, out: np.ndarray, leaves: np.ndarray, leaf_values: np.ndarray) -> None:
    """Compute ``out += leaf_values[leaf_indices]`` for the rows in `leaves`."""
    last = len(leaves) - 1
    for first in range(0, len(leaves), 4):  # comparing with four leaves per pass is faster than a gather
        leaf_a = leaves[first]
        leaf_b = leaves[min(first + 1, last)]
        leaf_c = leaves[min(first + 2, last)]
        leaf_d = leaves[min(first + 3, last)]
        value_a = broadcast_f32(leaf_values[leaf_a])
        value_b = broadcast_f32(leaf_values[leaf_b])
        value_c = broadcast_f32(leaf_values[leaf_c])
        value_d = broadcast_f32(leaf_values[leaf_d])
        for i in range(0, len(leaf_indices), VECTOR_WIDTH):
            prefetch(leaf_indices, i + len(leaf_indices))  # the next tree's leaf indices
            leaf = load(leaf_indices, i)
            increment = select(
                leaf == broadcast_u8(leaf_a), value_a, select(leaf == broadcast_u8(leaf_b), value_b, broadcast_f32(0))
            )
            increment = select(
                leaf == broadcast_u8(leaf_c), value_c, select(leaf == broadcast_u8(leaf_d), value_d, increment)
            )
            store(out, i, load(out, i) + increment)
