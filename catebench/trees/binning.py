"""The fixed cut points of each column, and the bins between them."""

import numpy as np


def make_cut_grid(x: np.ndarray, max_cut_count: int) -> np.ndarray:
    """Choose the cut points of every column.

    Parameters
    ----------
    x : ndarray of shape (row_count, column_count)
        Finite covariates.
    max_cut_count : int
        The maximum number of cut points per column.

    Returns
    -------
    float64 ndarray of shape (column_count, cut_count)
        Each column's cut points in ascending order, padded with infinity.
    """
    cuts_by_column = [_select_cut_points(column, max_cut_count) for column in x.T]
    cut_count = max(map(len, cuts_by_column), default=0)
    grid = np.full((len(cuts_by_column), cut_count), np.inf)
    for column_index, cut_points in enumerate(cuts_by_column):
        grid[column_index, : len(cut_points)] = cut_points
    return grid


def _select_cut_points(column: np.ndarray, max_cut_count: int) -> np.ndarray:
    """Return at most `max_cut_count` of the midpoints between adjacent distinct values."""
    values, counts = np.unique(column, return_counts=True)
    values = values.astype(np.float64)
    gap_indices = np.arange(len(values) - 1)
    if len(gap_indices) > max_cut_count:
        # Space the cuts evenly over the mean of rank and value. Ranks alone put a long tail in one bin, and values
        # alone put most rows in one.
        normalized = values / np.abs(values).max()
        ranks = np.cumsum(counts) - counts / 2
        positions = ((normalized - normalized[0]) / np.ptp(normalized) + (ranks - ranks[0]) / np.ptp(ranks)) / 2
        target_positions = np.arange(1, max_cut_count + 1) / (max_cut_count + 1)
        gap_indices = np.unique(np.searchsorted(positions, target_positions)) - 1
    lower = values[gap_indices]
    upper = values[gap_indices + 1]
    midpoints = lower / 2 + upper / 2
    return np.where(midpoints < upper, midpoints, lower)


def assign_bins(
    x: np.ndarray, grid: np.ndarray | list[np.ndarray], slot_count: int, row_slots: np.ndarray | slice
) -> np.ndarray:
    """Count the cut points below each value.

    Parameters
    ----------
    x : ndarray of shape (row_count, column_count)
        Covariates.
    grid : ndarray of shape (column_count, cut_count) or list of ndarray
        Each column's cut points in ascending order, at most 255.
    slot_count : int
        The length of each column of the result, including any padding.
    row_slots : int ndarray of shape (row_count,) or slice
        The index of each row in a column of the result.

    Returns
    -------
    uint8 ndarray of shape (column_count, slot_count)
        Bin indices, and 0 for padding.
    """
    bins = np.zeros((len(grid), slot_count), np.uint8)
    for column_bins, column, cut_points in zip(bins, x.T, grid, strict=True):
        column_bins[row_slots] = column > cut_points[0] if len(cut_points) == 1 else np.searchsorted(cut_points, column)
    return bins
