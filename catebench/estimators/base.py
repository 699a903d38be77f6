"""The interface through which `catebench.CATE` and the benchmark protocols fit any method."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from catebench.core.data import ExperimentData
from catebench.core.errors import CatebenchError
from catebench.core.params import Parameterized, clone
from catebench.core.tags import EstimatorTags, SamplesEffects


class Estimator(Parameterized, ABC):
    """Base class of CATE estimators.

    The constructor only stores its parameters. `fit` rebinds the attributes that end in an underscore. Subclasses
    implement `fit` and `effect`, and declare anything more in `get_tags`.

    Parameters
    ----------
    seed : int
        Seeds all randomness. `catebench.CATE` replaces it with its own.
    """

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    def get_tags(self) -> EstimatorTags:
        """Return the capabilities of this estimator with its current parameters."""
        return EstimatorTags()

    @abstractmethod
    def fit(self, data: ExperimentData) -> Self:
        """Fit every experiment in `data`, and return `self`."""

    @abstractmethod
    def effect(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Estimate the conditional average treatment effect.

        Parameters
        ----------
        x : ndarray of shape (row_count, ...)
            Covariates, encoded like the fitted ones.
        experiment : int ndarray of shape (row_count,)
            Experiment indices of the fitted data.

        Returns
        -------
        float64 ndarray of shape (row_count,)
        """

    def effect_interval(self, x: np.ndarray, experiment: np.ndarray, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        """Compute intervals for `effect`. Requires the tag `interval_method`.

        Parameters
        ----------
        x, experiment
            As in `effect`.
        alpha : float
            The intervals have level ``1 - alpha``.

        Returns
        -------
        lower, upper : ndarray of shape (row_count,)
        """
        raise CatebenchError(f"{type(self).__name__} has no intervals of its own: wrap it in a BootstrapEstimator")

    def compute_mean_half_width(self, x: np.ndarray, experiment: np.ndarray, alpha: float) -> float:
        """Compute the half-width of an interval for the mean of `effect`. The parameters are `effect_interval`'s.

        By default it comes from the joint draws of `sample_effects`. Without those it is the rows' mean half-width,
        which is right if their errors are perfectly correlated, and otherwise too large.
        """
        if isinstance(self, SamplesEffects):
            mean_draws = self.sample_effects(x, experiment).mean(axis=1)
            return float(np.ptp(np.quantile(mean_draws, [alpha / 2, 1 - alpha / 2]))) / 2
        lower, upper = self.effect_interval(x, experiment, alpha)
        return float(np.mean(upper - lower)) / 2

    def predict_outcomes(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Predict the mean outcome in each arm, of shape (2, row_count). Requires the tag `predicts_outcomes`."""
        raise CatebenchError(f"{type(self).__name__} does not predict outcomes")

    def pretrain(self, sources: ExperimentData) -> Self:
        """Learn from `sources` what `adapt` needs, and return `self`. `adapt` must also work after `fit`."""
        return self if self.get_tags().independent else self.fit(sources)

    def adapt(self, data: ExperimentData) -> "Estimator":
        """Fit new experiments with what was learned from the earlier ones. Requires the tag `supports_adapt`.

        Parameters
        ----------
        data : ExperimentData
            The new experiments, each of which is fitted without the others' rows.

        Returns
        -------
        Estimator
            A new estimator for the experiments of `data`. `self` is unchanged.
        """
        if self.get_tags().independent:
            return clone(self).fit(data)
        raise CatebenchError("this method needs the earlier experiments' rows: fit it again on all of them")

    def get_experiment_estimator(self, experiment_index: int) -> "Estimator":
        """Return the innermost fitted estimator that predicts for `experiment_index`."""
        return self
