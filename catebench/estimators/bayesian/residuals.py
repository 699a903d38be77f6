"""Corrections of residuals for clustering and for outliers."""

import numpy as np

from catebench.core.data import ExperimentData, center_within_groups

MIN_WINSORIZATION_LIMIT = 3.0  # in standard deviations


def compute_design_effects(data: ExperimentData, residuals: np.ndarray) -> np.ndarray:
    """Compute each row's design effect: ``1 + (cluster size - 1) * intracluster correlation`` of `residuals`."""
    if data.cluster is None:
        return np.ones(len(data))
    cluster_index = np.unique(data.cluster, return_inverse=True)[1].astype(np.int64)
    unit_key = (cluster_index * data.experiment_count + data.experiment) * 2 + data.w
    _, unit, unit_sizes = np.unique(unit_key, return_inverse=True, return_counts=True)
    sum_of_squares = residuals @ residuals
    pair_count = float(unit_sizes @ (unit_sizes - 1))
    if not pair_count or not sum_of_squares:
        return np.ones(len(data))
    covariance = ((np.bincount(unit, residuals) ** 2).sum() - sum_of_squares) / pair_count
    correlation = covariance / (sum_of_squares / len(data))
    return 1 + (unit_sizes[unit] - 1) * np.clip(correlation, 0, 1)


def winsorize_residuals(data: ExperimentData, residuals: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Clip `residuals` at plus or minus `limits`, and distribute the excess evenly over its experiment's arm.

    The arm's mean is unchanged, but a single outlier can no longer be fitted as a subgroup.
    """
    excess = residuals - np.clip(residuals, -limits, limits)
    return residuals - center_within_groups(excess, 2 * data.experiment + data.w)


def get_winsorization_limits(data: ExperimentData) -> np.ndarray:
    """Return each row's limit in standard deviations. It grows with the experiment's size, so the bias vanishes."""
    return np.maximum(MIN_WINSORIZATION_LIMIT, np.sqrt(np.bincount(data.experiment)) / 15)[data.experiment]


def is_skewed(residuals: np.ndarray, min_z_score: float) -> bool:
    """Test whether clearly more of the outlying residuals lie on one side, by `min_z_score` standard errors or more."""
    centered = residuals - np.median(residuals)
    outlier_signs = np.sign(centered[np.abs(centered) > 4 * np.median(np.abs(centered))])
    outlier_count = len(outlier_signs)
    return bool(abs(outlier_signs.sum()) > max(min_z_score * np.sqrt(outlier_count), 0.3 * outlier_count))
