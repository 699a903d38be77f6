"""Sample splits that are stratified by experiment and arm, and that keep clusters whole."""

from typing import NamedTuple

import numpy as np

from catebench.core.data import ExperimentData


class Split(NamedTuple):
    """The row indices that one fold's fit trains on, and those that it predicts."""

    train: np.ndarray
    test: np.ndarray


def draw_split_ranks(data: ExperimentData, seed: int, stream: str) -> np.ndarray:
    """Draw a random rank per row, equal within a cluster and evenly spaced within each experiment's arm.

    Thresholding the ranks gives a stratified split: ``ranks < 0.2`` selects a fifth of each arm.

    Parameters
    ----------
    data : ExperimentData
        The rows to split.
    seed : int
        The fit's seed.
    stream : str
        A constant of `catebench.core.streams`.

    Returns
    -------
    ndarray of shape (row_count,)
        Values in (0, 1).
    """
    ranks = np.empty(len(data))
    for experiment_index, row_indices in enumerate(data.experiment_rows):
        first_rows = unit = np.arange(len(row_indices))
        if data.cluster is not None:
            _, first_rows, unit = np.unique(data.cluster[row_indices], return_index=True, return_inverse=True)
        rng = data.make_rng(experiment_index, seed, stream)
        unit_arm = data.w[row_indices][first_rows]
        unit_ranks = np.empty(len(first_rows))
        for arm_mask in (unit_arm == 0, unit_arm == 1):
            unit_count = arm_mask.sum()
            unit_ranks[arm_mask] = (rng.permutation(unit_count) + 0.5) / max(unit_count, 1)
        ranks[row_indices] = unit_ranks[unit]
    return ranks


def include_both_arms(data: ExperimentData, ranks: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Add to `mask` the unit with the lowest of `ranks` in each experiment's arm, so that no arm is empty."""
    stratum = 2 * data.experiment + data.w
    lowest_ranks = np.ones(2 * data.experiment_count)
    np.minimum.at(lowest_ranks, stratum, ranks)
    return mask | (ranks == lowest_ranks[stratum])


def assign_folds(data: ExperimentData, fold_count: int, seed: int, stream: str) -> np.ndarray:
    """Assign each row a fold index below `fold_count`. The other parameters are those of `draw_split_ranks`."""
    return (fold_count * draw_split_ranks(data, seed, stream)).astype(int)


def make_splits(fold: np.ndarray) -> list[Split]:
    """List one split per fold index that occurs in `fold`. Rows with index -1 are in every training set."""
    return [Split(np.flatnonzero(fold != index), np.flatnonzero(fold == index)) for index in np.unique(fold[fold >= 0])]
