"""Baselines without hyperparameters: no effect, a constant effect, and a linear regression per arm."""

from typing import Self

import numpy as np

from catebench.core.data import ExperimentData
from catebench.core.storage import StorageSchema
from catebench.core.tags import EstimatorTags
from catebench.estimators.base import Estimator
from catebench.inference.regressions import fit_least_squares


class ZeroEffect(Estimator):
    """Predicts no effect."""

    storage_schema = StorageSchema("learner/zero", 1, params=("seed",))

    def get_tags(self) -> EstimatorTags:
        """Accept any covariates, since none is read."""
        return EstimatorTags(input_types=("table", "images"))

    def fit(self, data: ExperimentData) -> Self:
        """Return `self`: there is nothing to fit."""
        return self

    def effect(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Return zeros of shape (row_count,)."""
        return np.zeros(len(x))


class ConstantEffect(Estimator):
    """The difference of the arms' mean outcomes, weighted by inverse propensities if they are known.

    Attributes
    ----------
    effect_ : float
    """

    storage_schema = StorageSchema("learner/constant", 1, params=("seed",), state={"effect": "effect_"})

    def get_tags(self) -> EstimatorTags:
        """Accept any covariates, since none is read."""
        return EstimatorTags(input_types=("table", "images"))

    def fit(self, data: ExperimentData) -> Self:
        """Compute the difference of means in `data`."""
        treated = data.w == 1
        weights = np.ones(len(data))
        if data.propensity is not None:
            weights = 1 / np.where(treated, data.propensity, 1 - data.propensity)
        control_mean, treated_mean = (np.average(data.y[arm], weights=weights[arm]) for arm in (~treated, treated))
        self.effect_ = float(treated_mean - control_mean)
        return self

    def effect(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Return `effect_` in the shape (row_count,)."""
        return np.full(len(x), self.effect_)


class LinearTLearner(Estimator):
    """The T-learner on least squares, also known as regression adjustment.

    Predicted probabilities of a binary outcome are clipped to [0, 1], because an arm with about as many rows as columns
    extrapolates far outside that range.

    Attributes
    ----------
    coefficients_ : ndarray of shape (2, feature_count + 1)
        Each arm's slopes, then its intercept.
    """

    storage_schema = StorageSchema(
        "learner/t_lm", 1, params=("seed",), state={"coefficients": "coefficients_", "is_binary": "is_binary_"}
    )

    def fit(self, data: ExperimentData) -> Self:
        """Regress the outcome on the covariates in each arm of `data`."""
        arm_masks = [data.w == arm for arm in (0, 1)]
        self.coefficients_ = np.array([fit_least_squares(data.x[mask], data.y[mask]) for mask in arm_masks])
        self.is_binary_ = data.has_binary_outcome
        return self

    def effect(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Return the difference of the two regressions, of shape (row_count,)."""
        means = x @ self.coefficients_[:, :-1].T + self.coefficients_[:, -1]
        control_mean, treated_mean = (means.clip(0, 1) if self.is_binary_ else means).T
        return treated_mean - control_mean
