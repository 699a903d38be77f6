"""Confidence intervals for paired comparisons of methods that ran on the same draws."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

_MIN_MSE = 1e-12  # keeps the logarithm of a perfect fit's MSE finite


class Interval(NamedTuple):
    """A point estimate and the bounds of its confidence interval."""

    value: float
    low: float
    high: float

    def exp(self) -> "Interval":
        """Return the interval with the exponential function applied to each field."""
        return Interval(*np.exp(self).tolist())

    def __str__(self) -> str:
        if not np.isfinite(self.high):
            return f"{self.value:.3g}"
        return f"{self.value:.3g} [{self.low:.3g}, {self.high:.3g}]"


def compute_mean_interval(values: np.ndarray | pd.Series, alpha: float = 0.05) -> Interval:
    """Compute Student's ``1 - alpha`` interval for the mean of independent `values`. It is unbounded for one value."""
    values = np.asarray(values, float)
    mean = values.mean()
    if len(values) < 2:
        return Interval(float(mean), -np.inf, np.inf)
    half_width = stdtrit(len(values) - 1, 1 - alpha / 2) * values.std(ddof=1) / np.sqrt(len(values))
    return Interval(float(mean), float(mean - half_width), float(mean + half_width))


def compute_log_mse(mse: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
    """Take the logarithm of `mse`. Methods are compared by ratios, as draws differ in scale by orders of magnitude."""
    return np.log(mse.clip(lower=_MIN_MSE))


def get_replication_unit(results: pd.DataFrame) -> str:
    """Return the column of `results` whose values are treated as independent replicates.

    That is ``"seed"``, because each seed redraws the response functions. With one seed it is ``"experiment"``, and the
    intervals are conditional on that seed's response functions.
    """
    return "seed" if results["seed"].nunique() > 1 else "experiment"


def compute_mse_ratios(results: pd.DataFrame, reference: str) -> dict[str, Interval]:
    """Compute the ratio of each method's MSE to that of the method `reference`.

    Parameters
    ----------
    results : DataFrame
        Results with a ``method`` column.
    reference : str
        A value of that column.

    Returns
    -------
    dict
        By method, the geometric mean of the ratio over the replicates that both methods ran on.
    """
    log_mse = compute_log_mse(results.pivot_table("mse", get_replication_unit(results), "method", sort=False))
    log_ratios = {method: (log_mse[method] - log_mse[reference]).dropna() for method in log_mse}
    return {method: compute_mean_interval(values).exp() for method, values in log_ratios.items() if len(values)}
