"""The SIMD passes over rows, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from catebench.trees.bart.passes import compute_leaf_sums, compute_split_sums
from catebench.trees.bart.simd import VECTOR_WIDTH

vector_counts = st.integers(1, 300)
seeds = st.integers(0, 2**32 - 1)


def draw_rows(vector_count, rng):
    """Return leaf indices, residuals, and a weight per vector."""
    row_count = VECTOR_WIDTH * vector_count
    leaf_indices = rng.choice([2, 128, 255], row_count).astype(np.uint8)
    return leaf_indices, rng.random(row_count, np.float32), rng.random(vector_count, np.float32)


def compute_expected_sums(residual, weight, masks):
    row_weight = weight.repeat(VECTOR_WIDTH)
    return [np.sum(values[mask], dtype=float) for mask in masks for values in (row_weight, row_weight * residual)]


@given(vector_count=vector_counts, seed=seeds)
def test_leaf_sums_match_numpy(vector_count, seed):
    leaf_indices, residual, weight = draw_rows(vector_count, np.random.default_rng(seed))
    expected = compute_expected_sums(residual, weight, [leaf_indices == 255, leaf_indices == 2])
    assert compute_leaf_sums(leaf_indices, residual, weight, 255, 2) == pytest.approx(expected, rel=1e-5)


@given(vector_count=vector_counts, cut=st.integers(0, 255), seed=seeds)
def test_split_sums_match_numpy(vector_count, cut, seed):
    rng = np.random.default_rng(seed)
    leaf_indices, residual, weight = draw_rows(vector_count, rng)
    bins = rng.integers(0, 256, len(residual)).astype(np.uint8)
    leaf_values = rng.random(256, np.float32)
    in_pair = np.isin(leaf_indices, [128, 255])
    masks = [in_pair & (bins <= cut), in_pair & (bins > cut)]
    expected = compute_expected_sums(residual + leaf_values[leaf_indices], weight, masks)
    sums = compute_split_sums(leaf_indices, residual, weight, leaf_values, 128, 255, bins, cut)
    assert sums == pytest.approx(expected, rel=1e-5)
