"""Screening and standardization of a table's columns."""

from typing import TypedDict

import numpy as np

from catebench.core.data import ExperimentData, center_within_groups, sample_indices

# The limit on columns grows with the rows between these bounds, since a regression's cost is cubic in its features.
COLUMN_LIMIT_BOUNDS = (12, 100)
MAX_SAMPLE_CELLS = 5_000_000
LOG_COMPRESSION_THRESHOLD = 4.0  # in standard deviations; beyond it, a value grows only as its logarithm


class ColumnSelection(TypedDict):
    """The selected columns by decreasing relevance. Each array has shape (column_count,). The keys are stored."""

    indices: np.ndarray
    center: np.ndarray
    scale: np.ndarray
    is_binary: np.ndarray


def select_columns(data: ExperimentData, seed: int) -> ColumnSelection:
    """Select the non-constant columns that correlate most with the outcome, the effect and the treatment.

    Parameters
    ----------
    data : ExperimentData
        Tabular data.
    seed : int
        Seeds the row sample from which the statistics of a large table are computed.
    """
    minimum = data.x.min(axis=0).astype(np.float64)
    maximum = data.x.max(axis=0).astype(np.float64)
    column_indices = np.flatnonzero(maximum > minimum)
    minimum = minimum[column_indices]
    maximum = maximum[column_indices]
    max_row_count = max(MAX_SAMPLE_CELLS // max(len(column_indices), 1), 5000)
    row_indices = sample_indices(len(data), max_row_count, seed)
    x = data.x[np.ix_(row_indices, column_indices)].astype(np.float64)
    is_binary = ((x == minimum) | (x == maximum)).all(axis=0)

    # Outliers must not set the scale, and a rare category must not count as a large distance.
    winsorized = np.clip(x, *np.quantile(x, [0.01, 0.99], axis=0)) if len(column_indices) else x
    scale = np.where(is_binary | (np.ptp(winsorized, axis=0) == 0), (maximum - minimum) / 2, winsorized.std(axis=0))
    center = np.where(is_binary, x.mean(axis=0), winsorized.mean(axis=0))
    candidates = ColumnSelection(indices=column_indices, center=center, scale=scale, is_binary=is_binary)

    z = standardize_columns(candidates, data.x[row_indices]).astype(np.float64)
    y = center_within_groups(data.y, data.experiment)[row_indices]
    w = center_within_groups(data.w, data.experiment)[row_indices]
    targets = np.column_stack([y, y * w, w])  # these identify predictors, moderators and confounders
    linear_relevance = _compute_squared_correlations(z, targets).sum(axis=1)
    quadratic_relevance = _compute_squared_correlations(z * z, targets).sum(axis=1)
    relevance = linear_relevance + np.where(is_binary, 0, quadratic_relevance)
    column_limit = int(np.clip(len(data) // 4, *COLUMN_LIMIT_BOUNDS))
    order = np.argsort(-relevance.round(9), kind="stable")[:column_limit]
    return ColumnSelection(
        indices=column_indices[order], center=center[order], scale=scale[order], is_binary=is_binary[order]
    )


def standardize_columns(columns: ColumnSelection, x: np.ndarray) -> np.ndarray:
    """Return the selected `columns` of `x` in standard units, as float32 of shape (row_count, column_count)."""
    z = ((x[:, columns["indices"]] - columns["center"]) / columns["scale"]).astype(np.float32)
    is_outlier = np.abs(z) > LOG_COMPRESSION_THRESHOLD
    excess = np.abs(z[is_outlier]) - LOG_COMPRESSION_THRESHOLD
    z[is_outlier] = np.sign(z[is_outlier]) * (LOG_COMPRESSION_THRESHOLD + np.log1p(excess))
    return z


def _compute_squared_correlations(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Correlate each column of `left` with each column of `right`."""
    left = left - left.mean(axis=0)
    right = right - right.mean(axis=0)
    normalizer = np.outer((left * left).sum(axis=0), (right * right).sum(axis=0))
    return (left.T @ right) ** 2 / np.maximum(normalizer, 1e-300)
