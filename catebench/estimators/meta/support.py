"""The range of the fitted covariates, and a row's distance from it."""

from typing import TypedDict

import numpy as np

# Bounds are rounded outward to multiples of this, in encoded units, so that they reveal no row's value.
BOUND_RESOLUTION = 0.25
MAX_ORDINARY_DISTANCE = 0.25  # a row beyond this distance is flagged


class ExtrapolationWarning(UserWarning):
    """Rows are far outside the fitted covariates, or have none, so the data say little about their effects."""


class CovariateSupport(TypedDict):
    """Bounds on each encoded column, or on all pixels together, each of shape (column_count,). The keys are stored."""

    lower: np.ndarray
    upper: np.ndarray


def fit_support(x: np.ndarray, source: CovariateSupport | None = None) -> CovariateSupport:
    """Find bounds that contain the rows of `x`, and those of `source` if it is given."""
    minima, maxima = _get_row_extremes(x)
    lower = np.floor(minima.min(axis=0).astype(np.float64) / BOUND_RESOLUTION) * BOUND_RESOLUTION
    upper = np.ceil(maxima.max(axis=0).astype(np.float64) / BOUND_RESOLUTION) * BOUND_RESOLUTION
    if source is not None:
        lower = np.minimum(lower, source["lower"])
        upper = np.maximum(upper, source["upper"])
    return CovariateSupport(lower=lower, upper=upper)


def compute_support_distances(support: CovariateSupport, x: np.ndarray) -> np.ndarray:
    """Compute each row's largest excess over a column's bounds, in widths of that column's range. It is 0 inside."""
    minima, maxima = _get_row_extremes(x)
    lower = support["lower"].astype(np.float32)
    upper = support["upper"].astype(np.float32)
    distances = np.zeros(len(x))
    is_outside = ((minima < lower) | (maxima > upper)).any(axis=1)
    excess = np.maximum(lower - minima[is_outside], maxima[is_outside] - upper)
    distances[is_outside] = (excess / np.maximum(upper - lower, BOUND_RESOLUTION)).max(axis=1)
    return distances


def _get_row_extremes(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a table twice, or each image's smallest and largest value as one column."""
    if x.ndim == 2:
        return x, x
    return x.min(axis=(1, 2, 3))[:, None], x.max(axis=(1, 2, 3))[:, None]
