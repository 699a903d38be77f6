"""The average effect of any rows of any number of experiments, with an interval that holds in small samples.

A *cell* is one arm of one stratum of one experiment, whose residuals are centered. A *unit* is a cluster's rows in a
cell, or a single row. The interval has three parts:

- The CR2 variance with Bell and McCaffrey's degrees of freedom, under a working model of equal variances and one
  intraclass correlation.
- Where few units determine that variance, it is raised toward the working model's. A small arm that lacks the rare
  large outcomes has both a low mean and a low variance, and only the other units show what it lacks.
- The side toward which the estimate is skewed is lengthened, as in a score interval. Skewness is estimated from rows,
  because clusters may be too few to show it.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from catebench.core.data import ExperimentData
from catebench.inference.estimate import Estimate

if TYPE_CHECKING:
    from catebench.inference.aipw import AIPWScores

_PRIOR_DEGREES_OF_FREEDOM = 10  # the weight of the working model's variance
_WORKING_SLOPE_FRACTION = 0.5  # less than 1, because raising the variance corrects the same error
_SAMPLE_SKEWNESS_INFLATION = 2  # the samples that lack large outcomes also understate the skewness
_NORMAL_KURTOSIS = 3


class _Units(NamedTuple):
    """The terms of the estimation error. Arrays have shape (unit_count,), and variances are the working model's."""

    residual_term: np.ndarray  # the contribution of the centered residuals
    effect_term: np.ndarray  # the contribution of the predicted effects
    term_variance: np.ndarray  # of `residual_term`, had the residuals not been centered
    sign: np.ndarray  # of the outcome's coefficient
    cell: np.ndarray
    leverage: np.ndarray  # the unit's weight in the mean that centers its cell
    mean_variance: np.ndarray  # of the unit's mean residual
    center_variance: np.ndarray  # of the mean that centers its cell
    cluster: np.ndarray  # the terms of different clusters are independent


def estimate_average_effect(data: ExperimentData, aipw: "AIPWScores", weights: np.ndarray | None = None) -> Estimate:
    """Estimate the weighted mean of the effects.

    The experiments are fixed: differences between their effects add no variance, except for an experiment with a single
    unit in an arm, whose variance only its deviation from the others can show.

    Parameters
    ----------
    data : ExperimentData
        Any number of whole experiments.
    aipw : AIPWScores
        The scores of `data`. See `combine_scores`.
    weights : ndarray of shape (row_count,), optional
        Non-negative weights or a boolean mask, which must not depend on the rows' own treatments or outcomes. They are
        multiplied by ``data.weight``.

    Returns
    -------
    Estimate
        The weighted mean of the scores. Its standard error is infinite if an arm has fewer than two units with weight.
    """
    sampling_weight = np.ones(len(data)) if data.weight is None else data.weight
    row_weight = sampling_weight if weights is None else sampling_weight * weights
    if not row_weight.any():
        return Estimate(math.nan, math.inf, 1.0)
    row_weight = row_weight / row_weight.sum()
    value = float(row_weight @ aipw.scores)
    arm_masks = [(row_weight > 0) & (data.w == arm) for arm in (0, 1)]
    if any(mask.sum() < 2 or (data.cluster is not None and not np.ptp(data.cluster[mask])) for mask in arm_masks):
        return Estimate(value, math.inf, 1.0)

    units = _build_units(data, aipw, row_weight, sampling_weight)
    centered_variance = units.mean_variance * (1 - 2 * units.leverage) + units.center_variance
    residual_terms = units.residual_term * np.sqrt(units.mean_variance / centered_variance)
    terms = np.bincount(units.cluster, residual_terms + units.effect_term)
    degrees_of_freedom = _compute_degrees_of_freedom(units, centered_variance)

    is_used = units.term_variance > 0
    standardized = units.sign[is_used] * residual_terms[is_used] / np.sqrt(units.term_variance[is_used])
    effective_degrees_of_freedom = degrees_of_freedom * 2 / (_compute_kurtosis(standardized) - 1)
    prior_weight = _PRIOR_DEGREES_OF_FREEDOM / (_PRIOR_DEGREES_OF_FREEDOM + effective_degrees_of_freedom)
    working_variance = np.mean(standardized**2) * units.term_variance.sum()
    variance = float(terms @ terms + prior_weight * np.maximum(working_variance - residual_terms @ residual_terms, 0))
    coefficients = (2 * data.w - 1) * row_weight * aipw.weights
    residuals = _compute_residuals(data, aipw)
    non_normality = 1 - _NORMAL_KURTOSIS / _compute_kurtosis(residuals[row_weight > 0])
    # The factor removes the sample skewness of normal residuals, which is noise.
    arm_cumulants = non_normality * np.bincount(data.w, (coefficients * residuals) ** 2 * (coefficients * residuals))
    if data.has_binary_outcome:  # no less than the variance of one event per arm
        variance = max(variance, sum(float(coefficients[mask].mean()) ** 2 for mask in arm_masks))
    elif arm_cumulants.prod() < 0:  # the arms' skewness cancels in the slope, although either may lack large outcomes
        variance += np.abs(arm_cumulants).min() / math.sqrt(variance)
    if not variance > 0:
        return Estimate(value, 0.0, 1.0)

    cluster_count = int(np.count_nonzero(np.bincount(units.cluster, is_used)))
    degrees_of_freedom = min(
        degrees_of_freedom, effective_degrees_of_freedom + _PRIOR_DEGREES_OF_FREEDOM, cluster_count - 1
    )
    standard_error = math.sqrt(variance)
    slopes = (
        _compute_working_slope(data, residuals, coefficients),
        _SAMPLE_SKEWNESS_INFLATION * arm_cumulants.sum() / variance,
    )
    # The limit is the slope of a single event.
    slope = max(np.clip(slopes, -standard_error, standard_error) * (_WORKING_SLOPE_FRACTION, 1), key=abs)
    return Estimate(value, standard_error, max(float(degrees_of_freedom), 1.0), float(slope))


def _compute_working_slope(data: ExperimentData, residuals: np.ndarray, coefficients: np.ndarray) -> float:
    """Return the third cumulant over the variance of ``coefficients @ residuals``, if residuals were exchangeable."""
    squares = np.where(coefficients, residuals**2, 0)
    # Residuals without variation belong to a binary outcome, whose ratio follows from its mean.
    moment_ratio = squares @ residuals / squares.sum() if squares.any() else 1 - 2 * data.y.mean()
    return float(moment_ratio * (coefficients**2 @ coefficients) / (coefficients @ coefficients))


def _compute_kurtosis(values: np.ndarray) -> float:
    """Return the kurtosis of `values` about zero, but no less than that of a normal distribution."""
    squares = values**2
    if not squares.any():
        return _NORMAL_KURTOSIS
    return max(_NORMAL_KURTOSIS, float(np.mean((squares / squares.mean()) ** 2)))


def _compute_residuals(data: ExperimentData, aipw: "AIPWScores") -> np.ndarray:
    return data.y - np.where(data.w, aipw.treated_mean, aipw.control_mean)


def _build_units(
    data: ExperimentData, aipw: "AIPWScores", row_weight: np.ndarray, sampling_weight: np.ndarray
) -> _Units:
    sign = 2.0 * data.w - 1
    stratum = data.experiment.astype(np.int64) * (aipw.stratum.max() + 1) + aipw.stratum
    cell = 2 * stratum + data.w
    residuals = _compute_residuals(data, aipw)
    leverage = sampling_weight * aipw.weights
    leverage = _divide(leverage, np.bincount(cell, leverage)[cell])
    # An outcome enters the estimate through its own score, and through the mean that centers its cell.
    coefficients = row_weight * aipw.weights
    coefficients += leverage * (np.bincount(stratum, row_weight)[stratum] - np.bincount(cell, coefficients)[cell])

    experiment_effect = _divide(*(np.bincount(data.experiment, sampling_weight * part) for part in (aipw.scores, 1)))
    expected_score = experiment_effect[data.experiment]
    expected_score += row_weight @ (aipw.scores - expected_score)
    effect_terms = row_weight * (aipw.treated_mean - aipw.control_mean - expected_score)

    first_rows = unit = cluster = np.arange(len(data))
    correlation = 0.0
    if data.cluster is not None:
        cluster = np.unique(data.cluster, return_inverse=True)[1]
        _, first_rows, unit = np.unique(cluster * (cell.max() + 1) + cell, return_index=True, return_inverse=True)
        correlation = _estimate_intraclass_correlation(residuals, unit)

    def compute_sum_variance(factors: np.ndarray) -> np.ndarray:
        return correlation * np.bincount(unit, factors) ** 2 + (1 - correlation) * np.bincount(unit, factors**2)

    unit_cell = cell[first_rows]
    unit_leverage = np.bincount(unit, leverage)
    leverage_variance = compute_sum_variance(leverage)
    units = _Units(
        residual_term=np.bincount(unit, sign * coefficients * residuals),
        effect_term=np.bincount(unit, effect_terms),
        term_variance=compute_sum_variance(coefficients),
        sign=sign[first_rows],
        cell=unit_cell,
        leverage=unit_leverage,
        mean_variance=_divide(leverage_variance, unit_leverage**2),
        center_variance=np.bincount(unit_cell, leverage_variance)[unit_cell],
        cluster=cluster[first_rows],
    )
    has_weight = unit_leverage != 0
    is_alone = has_weight & (np.bincount(unit_cell, has_weight)[unit_cell] == 1)
    if is_alone.any():
        unit_experiment = data.experiment[first_rows]
        experiment_weight = np.bincount(data.experiment, row_weight)
        is_merged = (np.bincount(unit_experiment, is_alone) > 0) & (experiment_weight > 0)
        deviations = np.bincount(data.experiment, row_weight * (aipw.scores - row_weight @ aipw.scores))
        merged = _merge_experiments(units, unit_experiment, is_merged, experiment_weight, deviations)
        is_kept = has_weight & ~is_alone & ~is_merged[unit_experiment]
        return _Units(*(np.concatenate([kept[is_kept], added]) for kept, added in zip(units, merged, strict=True)))
    return units if has_weight.all() else _Units(*(field[has_weight] for field in units))


def _merge_experiments(
    units: _Units, unit_experiment: np.ndarray, is_merged: np.ndarray, weight: np.ndarray, deviations: np.ndarray
) -> _Units:
    """Make one unit of each experiment in `is_merged`, with its total `weight` and its weighted score `deviations`."""
    count = int(is_merged.sum())
    term_variance = np.bincount(unit_experiment, units.term_variance)[is_merged]
    skewness = np.bincount(unit_experiment, units.sign * units.term_variance**1.5)[is_merged]
    return _Units(
        residual_term=deviations[is_merged],
        effect_term=np.zeros(count),
        term_variance=term_variance,
        sign=np.where(skewness < 0, -1.0, 1.0),
        cell=np.full(count, units.cell.max() + 1),
        leverage=weight[is_merged],
        mean_variance=term_variance / weight[is_merged] ** 2,
        center_variance=np.full(count, units.term_variance.sum()),
        cluster=units.cluster.max() + 1 + np.arange(count),
    )


def _estimate_intraclass_correlation(residuals: np.ndarray, unit: np.ndarray) -> float:
    sizes = np.bincount(unit)
    total_squares = residuals @ residuals
    pair_count = sizes @ (sizes - 1)
    if not pair_count or not total_squares:
        return 0.0
    covariance = (np.square(np.bincount(unit, residuals)).sum() - total_squares) / pair_count
    return float(np.clip(covariance * len(residuals) / total_squares, 0, 1))


def _compute_degrees_of_freedom(units: _Units, centered_variance: np.ndarray) -> float:
    """Match the first two moments of the CR2 variance to a chi-squared distribution.

    In a cell, the centered means have the covariance ``diag(mean_variance) - offset[:, None] - offset``, so the sum
    over pairs of units takes linear time.
    """
    factor = units.term_variance / centered_variance
    offset = units.leverage * units.mean_variance - units.center_variance / 2
    totals, first_moments, second_moments = (np.bincount(units.cell, factor * offset**power) for power in range(3))
    pair_sum = 2 * (totals @ second_moments + first_moments @ first_moments)
    diagonal_sum = factor**2 @ (units.mean_variance * (units.mean_variance - 4 * offset))
    return float(units.term_variance.sum() ** 2 / (pair_sum + diagonal_sum))


def _divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide elementwise, with 0 where `denominator` is 0."""
    return np.divide(numerator, denominator, out=np.zeros(len(numerator)), where=denominator != 0)
