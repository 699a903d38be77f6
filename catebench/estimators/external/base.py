"""The base class of adapters for optional packages."""

from abc import abstractmethod
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, ClassVar, Self

import numpy as np

from catebench.core.data import ExperimentData
from catebench.core.errors import IncompatibleConfigError
from catebench.core.tags import EstimatorTags
from catebench.estimators.base import Estimator
from catebench.estimators.meta.bootstrap import compute_minimum_standard_error


class ExternalEstimator(Estimator):
    """Fits another package's model to one experiment.

    Attributes
    ----------
    package : str
        The import name of the package.
    model_ : object
        The package's fitted model.
    cluster_inflation_ : float
        The factor by which clusters raise the standard error of the average effect. The packages assume independent
        rows, so their intervals are widened by it.
    """

    package: ClassVar[str]

    def get_tags(self) -> EstimatorTags:
        """Accept ``transfer=indicators``, the best form of pooling for a package without transfer of its own."""
        return EstimatorTags(transfers=("none", "pooled", "indicators"))

    def fit(self, data: ExperimentData) -> Self:
        """Fit the package's model to `data`."""
        if find_spec(self.package) is None:
            raise IncompatibleConfigError(
                f"this learner needs the optional package {self.package}: pip install {self.package}"
            )
        self.model_ = self._fit_model(data.x.astype(np.float64), data)
        self.cluster_inflation_ = 1.0
        if data.cluster is not None:
            independent_error = compute_minimum_standard_error(replace(data, cluster=None))
            self.cluster_inflation_ = max(compute_minimum_standard_error(data) / max(independent_error, 1e-300), 1)
        return self

    def _inflate_for_clusters(self, values: np.ndarray) -> np.ndarray:
        """Spread `values`, which are bounds or draws of shape (count, row_count), around each row's mean."""
        return values + (self.cluster_inflation_ - 1) * (values - values.mean(axis=0))

    @abstractmethod
    def _fit_model(self, x: np.ndarray, data: ExperimentData) -> Any:
        """Return the package's model, fitted on the float64 covariates `x`."""
