"""``transfer=indicators``: pooling with an indicator covariate per experiment."""

from dataclasses import replace
from typing import Self

import numpy as np

from catebench.core.data import ExperimentData
from catebench.core.params import clone
from catebench.core.storage import StorageSchema
from catebench.estimators.meta.base import MetaEstimator


class IndicatorEstimator(MetaEstimator):
    """Fits one clone of `estimator` to all experiments, with the one-hot experiment index appended to the covariates.

    Attributes
    ----------
    estimator_ : Estimator
        The fitted clone.
    """

    storage_schema = StorageSchema(
        "meta/indicators",
        1,
        params=("estimator",),
        state={"experiment_count": "experiment_count_"},
        children={"estimator": "estimator_"},
    )

    def fit(self, data: ExperimentData) -> Self:
        """Fit all rows of `data` as one experiment."""
        self.experiment_count_ = data.experiment_count
        pooled = replace(data, x=self._append_indicators(data.x, data.experiment)).pool_experiments()
        self.estimator_ = clone(self.estimator).fit(pooled)
        return self

    def effect(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Return the pooled fit's effects."""
        return self.estimator_.effect(self._append_indicators(x, experiment), np.zeros_like(experiment))

    def effect_interval(self, x: np.ndarray, experiment: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the pooled fit's intervals."""
        return self.estimator_.effect_interval(self._append_indicators(x, experiment), np.zeros_like(experiment), alpha)

    def compute_mean_half_width(self, x: np.ndarray, experiment: np.ndarray, alpha: float) -> float:
        """Return the pooled fit's half-width."""
        features = self._append_indicators(x, experiment)
        return self.estimator_.compute_mean_half_width(features, np.zeros_like(experiment), alpha)

    def _append_indicators(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        if self.experiment_count_ == 1:
            return x
        return np.column_stack([x, np.eye(self.experiment_count_, dtype=x.dtype)[experiment]])
