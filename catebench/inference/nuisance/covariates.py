"""The covariates as the nuisance models receive them."""

import numpy as np
from scipy.sparse import csc_array

_SAMPLE_SIZE = 2000  # of the leading rows, from which each column's median and spread are estimated
_MAX_OUTLIER_FRACTION = 0.1
_OUTLIER_GAP_RATIO = 3
_MAX_SELECTED_COUNT = 20
_SELECTION_MARGIN = 4  # added to 2 log(feature_count), which the largest squared t statistic of noise approaches


def standardize_covariates(x: np.ndarray) -> np.ndarray:
    """Flatten `x`, clip its outliers, and scale its columns to mean 0 and variance 1.

    An outlier is separated from the other values by a gap, as a code such as 9999 is. The tail of a skewed column has
    no gap and is kept, because it may confound.

    Parameters
    ----------
    x : ndarray of shape (row_count, ...)
        Covariates, in random order.

    Returns
    -------
    float32 ndarray of shape (row_count, feature_count)
    """
    x = x.reshape(len(x), -1)
    sample = np.sort(x[:_SAMPLE_SIZE], axis=0)
    median = sample[len(sample) // 2]
    distances = np.sort(np.abs(sample - median), axis=0)
    spread = distances[int((1 - _MAX_OUTLIER_FRACTION) * (len(sample) - 1))]
    standardized = np.subtract(x, median, dtype=np.float32)
    max_distance = np.maximum(standardized.max(axis=0), -standardized.min(axis=0))
    for index in np.flatnonzero(max_distance > _OUTLIER_GAP_RATIO * spread):
        limit = _find_outlier_limit(standardized[:, index], spread[index])
        if limit < max_distance[index]:
            standardized[:, index] = standardized[:, index].clip(-limit, limit)
    standardized -= standardized.mean(axis=0, dtype=np.float64).astype(np.float32)
    scale = np.sqrt(np.einsum("ij,ij->j", standardized, standardized, dtype=np.float64) / len(x))
    standardized /= np.where(scale, scale, 1).astype(np.float32)
    return standardized


def _find_outlier_limit(deviations: np.ndarray, spread: float) -> float:
    """Return the absolute deviation before the first gap beyond `spread`, or infinity if there is no gap."""
    distances = np.abs(deviations)
    tail = np.sort(distances[distances > spread])
    # In a mostly constant column, only the upper half of the other values can be outliers.
    tail = np.append(spread, tail) if spread else tail[(len(tail) - 1) // 2 :]
    gaps = np.flatnonzero(tail[1:] > _OUTLIER_GAP_RATIO * tail[:-1])
    return float(tail[gaps[0]]) if len(gaps) else np.inf


def compute_group_means(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Average `values` of shape (row_count,) or (row_count, column_count) by `group`, whose indices all occur."""
    weights = (1 / np.bincount(group))[group].astype(np.result_type(values.dtype, np.float32))
    return csc_array((weights, group, np.arange(len(group) + 1))) @ values


def select_columns(x: np.ndarray, target: np.ndarray) -> list[int]:
    """Select by forward stepwise regression the columns that predict `target` better than the best of noise would.

    Parameters
    ----------
    x : ndarray of shape (row_count, feature_count)
        Covariates of independent rows.
    target : ndarray of shape (row_count,)
        The variable to predict.

    Returns
    -------
    list of int
        Column indices.
    """
    x = x - x.mean(axis=0, dtype=np.float64)
    residuals = target - target.mean()
    squares = np.einsum("ij,ij->j", x, x)
    min_squares = 1e-6 * squares.max()
    threshold = 2 * np.log(x.shape[1]) + _SELECTION_MARGIN
    basis = np.empty((len(x), 0))
    selected: list[int] = []
    while len(selected) < min(_MAX_SELECTED_COUNT, len(x) // 4):
        gains = (residuals @ x) ** 2 / np.where(squares > min_squares, squares, np.inf)
        index = int(np.argmax(gains))
        if gains[index] * (len(x) - len(selected) - 2) <= threshold * max(residuals @ residuals - gains[index], 1e-12):
            break
        direction = x[:, index] - basis @ (x[:, index] @ basis)
        direction /= np.linalg.norm(direction)
        basis = np.column_stack([basis, direction])
        residuals = residuals - direction * (direction @ residuals)
        squares = squares - (direction @ x) ** 2
        selected.append(index)
    return selected
