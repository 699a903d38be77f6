"""Outcome models."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.base import clone

from catebench.core.data import center_within_groups
from catebench.core.errors import CatebenchError
from catebench.inference.crossfit import cross_fit
from catebench.inference.nuisance.covariates import compute_group_means
from catebench.inference.nuisance.linear import cross_fit_ridge
from catebench.inference.nuisance.refinement import refine_predictions
from catebench.inference.nuisance.task import MAX_NONLINEAR_ROWS, NuisanceTask
from catebench.inference.regressions import fit_predict_ridge
from catebench.inference.splitting import make_splits
from catebench.trees.boosting import fit_boosted_trees

# Without confounding a better regression only narrows the interval, so it must justify its run time.
_MIN_GAIN_WHEN_RANDOMIZED = 0.02
# A stage is dropped if its squared t statistic is below 1 plus this, divided by the degrees of freedom. A step that is
# chosen on few units lowers their residuals more than the estimation error.
_SMALL_SAMPLE_PENALTY = 60


class StagewiseOutcome:
    """The arms' means, refined by ridge regressions, splines and boosting, each fitted to the residuals.

    Without confounding, each stage is shrunk by the out-of-fold evidence that it lowers the variance of the average
    effect. The result is therefore never much worse than the difference of means.
    """

    def cross_predict(self, task: NuisanceTask, propensity: np.ndarray) -> np.ndarray:
        """Return out-of-fold means of shape (row_count, 2), control first."""
        stages = _Stages(task, propensity)
        if task.data.x.shape[1] or (np.ptp(propensity) and not task.stratum.any()):
            stages.add_linear_stages()
        if task.supports_nonlinear_models:
            stages.add_nonlinear_stages()
        return stages.means


class _Stages:
    """The predictions of `StagewiseOutcome` so far, in `means`."""

    def __init__(self, task: NuisanceTask, propensity: np.ndarray) -> None:
        self.task = task
        self.w = task.data.w
        self.y = task.data.y
        self.propensity = propensity
        self.is_confounded = task.is_confounded(propensity)
        self.cell = 2 * task.stratum + self.w
        self.weights = 1 / np.where(self.w, propensity, 1 - propensity)
        self.cell_weights = np.bincount(self.cell, self.weights)
        unit_variances = np.bincount(task.unit, self.weights) ** 2
        self.effective_unit_count = unit_variances.sum() ** 2 / (unit_variances @ unit_variances)
        self.means = (np.bincount(self.cell, self.y) / np.bincount(self.cell)).reshape(-1, 2)[task.stratum]

    def add_linear_stages(self) -> None:
        """Fit slopes within clusters and then between them: the first have many rows, and the second few units."""
        task = self.task
        x = task.linear_features
        if task.stratum.any():
            x = x - compute_group_means(x, task.stratum)[task.stratum]
        elif task.data.propensity is not None and np.ptp(self.propensity):
            log_odds = logit(self.propensity)
            x = np.column_stack([x, log_odds - log_odds.mean()])
        if task.data.cluster is None:
            self._add_ridge_stages(cross_fit_ridge(x, self._compute_residuals(), self.w, task.splits))
            return

        _, first_rows, unit = np.unique(2 * task.unit + self.w, return_index=True, return_inverse=True)
        unit_x = compute_group_means(x, unit)
        if row_information := 1 - len(first_rows) / len(x):
            residuals = center_within_groups(self._compute_residuals(), unit)
            self._add_ridge_stages(
                cross_fit_ridge(x - unit_x[unit], residuals, self.w, task.splits, x, row_information)
            )
        fold = np.empty(len(x), int)
        for index, split in enumerate(task.splits):
            fold[split.test] = index
        unit_residuals = compute_group_means(self._compute_residuals(), unit)
        between = cross_fit_ridge(unit_x, unit_residuals, self.w[first_rows], make_splits(fold[first_rows]))
        self._add_ridge_stages([step[unit] for step in between])

    def add_nonlinear_stages(self) -> None:
        """Fit splines, and then boosted trees unless the splines were of no use in a randomized experiment."""
        x, w, y = self.task.data.to_arrays()[:3]
        expand_basis = self.task.expand_outcome_basis

        def compute_squared_loss(predictions: np.ndarray, rows: np.ndarray) -> float:
            return float(np.square(y[rows] - _select_own_arm(predictions, w[rows])).sum())

        def predict_splines(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            test_basis = expand_basis(x[test])
            arm_rows = (rows[:MAX_NONLINEAR_ROWS] for rows in _split_by_arm(train, w))
            steps = [fit_predict_ridge(expand_basis(x[rows]), residuals[rows], test_basis) for rows in arm_rows]
            return self.means[test] + np.column_stack(steps)

        def predict_boosted(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            train = train[:MAX_NONLINEAR_ROWS]
            bins, validation_mask = self.task.boosting_inputs
            inputs = np.column_stack([bins[train], w[train].astype(np.uint8)])
            offset = self.means[train, w[train]]
            trees = fit_boosted_trees(inputs, y[train], offset, validation_mask[train], logistic=False)
            steps = [trees.predict(np.column_stack([bins[test], np.full(len(test), arm, np.uint8)])) for arm in (0, 1)]
            return self.means[test] + np.column_stack(steps)

        residuals = self._compute_residuals()
        min_gain = 0.0 if self.is_confounded else _MIN_GAIN_WHEN_RANDOMIZED
        for model in (predict_splines, predict_boosted):
            refined = refine_predictions(self.means, model, compute_squared_loss, self.task.splits, min_gain)
            if refined is self.means and not self.is_confounded:
                return
            self._move_toward(refined)

    def _add_ridge_stages(self, steps: Iterable[np.ndarray]) -> None:
        start = self.means
        limit = np.ptp(self.y)  # bounds the extrapolation to a row of high leverage
        for step in steps:
            self._move_toward(start + step.clip(-limit, limit))

    def _compute_residuals(self) -> np.ndarray:
        return self.y - _select_own_arm(self.means, self.w)

    def _move_toward(self, candidate: np.ndarray) -> None:
        step = candidate - self.means
        self.means = candidate if self.is_confounded else self.means + self._estimate_step_size(step) * step

    def _estimate_step_size(self, step: np.ndarray) -> float:
        """Regress the units' contributions to the estimation error on those of `step`, and shrink the slope."""
        errors = self._sum_contributions(self._compute_residuals())
        changes = self._sum_contributions(_select_own_arm(step, self.w))
        covariance = errors @ changes
        if covariance <= 0:
            return 0.0
        slope = covariance / (changes @ changes)
        residuals = errors - slope * changes
        degrees_of_freedom = max(self.effective_unit_count - 3, 1)
        classical_variance = (changes @ changes) * (residuals @ residuals) / max(len(errors) - 3, 1)
        # The robust variance alone is near zero if one unit determines the slope.
        variance = max(changes**2 @ residuals**2, classical_variance)
        threshold = 1 + _SMALL_SAMPLE_PENALTY / degrees_of_freedom
        return float(np.clip(slope * (1 - threshold * variance / covariance**2), 0, 1))

    def _sum_contributions(self, values: np.ndarray) -> np.ndarray:
        """Return each unit's term in the difference of the arms' weighted means of `values`."""
        centered = values - (np.bincount(self.cell, self.weights * values) / self.cell_weights)[self.cell]
        return np.bincount(self.task.unit, (2 * self.w - 1) * self.weights * centered)


@dataclass(frozen=True)
class RegressorOutcome:
    """A clone of a scikit-learn `regressor` per arm."""

    regressor: Any

    def __post_init__(self) -> None:
        if not hasattr(self.regressor, "predict"):
            raise CatebenchError(f"outcome_model={self.regressor!r} is not valid: expected a scikit-learn regressor")

    def cross_predict(self, task: NuisanceTask, propensity: np.ndarray) -> np.ndarray:
        """Return out-of-fold means of shape (row_count, 2), control first."""
        x, w, y = task.data.to_arrays()[:3]

        def predict_means(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            fits = [clone(self.regressor).fit(x[rows], y[rows]) for rows in _split_by_arm(train, w)]
            return np.column_stack([_predict_mean(fit, x[test]) for fit in fits])

        return cross_fit([predict_means], task.splits)[0]


def _select_own_arm(means: np.ndarray, w: np.ndarray) -> np.ndarray:
    return np.where(w, means[:, 1], means[:, 0])


def _split_by_arm(rows: np.ndarray, w: np.ndarray) -> list[np.ndarray]:
    return [rows[w[rows] == arm] for arm in (0, 1)]


def _predict_mean(model: Any, x: np.ndarray) -> np.ndarray:
    # A classifier's `predict` is the most probable class, which is not the mean.
    return model.predict_proba(x) @ model.classes_ if hasattr(model, "predict_proba") else model.predict(x)
