"""A correction that makes a fit's average effect a difference of means.

Student's t estimates a difference of modes. Weights by estimated variances favor the arms whose long tail happened to
be absent. Both steady the shape of the effect, and both bias its level. The bias is the difference between the arms'
mean residuals, which is noisy, so only the part that the data establish is added back.
"""

from collections.abc import Callable
from typing import TypedDict

import numpy as np

from catebench.core.data import ExperimentData, center_within_groups
from catebench.estimators.bayesian.residuals import compute_design_effects, is_skewed

# A bias is corrected not at all below the first of these numbers of standard errors, and fully above the second.
CORRECTION_THRESHOLDS = (2.5, 4.0)
MIN_SKEW_Z_SCORE = 3.0


class LevelCorrection(TypedDict):
    """The additions to each experiment's effect. The keys are stored.

    Attributes
    ----------
    shifts, variances : ndarray of shape (experiment_count,)
        The additions to the effect, and to its variance.
    common_shift, common_variance : float
        The part that all experiments share, in units of an experiment's shrunken mean absolute residual.
    """

    shifts: np.ndarray
    variances: np.ndarray
    common_shift: float
    common_variance: float


def fit_level_correction(
    data: ExperimentData, residuals: np.ndarray, get_effects: Callable[[], np.ndarray], source: LevelCorrection | None
) -> LevelCorrection:
    """Estimate the bias of each experiment's average effect.

    Parameters
    ----------
    data : ExperimentData
        The fitted rows.
    residuals : ndarray of shape (row_count,)
        The outcomes minus their fitted means.
    get_effects : callable
        Returns the uncorrected effects of the rows of `data`. It is called only if the residuals are skewed.
    source : LevelCorrection or None
        The correction of earlier experiments, whose common part the experiments of `data` inherit.
    """
    row_counts = np.bincount(data.experiment)
    differences, variances, variance_factors, centered_residuals = _compare_mean_residuals(data, residuals)
    observed_scales = np.bincount(data.experiment, np.abs(centered_residuals)) / row_counts
    standardized = centered_residuals / np.maximum(observed_scales, 1e-300)[data.experiment]
    # The tails' shape is estimated from all experiments together. One with a scale of 0 has no information about it.
    relative_variance = float(standardized @ standardized) / max(row_counts[observed_scales > 0].sum(), 1)
    scales = _shrink_scales(observed_scales, (relative_variance - 1) / row_counts)
    pooling_shifts = np.zeros(data.experiment_count)
    if source is None:
        total_scale = max(float(row_counts @ scales), 1e-150)
        difference = row_counts @ differences / total_scale
        variance = row_counts**2 @ variances / total_scale**2
        # A robust fit is known to miss the mean of skewed residuals, so the bias itself need not be significant.
        is_biased = _has_skewed_arm(data, standardized)
        fraction = 1.0 if is_biased else _compute_corrected_fraction(difference, variance)
        common_shift = float(fraction * difference)
        common_variance = float(fraction * variance)
        if is_biased and data.experiment_count > 3:
            levels = np.bincount(data.experiment, get_effects()) / row_counts + common_shift * scales
            unbiased_levels = levels + differences - common_shift * scales
            # An experiment that lacks the tail's rare values underestimates its variance, so the pooled one bounds it.
            level_variances = np.maximum(variances, relative_variance * scales**2 * variance_factors)
            pooling_shifts = _limit_level_spread(levels, unbiased_levels, level_variances, scales, row_counts)
    else:
        common_shift = source["common_shift"]
        common_variance = source["common_variance"]
    shifts = common_shift * scales + pooling_shifts
    deviations = differences - shifts
    fractions = _compute_corrected_fraction(deviations, variances)
    return LevelCorrection(
        shifts=shifts + fractions * deviations,
        variances=(1 - fractions) * common_variance * scales**2 + fractions * variances,
        common_shift=common_shift,
        common_variance=common_variance,
    )


def _compare_mean_residuals(
    data: ExperimentData, residuals: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Compare the arms' mean residuals in each experiment.

    Returns
    -------
    differences, variances : ndarray of shape (experiment_count,)
        The differences of mean residuals, and their variances.
    variance_factors : ndarray of shape (experiment_count,)
        The variances that independent residuals of variance 1 would give.
    centered_residuals : ndarray of shape (row_count,)
        The residuals centered by arm.
    """
    stratum = 2 * data.experiment + data.w
    # Overlap weights balance the arms like inverse propensities, and are bounded.
    weights = np.ones(len(data)) if data.propensity is None else np.abs(data.w - data.propensity)
    weights = weights / np.maximum(np.bincount(stratum, weights), 1e-300)[stratum]
    differences = np.bincount(data.experiment, (2 * data.w - 1) * weights * residuals)

    centered = center_within_groups(residuals, stratum)
    squares = centered**2 * compute_design_effects(data, centered)
    unit_counts = np.bincount(data.experiment)
    if data.cluster is not None:
        unit_counts = np.bincount(np.unique(np.column_stack([data.experiment, data.cluster]), axis=0)[:, 0])
    # A small arm often lacks the tail's rare values, so the variance that is pooled over the arms is a lower bound.
    mean_squares = np.bincount(data.experiment, squares) / np.bincount(data.experiment)
    variance_factors = np.bincount(data.experiment, weights**2)
    variances = np.maximum(np.bincount(data.experiment, weights**2 * squares), mean_squares * variance_factors)
    # This inflation approximates the heavier tails of Student's t with few degrees of freedom.
    inflation = 1 + 8 / np.maximum(unit_counts - 2, 0.1)
    return differences, variances * inflation, variance_factors * inflation, centered


def _shrink_scales(scales: np.ndarray, log_variances: np.ndarray) -> np.ndarray:
    """Return the empirical Bayes estimates of `scales`, whose logarithms have the sampling variances `log_variances`.

    The variance between experiments is DerSimonian and Laird's moment estimate. A scale of 0 is returned unchanged.
    All arrays have shape (experiment_count,).
    """
    is_noisy = (scales > 0) & (log_variances > 0)
    if is_noisy.sum() < 2:
        return scales
    log_scales = np.log(scales[is_noisy])
    weights = 1 / log_variances[is_noisy]
    heterogeneity = weights @ (log_scales - np.average(log_scales, weights=weights)) ** 2
    between_variance = max(heterogeneity - (len(weights) - 1), 0) / (weights.sum() - weights @ weights / weights.sum())
    precisions = 1 / (log_variances[is_noisy] + between_variance)
    common_log_scale = np.average(log_scales, weights=precisions)
    shrunken_scales = scales.copy()
    shrunken_scales[is_noisy] = np.exp(
        common_log_scale + between_variance * precisions * (log_scales - common_log_scale)
    )
    return shrunken_scales


def _limit_level_spread(
    levels: np.ndarray, unbiased_levels: np.ndarray, variances: np.ndarray, scales: np.ndarray, row_counts: np.ndarray
) -> np.ndarray:
    """Return shifts after which `levels` vary no more than the James-Stein estimates from `unbiased_levels` do.

    An experiment in which the long tail happens to be absent appears precise, so a fit pools it too little. The shifts
    preserve the mean over all rows. All arrays have shape (experiment_count,).
    """
    common_levels = scales * (row_counts @ levels) / max(float(row_counts @ scales), 1e-150)
    standard_errors = np.sqrt(np.maximum(variances, 1e-300))
    observed_norm = float(np.linalg.norm((unbiased_levels - common_levels) / standard_errors))
    fitted_norm = float(np.linalg.norm((levels - common_levels) / standard_errors))
    max_norm = max(observed_norm - (len(levels) - 3) / max(observed_norm, 1e-150), 0)
    return (common_levels - levels) * max(1 - max_norm / max(fitted_norm, 1e-150), 0)


def _has_skewed_arm(data: ExperimentData, standardized: np.ndarray) -> bool:
    return any(is_skewed(standardized[data.w == arm], MIN_SKEW_Z_SCORE) for arm in np.unique(data.w))


def _compute_corrected_fraction(bias: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return np.interp(np.abs(bias) / np.sqrt(np.maximum(variance, 1e-300)), CORRECTION_THRESHOLDS, (0, 1))
