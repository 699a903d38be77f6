"""Propensity models."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit
from sklearn.base import clone

from catebench.core.errors import CatebenchError
from catebench.inference.crossfit import FitPredict, cross_fit
from catebench.inference.nuisance.refinement import refine_predictions
from catebench.inference.nuisance.task import MAX_NONLINEAR_ROWS, NuisanceTask
from catebench.inference.regressions import fit_predict_logistic, fit_predict_ridge, fit_spline_basis
from catebench.trees.boosting import fit_boosted_trees

_MIN_LOG_LIKELIHOOD_GAIN = 1.5  # out of fold. Less is common in randomized data, where weights only add variance.


class StagewisePropensity:
    """The treated fraction, refined by logistic regression, splines and boosting as far as out-of-fold rows support."""

    def cross_predict(self, task: NuisanceTask) -> np.ndarray:
        """Return out-of-fold probabilities of shape (row_count,)."""
        x = task.data.x
        w = task.data.w
        base_logit = logit(w.mean())

        def compute_log_loss(logits: np.ndarray, rows: np.ndarray) -> float:
            return float(np.logaddexp(0, np.where(w[rows], -logits, logits)).sum())

        def predict_linear(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            return fit_predict_logistic(task.linear_features[train], w[train], task.linear_features[test])

        # Rows that were assigned together repeat one piece of evidence.
        unit_count = task.unit.max() + 1
        is_assigned_by_unit = len(np.unique(2 * task.unit + w)) == unit_count
        min_gain = _MIN_LOG_LIKELIHOOD_GAIN * (len(w) / unit_count if is_assigned_by_unit else 1)

        def refine_logits(logits: np.ndarray, model: FitPredict) -> np.ndarray:
            return refine_predictions(logits, model, compute_log_loss, task.unseeded_splits, 0.0, min_gain)

        logits = refine_logits(np.full(len(w), base_logit), predict_linear)
        if not task.supports_nonlinear_models:
            return expit(logits)
        bins, validation_mask = task.boosting_inputs
        expand_basis = fit_spline_basis(x[:MAX_NONLINEAR_ROWS], w[:MAX_NONLINEAR_ROWS])

        def predict_splines(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            train = train[:MAX_NONLINEAR_ROWS]
            probability = expit(logits[train])
            gradient = fit_predict_ridge(expand_basis(x[train]), w[train] - probability, expand_basis(x[test]))
            newton_step = gradient / (probability * (1 - probability)).mean()
            return logits[test] + 2 * newton_step  # one Newton step undershoots at extreme probabilities

        def predict_boosted(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            train = train[:MAX_NONLINEAR_ROWS]
            if len(np.unique(2 * validation_mask[train] + w[train])) < 4:  # training or validation lacks an arm
                return logits[test]
            offset = np.full(len(train), base_logit)
            trees = fit_boosted_trees(bins[train], w[train], offset, validation_mask[train], logistic=True)
            return base_logit + trees.predict(bins[test])

        for model in (predict_splines, predict_boosted):
            logits = refine_logits(logits, model)
        return expit(logits)


@dataclass(frozen=True)
class ClassifierPropensity:
    """The probabilities of a scikit-learn `classifier`."""

    classifier: Any

    def __post_init__(self) -> None:
        if not hasattr(self.classifier, "predict_proba"):
            raise CatebenchError(
                f"propensity_model={self.classifier!r} is not valid: expected a scikit-learn classifier"
            )

    def cross_predict(self, task: NuisanceTask) -> np.ndarray:
        """Return out-of-fold probabilities of shape (row_count,)."""
        data = task.data

        def predict_probability(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            return clone(self.classifier).fit(data.x[train], data.w[train]).predict_proba(data.x[test])[:, 1]

        return cross_fit([predict_probability], task.unseeded_splits)[0]
