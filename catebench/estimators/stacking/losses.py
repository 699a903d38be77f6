"""The members' cross-fitted R-losses (Nie and Wager 2021).

The candidates of a stack are its members, then a constant effect, then zero.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from catebench.core import streams
from catebench.core.data import ExperimentData, center_within_groups
from catebench.estimators.bayesian.residuals import compute_design_effects
from catebench.estimators.stacking.members import select_experiments
from catebench.estimators.stacking.tasks import DataViews, MemberTask
from catebench.inference.crossfit import cross_fit
from catebench.inference.splitting import assign_folds, make_splits

BASELINE_COUNT = 2
# Indices into the candidates.
MEMBER_SLICE = slice(-BASELINE_COUNT)
BASELINE_SLICE = slice(-BASELINE_COUNT, None)
CONSTANT_INDEX = -2

# No further fold is fitted once this many rows are held out: to weight the members, or only to set the weights' prior.
SUFFICIENT_HELD_OUT_ROWS = 8000
SUFFICIENT_PRETRAINING_HELD_OUT_ROWS = 3000


class HeldOutLosses(NamedTuple):
    """Each experiment's held-out loss. Candidate weights b have the log likelihood ``-b' Q b / 2``.

    Attributes
    ----------
    quadratic_forms : ndarray of shape (experiment_count, candidate_count, candidate_count)
        The matrices Q.
    is_evaluated : bool ndarray of shape (experiment_count, candidate_count)
        Whether the candidate was eligible for the experiment.
    held_out_counts, row_counts : int ndarray of shape (experiment_count,)
        The number of held-out rows, and of all rows.
    """

    quadratic_forms: np.ndarray
    is_evaluated: np.ndarray
    held_out_counts: np.ndarray
    row_counts: np.ndarray


def assign_stacking_folds(data: ExperimentData, fold_count: int, seed: int) -> np.ndarray:
    """Assign each row a fold index, or -1 if holding its fold out would leave its experiment with an empty arm."""
    fold = assign_folds(data, fold_count, seed, streams.STACKING_FOLDS)
    arm_counts = np.zeros((data.experiment_count, fold_count, 2), int)
    np.add.at(arm_counts, (data.experiment, fold, data.w), 1)
    leaves_both_arms = (arm_counts < arm_counts.sum(axis=1, keepdims=True)).all(axis=2)
    return np.where(leaves_both_arms[data.experiment, fold], fold, -1)


def count_required_folds(data: ExperimentData, fold_count: int, is_pretraining: bool) -> int:
    """Return how many of `fold_count` folds to fit. Pretraining needs fewer, since it only sets the weights' prior."""
    if data.input_type == "images":
        # Each fold trains a network, and with so few members the sources' losses carry little information.
        return 0 if is_pretraining else 1
    sufficient_rows = SUFFICIENT_PRETRAINING_HELD_OUT_ROWS if is_pretraining else SUFFICIENT_HELD_OUT_ROWS
    return min(fold_count, math.ceil(sufficient_rows * fold_count / len(data)))


def compute_held_out_losses(
    views: DataViews, tasks: list[MemberTask], fold: np.ndarray, parallel: bool
) -> HeldOutLosses:
    """Cross-fit the members, and compute each experiment's loss.

    Parameters
    ----------
    views : DataViews
        The preprocessed data.
    tasks : list of MemberTask
        One per member.
    fold : int ndarray of shape (row_count,)
        Each row's fold index, or -1 if it is never held out.
    parallel : bool
        Whether the fits, one per member and fold, run in threads.
    """
    data = views.with_propensities
    assert data.propensity is not None
    effects, outcome_means = _cross_fit_members(views, tasks, fold, parallel)
    is_evaluated = np.ones((data.experiment_count, len(tasks) + BASELINE_COUNT), bool)
    is_evaluated[:, MEMBER_SLICE] = np.column_stack([task.experiment_mask for task in tasks])
    candidate_count = is_evaluated.shape[1]
    quadratic_forms = np.zeros((data.experiment_count, candidate_count, candidate_count))
    held_out_counts = np.zeros(data.experiment_count, int)
    for experiment_index, row_indices in enumerate(data.experiment_rows):
        row_indices = row_indices[fold[row_indices] >= 0]
        if not len(row_indices):
            continue
        held_out = data[row_indices].pool_experiments()
        candidate_effects = effects[row_indices]
        # The constant is the first evaluated member's mean effect in each fold.
        reference = candidate_effects[:, is_evaluated[experiment_index].argmax()]
        candidate_effects[:, CONSTANT_INDEX] = reference - center_within_groups(reference, fold[row_indices])

        outcome_residuals, row_scales = _compute_outcome_residuals(held_out.y, outcome_means[row_indices])
        outcome_residuals = outcome_residuals * row_scales
        treatment_residuals = (held_out.w - data.propensity[row_indices]) * row_scales
        cluster_weights = 1 / compute_design_effects(held_out, outcome_residuals)
        quadratic_forms[experiment_index] = compute_r_loss_matrix(
            outcome_residuals, treatment_residuals, candidate_effects, cluster_weights
        )
        held_out_counts[experiment_index] = len(row_indices)
    return HeldOutLosses(quadratic_forms, is_evaluated, held_out_counts, np.bincount(data.experiment))


def compute_r_loss_matrix(
    outcome_residuals: np.ndarray, treatment_residuals: np.ndarray, effects: np.ndarray, row_weights: np.ndarray
) -> np.ndarray:
    """Compute Q, where ``b' Q b`` is the R-loss of ``effects @ b`` in units of the noise variance, if b sums to 1.

    Parameters
    ----------
    outcome_residuals, treatment_residuals : ndarray of shape (row_count,)
        Held-out residuals.
    effects : ndarray of shape (row_count, candidate_count)
        Held-out effect estimates.
    row_weights : ndarray of shape (row_count,)
        Each row's inverse design effect.
    """
    errors = outcome_residuals[:, None] - treatment_residuals[:, None] * effects
    leverages = treatment_residuals**2
    noise_variance = (leverages @ errors**2).min() / max(leverages.sum(), 1e-300)
    return (errors.T * row_weights) @ errors / max(noise_variance, 1e-12 * np.square(errors).mean(), 1e-300)


def _cross_fit_members(
    views: DataViews, tasks: list[MemberTask], fold: np.ndarray, parallel: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return held-out effects, of shape (row_count, candidate_count), and each member's estimates of ``E[Y | X]``."""
    effects = np.zeros((len(fold), len(tasks) + BASELINE_COUNT))
    outcome_means = np.full((len(fold), len(tasks)), np.nan)
    if splits := make_splits(fold):
        member_indices = [index for index, task in enumerate(tasks) if task.experiment_mask.any()]
        models = [partial(_predict_fold, views, tasks[index]) for index in member_indices]
        predictions = cross_fit(models, splits, parallel=parallel, phase="cross-fitting")
        for member_index, values in zip(member_indices, predictions, strict=True):
            effects[:, member_index] = values[:, 0]
            outcome_means[:, member_index] = values[:, 1]
    return effects, outcome_means


def _predict_fold(views: DataViews, task: MemberTask, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Return each test row's effect and ``E[Y | X]``, or 0 and NaN where the member does not predict them."""
    predictions = np.tile([0.0, np.nan], (len(test), 1))
    is_eligible = task.experiment_mask[views.with_propensities.experiment[test]]
    if not is_eligible.any():
        return predictions
    estimator = task.fit_view(views, train)
    test_data = select_experiments(views.with_propensities, task.experiment_mask, test)
    if task.predicts_outcomes:
        control, treated = estimator.predict_outcomes(test_data.x, test_data.experiment)
        predictions[is_eligible, 0] = treated - control
        predictions[is_eligible, 1] = control + test_data.propensity * (treated - control)
    else:
        predictions[is_eligible, 0] = estimator.effect(test_data.x, test_data.experiment)
    return predictions


def _compute_outcome_residuals(y: np.ndarray, outcome_means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the residuals of the member with the lowest absolute error, and a scale factor per row."""
    outcome_means = outcome_means[:, ~np.isnan(outcome_means[0])]
    residuals = y[:, None] - (outcome_means if outcome_means.size else y.mean())
    best_residuals = residuals[:, np.abs(residuals).sum(axis=0).argmin()]
    # Where the members disagree the residual is noisier, and a few such rows would otherwise determine the weights.
    relative_disagreement = residuals.var(axis=1) / max(np.square(best_residuals).mean(), 1e-300)
    return best_residuals, 1 / np.sqrt(1 + relative_disagreement)
