"""``transfer=none`` for estimators that fit one experiment."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from catebench.core.data import ExperimentData, get_group_indices
from catebench.core.params import clone
from catebench.core.progress import report_progress
from catebench.core.storage import StorageSchema
from catebench.core.tags import EstimatorTags
from catebench.estimators.base import Estimator
from catebench.estimators.meta.base import MetaEstimator


class PerExperimentEstimator(MetaEstimator):
    """Fits a clone of `estimator` to each experiment.

    Attributes
    ----------
    estimators_ : list of Estimator
        The fitted clones, by experiment index.
    """

    storage_schema = StorageSchema(
        "meta/per_experiment", 1, params=("estimator",), children={"estimators": "estimators_"}
    )

    def get_tags(self) -> EstimatorTags:
        """Declare independent experiments, which makes `adapt` a new fit."""
        predicts_outcomes = self.estimator.get_tags().predicts_outcomes
        return replace(super().get_tags(), independent=True, supports_adapt=True, predicts_outcomes=predicts_outcomes)

    def fit(self, data: ExperimentData) -> Self:
        """Fit each experiment of `data` separately."""
        self.estimators_ = []
        for experiment_index in range(data.experiment_count):
            self.estimators_.append(clone(self.estimator).fit(data.select_experiment(experiment_index)))
            report_progress("experiments", experiment_index + 1, data.experiment_count)
        return self

    def effect(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Return each row's effect from its experiment's fit."""
        return self._dispatch(lambda fit, *rows: fit.effect(*rows), x, experiment)

    def effect_interval(self, x: np.ndarray, experiment: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's interval from its experiment's fit."""
        lower, upper = self._dispatch(lambda fit, *rows: fit.effect_interval(*rows, alpha), x, experiment, 2)
        return lower, upper

    def compute_mean_half_width(self, x: np.ndarray, experiment: np.ndarray, alpha: float) -> float:
        """Combine the half-widths of the experiments' means, whose errors are independent."""
        half_widths = self._dispatch(lambda fit, *rows: fit.compute_mean_half_width(*rows, alpha), x, experiment)
        return float(np.linalg.norm(np.bincount(experiment, half_widths))) / len(x)

    def predict_outcomes(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Return each row's mean outcomes from its experiment's fit."""
        return self._dispatch(lambda fit, *rows: fit.predict_outcomes(*rows), x, experiment, 2)

    def get_experiment_estimator(self, experiment_index: int) -> Estimator:
        """Return the fit of `experiment_index`."""
        return self.estimators_[experiment_index]

    def _dispatch(
        self, predict: Callable[..., Any], x: np.ndarray, experiment: np.ndarray, *leading_shape: int
    ) -> np.ndarray:
        predictions = np.empty((*leading_shape, len(x)))
        groups = get_group_indices(experiment, len(self.estimators_))
        for estimator, row_indices in zip(self.estimators_, groups, strict=True):
            if len(row_indices):
                predictions[..., row_indices] = predict(estimator, x[row_indices], np.zeros(len(row_indices), np.int32))
        return predictions
