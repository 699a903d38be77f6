"""Effects in subgroups, and the best linear projection of the effect on covariates."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from catebench.core.data import ExperimentData, get_group_indices
from catebench.inference.aipw import AIPWScores
from catebench.inference.average import estimate_average_effect
from catebench.inference.estimate import Estimate, estimate_from_influence

_COLLINEARITY_TOLERANCE = 1e-6  # of a regressor's norm that the earlier ones leave, given float32 covariates


class SubgroupEffects(NamedTuple):
    """Each group's average effect, and the p-value of the hypothesis that those with finite errors are all equal."""

    effects: list[Estimate]
    equality_p_value: float


def estimate_group_effects(
    data: ExperimentData, aipw: AIPWScores, group: np.ndarray, group_count: int
) -> SubgroupEffects:
    """Estimate the average effect in each group.

    Parameters
    ----------
    data : ExperimentData
        Any number of whole experiments.
    aipw : AIPWScores
        The scores of `data`.
    group : int ndarray of shape (row_count,)
        Group indices below `group_count`, which were fixed before the treatment.
    group_count : int
        The number of groups.

    Returns
    -------
    SubgroupEffects
    """
    effects = [estimate_average_effect(data, aipw, group == index) for index in range(group_count)]
    indices = [index for index, effect in enumerate(effects) if 0 < effect.standard_error < math.inf]
    if len(indices) < 2:
        return SubgroupEffects(effects, math.nan)
    correlation = np.eye(len(indices))
    if data.cluster is not None:  # groups that share clusters have correlated errors
        weight = 1 if data.weight is None else data.weight
        terms = [(group == index) * weight * (aipw.scores - effects[index].value) for index in indices]
        totals = np.array([np.bincount(np.unique(data.cluster, return_inverse=True)[1], term) for term in terms])
        totals = totals / np.linalg.norm(totals, axis=1, keepdims=True).clip(1e-300)
        correlation = np.where(correlation, 1, totals @ totals.T)
    tested = [effects[index] for index in indices]
    return SubgroupEffects(effects, _test_equality(tested, correlation, data.cluster is not None))


def _test_equality(effects: list[Estimate], correlation: np.ndarray, is_correlation_estimated: bool) -> float:
    """Compute Welch's (1951) test, with the errors' correlation in its quadratic form.

    If that correlation is estimated from clusters, the p-value is at least that of Hotelling's test.
    """
    values = np.array([effect.value for effect in effects])
    errors = np.array([effect.standard_error for effect in effects])
    differences = np.diff(np.eye(len(effects)), axis=0)
    covariance = differences @ (correlation * np.outer(errors, errors)) @ differences.T
    wald = (differences @ values) @ np.linalg.pinv(covariance, hermitian=True) @ (differences @ values)
    precisions = errors**-2
    imprecision = ((1 - precisions / precisions.sum()) ** 2 / [effect.degrees_of_freedom for effect in effects]).sum()
    count = len(effects)
    statistic = wald / (count - 1) / (1 + 2 * (count - 2) * imprecision / (count**2 - 1))
    p_value = float(fdtrc(count - 1, (count**2 - 1) / (3 * imprecision), statistic))
    if not is_correlation_estimated:
        return p_value
    degrees_of_freedom = float(np.median([effect.degrees_of_freedom for effect in effects]))
    remaining = max(degrees_of_freedom - count + 2, 1)
    return max(p_value, float(fdtrc(count - 1, remaining, wald * remaining / (degrees_of_freedom * (count - 1)))))


def estimate_projection(data: ExperimentData, scores: np.ndarray, regressors: np.ndarray) -> list[Estimate]:
    """Regress `scores` on `regressors` (Semenova and Chernozhukov 2021), with jackknife (HC3 or CR3) standard errors.

    Parameters
    ----------
    data : ExperimentData
        Supplies the clusters and the sampling weights.
    scores : ndarray of shape (row_count,)
        Doubly robust scores.
    regressors : ndarray of shape (row_count, regressor_count)
        The terms of the projection, without an intercept.

    Returns
    -------
    list of Estimate
        The intercept, then each coefficient. A regressor that is collinear with earlier ones gets NaN.
    """
    root_weight = np.ones(len(data)) if data.weight is None else np.sqrt(data.weight)
    centers = np.average(regressors, axis=0, weights=root_weight**2)
    design = np.column_stack([np.ones(len(data)), regressors - centers]) * root_weight[:, None]
    is_identified = _find_independent_columns(design)
    basis, triangle = np.linalg.qr(design[:, is_identified])
    to_coefficients = np.linalg.inv(triangle)
    to_coefficients[0] -= np.append(0, centers)[is_identified] @ to_coefficients
    target = root_weight * scores
    residuals = target - basis @ (basis.T @ target)

    if data.cluster is None:
        influence = basis * (residuals / (1 - np.square(basis).sum(axis=1)).clip(1e-12))[:, None]
    else:
        identity = np.eye(basis.shape[1]) * (1 + 1e-12)
        influence = np.array(
            [
                np.linalg.solve(identity - basis[rows].T @ basis[rows], basis[rows].T @ residuals[rows])
                for rows in get_group_indices(np.unique(data.cluster, return_inverse=True)[1])
            ]
        )
    estimates = [Estimate(math.nan, math.inf, 1.0)] * design.shape[1]
    for index, row in zip(np.flatnonzero(is_identified), to_coefficients, strict=True):
        estimates[index] = estimate_from_influence(float(row @ (basis.T @ target)), influence @ row, None)
    return estimates


def _find_independent_columns(design: np.ndarray) -> np.ndarray:
    """Mark the columns that are not linear combinations of the earlier marked ones."""
    basis = np.empty((len(design), 0))
    mask = np.zeros(design.shape[1], bool)
    for index, column in enumerate(design.T):
        residual = column - basis @ (basis.T @ column)
        mask[index] = np.linalg.norm(residual) > _COLLINEARITY_TOLERANCE * np.linalg.norm(column)
        if mask[index]:
            basis = np.column_stack([basis, residual / np.linalg.norm(residual)])
    return mask
