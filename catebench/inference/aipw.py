"""Augmented inverse propensity weighted (AIPW) scores (Robins, Rotnitzky and Zhao 1994).

A row's score is ``mu1 - mu0 + (w - e) (y - mu_w) / (e (1 - e))``. Its conditional mean is the effect if either the
outcome regressions mu or the propensity e is correct. Both are cross-fitted (Chernozhukov et al. 2018) and independent
of the learner, so the scores can evaluate any learner.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from catebench.core import streams
from catebench.core.blas import limit_blas_threads
from catebench.core.data import ExperimentData, get_content_order
from catebench.inference.balancing import balance_weights
from catebench.inference.nuisance.covariates import standardize_covariates
from catebench.inference.nuisance.outcome import RegressorOutcome, StagewiseOutcome
from catebench.inference.nuisance.propensity import ClassifierPropensity, StagewisePropensity
from catebench.inference.nuisance.task import (
    FOLD_COUNT,
    MAX_NONLINEAR_ROWS,
    NuisanceTask,
    OutcomeModel,
    PropensityModel,
)
from catebench.inference.splitting import assign_folds, make_splits

_MAX_WEIGHT_RATIO = 100  # of a row's estimated inverse propensity weight to its arm's mean weight


class AIPWScores(NamedTuple):
    """Each row's score and its parts. All have shape (row_count,).

    Attributes
    ----------
    scores : ndarray
        ``treated_mean - control_mean + (2 w - 1) weights (y - mean of the row's arm)``.
    propensity : ndarray
        The known or estimated probability of treatment.
    control_mean, treated_mean : ndarray
        The predicted outcomes. The weighted residuals sum to zero in each arm of each stratum.
    weights : ndarray
        The inverse probability of the row's arm, normalized so that each arm represents its whole stratum.
    stratum : int ndarray
        Indexes the distinct known propensities of the row's experiment. 0 if they are estimated or have few rows each.
    """

    scores: np.ndarray
    propensity: np.ndarray
    control_mean: np.ndarray
    treated_mean: np.ndarray
    weights: np.ndarray
    stratum: np.ndarray


@limit_blas_threads()
def compute_aipw_scores(
    data: ExperimentData, seed: int, propensity_model: Any = None, outcome_model: Any = None
) -> AIPWScores:
    """Compute the scores of one experiment. They do not depend on the order of its rows.

    Parameters
    ----------
    data : ExperimentData
        One experiment.
    seed : int
        Seeds the folds.
    propensity_model : PropensityModel or scikit-learn classifier, default=StagewisePropensity()
        Unused if `data` has known propensities. If the estimates vary, their weights are balanced.
    outcome_model : OutcomeModel or scikit-learn estimator, default=StagewiseOutcome()
        Fitted to each arm.

    Returns
    -------
    AIPWScores
    """
    order = get_content_order(data.x, data.w, data.y, data.propensity, data.cluster, data.weight)
    data = data[order]
    data = replace(data, x=standardize_covariates(data.x))
    task = NuisanceTask(data, make_splits(assign_folds(data, FOLD_COUNT, seed, streams.NUISANCE_FOLDS)), seed)
    treated_fraction = data.w.mean()
    propensity = np.full(len(data), treated_fraction) if data.propensity is None else data.propensity
    means = np.zeros((len(data), 2))

    # An arm of a single unit cannot be cross-fitted.
    splits = task.splits if data.propensity is not None else task.splits + task.unseeded_splits
    if all(len(split.train) and np.ptp(data.w[split.train]) for split in splits):
        if data.propensity is None:
            bounds = treated_fraction / _MAX_WEIGHT_RATIO, 1 - (1 - treated_fraction) / _MAX_WEIGHT_RATIO
            propensity = _resolve_propensity_model(propensity_model).cross_predict(task).clip(*bounds)
        means = _resolve_outcome_model(outcome_model).cross_predict(task, propensity)

    weights = 1 / np.where(data.w, propensity, 1 - propensity)
    if task.is_confounded(propensity) and len(data) <= MAX_NONLINEAR_ROWS:
        weights = balance_weights(weights, data.w, _get_balanced_features(task))
    inverse_order = np.empty_like(order)
    inverse_order[order] = np.arange(len(order))
    scores = _build_scores(data, propensity, means, weights, task.stratum)
    return AIPWScores(*(field[inverse_order] for field in scores))


def combine_scores(data: ExperimentData, parts: Sequence[AIPWScores]) -> AIPWScores:
    """Arrange `parts`, the scores of each experiment of `data`, in the order of its rows."""
    inverse_order = np.argsort(np.concatenate(data.experiment_rows))
    return AIPWScores(*(np.concatenate(fields)[inverse_order] for fields in zip(*parts, strict=True)))


def _build_scores(
    data: ExperimentData, propensity: np.ndarray, means: np.ndarray, weights: np.ndarray, stratum: np.ndarray
) -> AIPWScores:
    """Normalize `weights` and shift `means`, so that without covariates the mean score is the difference of means."""
    sampling_weight = np.ones(len(data)) if data.weight is None else data.weight
    cell = 2 * stratum + data.w
    cell_totals = np.bincount(cell, sampling_weight * weights)
    residuals = data.y - np.where(data.w, means[:, 1], means[:, 0])
    shifts = np.bincount(cell, sampling_weight * weights * residuals) / cell_totals
    control_mean, treated_mean = (means + shifts.reshape(-1, 2)[stratum]).T
    weights = weights * np.bincount(stratum, sampling_weight)[stratum] / cell_totals[cell]
    scores = treated_mean - control_mean + (2 * data.w - 1) * weights * (residuals - shifts[cell])
    return AIPWScores(scores, propensity, control_mean, treated_mean, weights, stratum)


def _get_balanced_features(task: NuisanceTask) -> np.ndarray:
    x = task.data.x
    if task.supports_nonlinear_models:
        return task.expand_outcome_basis(x)
    return x if task.selected_columns is None else x[:, task.selected_columns]


def _resolve_propensity_model(model: Any) -> PropensityModel:
    if model is None:
        return StagewisePropensity()
    return model if hasattr(model, "cross_predict") else ClassifierPropensity(model)


def _resolve_outcome_model(model: Any) -> OutcomeModel:
    if model is None:
        return StagewiseOutcome()
    return model if hasattr(model, "cross_predict") else RegressorOutcome(model)
