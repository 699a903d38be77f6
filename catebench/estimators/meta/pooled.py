"""``transfer=pooled``: complete pooling."""

from dataclasses import replace
from typing import Self

import numpy as np

from catebench.core.data import ExperimentData, center_within_groups
from catebench.core.params import clone
from catebench.core.storage import StorageSchema
from catebench.core.tags import EstimatorTags
from catebench.estimators.base import Estimator
from catebench.estimators.meta.base import MetaEstimator
from catebench.inference.regressions import fit_least_squares

MAX_POOLING_BIAS = 1.0  # in standard errors of the average effect


def pool_without_confounding(data: ExperimentData) -> ExperimentData:
    """Return `data` as one experiment, without the experiments' fixed effects if ignoring them biases the effect.

    Experiments that differ in both their outcome levels and their treated fractions confound a pooled fit (Simpson's
    paradox). The fixed effects come from a linear regression with the covariates, so that differences which those
    explain remain. Subtracting them makes a binary outcome continuous, so it is done only where it matters.
    """
    if data.experiment_count == 1:
        return data
    design = data.w[:, None].astype(np.float64)
    if data.input_type == "table" and 4 * data.x.shape[1] < len(data) - data.experiment_count:
        design = np.column_stack([design, data.x])
    pooled_effect = fit_least_squares(design, data.y)[0]
    within_design = np.column_stack([center_within_groups(column, data.experiment) for column in design.T])
    # A column that is constant within experiments leaves only rounding errors, which standardizing would amplify.
    within_design[:, within_design.std(axis=0) <= 1e-9 * design.std(axis=0)] = 0
    slopes = fit_least_squares(within_design, center_within_groups(data.y, data.experiment))[:-1]
    residuals = data.y - design @ slopes
    within_residuals = center_within_groups(residuals, data.experiment)
    standard_error = within_residuals.std() / max(np.linalg.norm(within_design[:, 0]), 1e-300)
    if abs(pooled_effect - slopes[0]) <= MAX_POOLING_BIAS * standard_error:
        return data.pool_experiments()
    fixed_effects = residuals - within_residuals
    return replace(data, y=data.y - fixed_effects + fixed_effects.mean()).pool_experiments()


class PooledEstimator(MetaEstimator):
    """Fits one clone of `estimator` to all experiments as if they were one, by `pool_without_confounding`.

    Attributes
    ----------
    estimator_ : Estimator
        The fitted clone.
    """

    storage_schema = StorageSchema("meta/pooled", 1, params=("estimator",), children={"estimator": "estimator_"})

    def get_tags(self) -> EstimatorTags:
        """Declare pooled experiments."""
        return replace(super().get_tags(), pooled=True)

    def fit(self, data: ExperimentData) -> Self:
        """Fit all rows of `data` as one experiment."""
        self.estimator_ = clone(self.estimator).fit(pool_without_confounding(data))
        return self

    def effect(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Return the pooled fit's effects, which do not depend on `experiment`."""
        return self.estimator_.effect(x, np.zeros_like(experiment))

    def effect_interval(self, x: np.ndarray, experiment: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the pooled fit's intervals."""
        return self.estimator_.effect_interval(x, np.zeros_like(experiment), alpha)

    def compute_mean_half_width(self, x: np.ndarray, experiment: np.ndarray, alpha: float) -> float:
        """Return the pooled fit's half-width."""
        return self.estimator_.compute_mean_half_width(x, np.zeros_like(experiment), alpha)

    def get_experiment_estimator(self, experiment_index: int) -> Estimator:
        """Return the pooled fit."""
        return self.estimator_
