"""Point estimates with cluster-robust standard errors."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from catebench.core.storage import StorageSchema


@dataclass(frozen=True)
class Estimate:
    """An estimate whose studentized error has a t distribution.

    Parameters
    ----------
    value : float
        The point estimate.
    standard_error : float
        Infinite if it cannot be estimated.
    degrees_of_freedom : float
        Of the t distribution.
    variance_slope : float, default=0
        The rate at which the variance grows with the distance of the true value from `value`: above it if positive, and
        below it if negative. It lengthens that side of the interval, for a skewed estimate.
    """

    value: float
    standard_error: float
    degrees_of_freedom: float
    variance_slope: float = 0.0

    storage_schema = StorageSchema(
        "model/estimate",
        1,
        state={
            "value": "value",
            "standard_error": "standard_error",
            "degrees_of_freedom": "degrees_of_freedom",
            "variance_slope": "variance_slope",
        },
    )

    def get_interval(self, alpha: float = 0.05) -> tuple[float, float]:
        """Return the lower and upper end of the confidence interval of level ``1 - alpha``."""
        from scipy.special import stdtrit

        quantile = float(stdtrit(self.degrees_of_freedom, 1 - alpha / 2))
        # Each distance solves distance**2 = quantile**2 * (standard_error**2 + slope * distance).
        shifts = (quantile**2 * max(direction * self.variance_slope, 0) / 2 for direction in (-1, 1))
        below, above = (shift + math.hypot(shift, quantile * self.standard_error) for shift in shifts)
        return self.value - below, self.value + above

    @property
    def p_value(self) -> float:
        """The two-sided p-value against zero. It is 1 for data without variation."""
        from scipy.special import stdtr

        if not 0 < self.standard_error < math.inf:
            return 1.0
        null_error = math.hypot(self.standard_error, math.sqrt(max(-self.value * self.variance_slope, 0)))
        return float(2 * stdtr(self.degrees_of_freedom, -abs(self.value) / null_error))

    def rescale(self, factor: float) -> Self:
        """Return the estimate of `factor` times the quantity."""
        return replace(
            self,
            value=self.value * factor,
            standard_error=self.standard_error * abs(factor),
            variance_slope=self.variance_slope * factor,
        )

    def inflate_standard_error(self, factor: float) -> Self:
        """Return the estimate with `factor` times the standard error."""
        return replace(self, standard_error=self.standard_error * factor, variance_slope=self.variance_slope * factor)


def estimate_from_influence(value: float, influence: np.ndarray, cluster: np.ndarray | None) -> Estimate:
    """Attach a standard error to `value`.

    Parameters
    ----------
    value : float
        The point estimate.
    influence : ndarray of shape (row_count,)
        Each row's contribution to the estimation error.
    cluster : int ndarray of shape (row_count,) or None
        Non-negative labels. Contributions are independent between clusters, or between rows if None.
    """
    if cluster is not None:
        influence = np.bincount(cluster, influence)[np.bincount(cluster) > 0]
    unit_count = len(influence)
    squares = influence**2
    total = float(squares.sum())
    if unit_count < 2 or not total:
        return Estimate(value, 0.0 if unit_count > 1 else math.inf, 1.0)
    # Satterthwaite's approximation: if a few units dominate the variance, the standard error is itself uncertain.
    concentration = float(((squares / total) ** 2).sum()) - 1 / unit_count
    degrees_of_freedom = min(unit_count - 1, 2 / max(concentration, 1e-12))
    return Estimate(value, math.sqrt(total * unit_count / (unit_count - 1)), degrees_of_freedom)


def estimate_mean(values: np.ndarray, cluster: np.ndarray | None, weights: np.ndarray | None = None) -> Estimate:
    """Estimate the mean of `values`, with optional `cluster` labels and `weights`, all of shape (row_count,)."""
    normalized_weights = 1 / len(values) if weights is None else weights / weights.sum()
    mean = float((values * normalized_weights).sum())
    return estimate_from_influence(mean, (values - mean) * normalized_weights, cluster)


def compute_normal_interval(
    effect: np.ndarray, standard_deviation: np.ndarray, alpha: float, is_binary: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Compute normal intervals of level ``1 - alpha``, clipped to [-1, 1] for a binary outcome."""
    from scipy.special import ndtri

    half_width = ndtri(1 - alpha / 2) * standard_deviation
    limit = 1 if is_binary else np.inf
    return np.maximum(effect - half_width, -limit), np.minimum(effect + half_width, limit)
