"""How each member is fitted, and the data that it receives."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from catebench.core.data import ExperimentData, center_within_groups
from catebench.estimators.base import Estimator
from catebench.estimators.bayesian.residuals import get_winsorization_limits, winsorize_residuals
from catebench.estimators.stacking.members import select_experiments
from catebench.inference.design_propensity import fill_missing_propensities


class DataViews(NamedTuple):
    """Two preprocessed versions of the same rows.

    Attributes
    ----------
    with_propensities : ExperimentData
        With estimated propensities if none are known, for members that predict outcomes.
    winsorized : ExperimentData
        For the other members, which model propensities themselves but are sensitive to outlying outcomes.
    """

    with_propensities: ExperimentData
    winsorized: ExperimentData


class MemberTask(NamedTuple):
    """How to fit one member, and to which experiments.

    Attributes
    ----------
    fit_estimator : callable
        Returns a new estimator that is fitted or adapted to its argument.
    experiment_mask : bool ndarray of shape (experiment_count,)
        The experiments for which the member is eligible.
    predicts_outcomes : bool
        Whether the estimator implements `predict_outcomes`.
    """

    fit_estimator: Callable[[ExperimentData], Estimator]
    experiment_mask: np.ndarray
    predicts_outcomes: bool

    def fit_view(self, views: DataViews, row_indices: np.ndarray | None = None) -> Estimator:
        """Fit the eligible experiments in this member's view, using only `row_indices` if they are given."""
        data = views.with_propensities if self.predicts_outcomes else views.winsorized
        return self.fit_estimator(select_experiments(data, self.experiment_mask, row_indices))


def create_data_views(data: ExperimentData, seed: int) -> DataViews:
    """Preprocess `data` for the members. `seed` seeds the propensity model."""
    return DataViews(fill_missing_propensities(data, seed), _winsorize_outcomes(data))


def _winsorize_outcomes(data: ExperimentData) -> ExperimentData:
    if data.has_binary_outcome:
        return data
    residuals = center_within_groups(data.y, 2 * data.experiment + data.w)
    residual_std = np.sqrt(np.bincount(data.experiment, residuals**2) / np.bincount(data.experiment))
    limits = (get_winsorization_limits(data) + 1) * residual_std[data.experiment]
    return replace(data, y=data.y + (winsorize_residuals(data, residuals, limits) - residuals))
