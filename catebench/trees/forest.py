"""A regression forest whose cost scales with the number of distinct rows, since most GOTV rows are duplicates."""

import math
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
import pandas as pd

from catebench.core.parallel import get_thread_count, map_in_threads
from catebench.trees.binning import assign_bins
from catebench.trees.cart import concatenate_trees, grow_tree, predict_mean

_MAX_KEY_COUNT = 2**54  # one more column of 256 bins cannot overflow an int64 key


class FittedForest(TypedDict):
    """The result of `RandomForest.fit`. Model files store these keys, so renaming one requires a migration.

    Attributes
    ----------
    cuts : list of ndarray
        Each column's cut points.
    nodes, values, roots : ndarray
        The trees, in the format of `catebench.trees.cart.concatenate_trees`.
    center : float
        The mean outcome, which the leaf values exclude.
    """

    cuts: list[np.ndarray]
    nodes: np.ndarray
    values: np.ndarray
    roots: np.ndarray
    center: float


def compute_cut_points(column: np.ndarray, max_cut_count: int = 255) -> np.ndarray:
    """Return the midpoints between the distinct values of `column`, thinned evenly to at most `max_cut_count`."""
    values = np.sort(pd.unique(column)).astype(np.float64)
    midpoints = (values[1:] + values[:-1]) / 2
    if len(midpoints) <= max_cut_count:
        return midpoints
    return midpoints[np.linspace(0, len(midpoints) - 1, max_cut_count + 2).astype(int)[1:-1]]


def bin_unique_rows(x: np.ndarray, cuts: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Bin the rows of `x`, and drop those that become duplicates.

    Parameters
    ----------
    x : ndarray of shape (row_count, column_count)
        Covariates.
    cuts : list of ndarray
        Each column's cut points.

    Returns
    -------
    unique_bins : uint8 ndarray of shape (unique_count, column_count)
    inverse : int ndarray of shape (row_count,)
        Each row's index in `unique_bins`.
    """
    bins = assign_bins(x, cuts, len(x), slice(None))
    keys = np.zeros(len(x), np.int64)
    key_count = 1
    for column_bins, cut_points in zip(bins, cuts, strict=True):
        if key_count > _MAX_KEY_COUNT:
            keys = pd.factorize(keys)[0]
            key_count = len(x)
        bin_count = len(cut_points) + 1
        keys = keys * bin_count + column_bins
        key_count *= bin_count
    inverse, unique_keys = pd.factorize(keys)
    representative_rows = np.empty(len(unique_keys), np.int64)
    representative_rows[inverse] = np.arange(len(x))
    return np.ascontiguousarray(bins[:, representative_rows].T), inverse


@dataclass(frozen=True)
class RandomForest:
    """Breiman's forest with a Poisson bootstrap, which resamples a group of duplicate rows in one draw.

    Parameters
    ----------
    tree_count : int
        The number of trees.
    min_leaf_size : int or None
        The minimum number of rows per leaf. None means half the square root of the row count, and at least 5.
    column_fraction : float
        The fraction of columns to evaluate per split.
    """

    tree_count: int
    min_leaf_size: int | None
    column_fraction: float

    def fit(self, x: np.ndarray, y: np.ndarray, seed: int) -> FittedForest:
        """Regress `y` of shape (row_count,) on `x` of shape (row_count, column_count)."""
        cuts = [compute_cut_points(column) for column in x.T]
        unique_bins, inverse = bin_unique_rows(x, cuts)
        bins_by_column = np.ascontiguousarray(unique_bins.T)
        min_leaf_weight = float(self.min_leaf_size or max(5, math.isqrt(len(y)) // 2))
        candidate_count = max(1, round(self.column_fraction * x.shape[1]))

        # A group holds the rows that have equal bins and equal outcomes.
        outcome_index, unique_outcomes = pd.factorize(y)
        group_index, group_keys = pd.factorize(inverse * len(unique_outcomes) + outcome_index)
        group_sizes = np.bincount(group_index)
        group_rows = group_keys // len(unique_outcomes)  # indices into `unique_bins`
        group_outcomes = unique_outcomes[group_keys % len(unique_outcomes)] - y.mean()

        def grow_bootstrap_tree(tree_index: int) -> tuple[np.ndarray, np.ndarray]:
            rng = np.random.default_rng([seed, tree_index])
            sample_counts = rng.poisson(group_sizes)
            if not sample_counts.any():
                sample_counts = group_sizes
            weights = np.bincount(group_rows, sample_counts, len(unique_bins))
            weighted_outcomes = np.bincount(group_rows, sample_counts * group_outcomes, len(unique_bins))
            moments = np.column_stack([weights, weighted_outcomes])
            return grow_tree(bins_by_column, moments, min_leaf_weight, candidate_count, rng, 2 * len(unique_bins))

        nodes, values, roots = concatenate_trees(map_in_threads(grow_bootstrap_tree, range(self.tree_count)))
        return FittedForest(cuts=cuts, nodes=nodes, values=values, roots=roots, center=float(y.mean()))


def predict_forest(forest: FittedForest, x: np.ndarray) -> np.ndarray:
    """Predict the mean outcome, of shape (row_count,), for `x` of shape (row_count, column_count)."""
    unique_bins, inverse = bin_unique_rows(x, forest["cuts"])
    chunks = np.array_split(unique_bins, get_thread_count())
    means = map_in_threads(lambda bins: predict_mean(bins, forest["nodes"], forest["values"], forest["roots"]), chunks)
    return forest["center"] + np.concatenate(means)[inverse]
