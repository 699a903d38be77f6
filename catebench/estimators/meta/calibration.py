"""Calibration of a learner's intervals for its bias, and for rows that are unlike the fitted ones.

A bootstrap measures variance only, and a posterior assumes that its model is right. To estimate what either leaves out,
the learner's effects are subtracted from the treated outcomes, and a small Bayesian causal forest, the bias model, is
fitted to the remainder. Its effect is the learner's bias. It learns its own scale, so it is near zero for a learner
that follows the effect, and it follows the effect itself for a learner that does not.
"""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from catebench.core import streams
from catebench.core.data import ExperimentData, center_within_groups
from catebench.core.storage import StorageSchema
from catebench.core.tags import HasMemberWeights
from catebench.estimators.base import Estimator
from catebench.estimators.meta.support import CovariateSupport, compute_support_distances, fit_support
from catebench.inference.splitting import draw_split_ranks, include_both_arms

# Numba loads when the bias model is first used.
if TYPE_CHECKING:
    from catebench.estimators.bayesian.bcf import BayesianCausalForest

MAX_BIAS_MODEL_ROWS = 50_000  # fewer rows only make the bias less certain, and so the intervals wider
IMAGE_GRID_SIZE = 7  # the bias model reads the means of this many by this many blocks of an image
EXTRAPOLATION_STD = 2.0  # in standard deviations of the outcome, per unit of distance from the support
_MIN_STD_ROWS = 30
_MAX_STD_RATIO = 5.0  # of a smaller experiment's own standard deviation to the one that replaces it
_BLOCK_ROW_COUNT = 4096
_BIAS_MODEL_SETTINGS: dict[str, Any] = {
    "baseline_trees": 30,
    "effect_trees": 20,
    "own_trees": 8,
    "large_trees": 3,
    "burn_in": 200,
    "draws": 80,
    "thin": 3,
    "chains": 1,
}


@dataclass(eq=False)
class Calibration:
    """Widens the intervals of one fitted estimator. It is in encoded units, and a model file stores none of its rows.

    Parameters
    ----------
    support : CovariateSupport
        The range of the fitted covariates.
    outcome_stds : ndarray of shape (experiment_count,)
        The standard deviation of each experiment's outcome.
    is_binary : bool
        Whether the outcome is 0 or 1, so that effects lie between -1 and 1.
    error_correlation : float
        The assumed correlation between the error that the estimator's intervals measure, and that of the bias model.
    """

    support: CovariateSupport
    outcome_stds: np.ndarray
    is_binary: bool
    error_correlation: float
    _bias_model: "BayesianCausalForest | None" = field(default=None, init=False)
    _bias_units: np.ndarray = field(default_factory=lambda: np.empty(0), init=False)
    _pending: tuple[Estimator, ExperimentData, int] | None = field(default=None, init=False)

    storage_schema = StorageSchema(
        "meta/calibration",
        1,
        state={
            "support": "support",
            "outcome_stds": "outcome_stds",
            "is_binary": "is_binary",
            "error_correlation": "error_correlation",
            "bias_units": "bias_units",
        },
        children={"bias_model": "bias_model"},
    )

    @classmethod
    def fit(cls, estimator: Estimator, data: ExperimentData, seed: int, source: Self | None = None) -> Self:
        """Record the covariates' range, and defer the bias model to its first use.

        Parameters
        ----------
        estimator : Estimator
            The fitted estimator. If it has no intervals, no bias model is fitted.
        data : ExperimentData
            The rows to which the estimator was fitted or adapted.
        seed : int
            Seeds the bias model.
        source : Calibration, optional
            The calibration of the estimator that was adapted.
        """
        support = fit_support(data.x, None if source is None else source.support)
        is_binary = data.has_binary_outcome if source is None else source.is_binary
        # A single model understates the error of fitting its own noise, which its residuals do not show either, so the
        # two errors are not assumed to cancel. An ensemble's interval has the disagreement of its members for that.
        is_ensemble = isinstance(estimator.get_experiment_estimator(0), HasMemberWeights)
        calibration = cls(support, _compute_experiment_stds(data, data.y), is_binary, 0.0 if is_ensemble else 1.0)
        if estimator.get_tags().interval_method:
            calibration._pending = (estimator, data, seed)
        return calibration

    @property
    def bias_model(self) -> "BayesianCausalForest | None":
        """The model of the true effect minus the estimate, in `bias_units`. It is fitted on first use."""
        self._fit_pending_bias_model()
        return self._bias_model

    @bias_model.setter
    def bias_model(self, bias_model: "BayesianCausalForest | None") -> None:
        self._bias_model = bias_model

    @property
    def bias_units(self) -> np.ndarray:
        """The unit of `bias_model` in each experiment, of shape (experiment_count,)."""
        self._fit_pending_bias_model()
        return self._bias_units

    @bias_units.setter
    def bias_units(self, bias_units: np.ndarray) -> None:
        self._bias_units = bias_units

    def clip_effects(self, effects: np.ndarray) -> np.ndarray:
        """Limit `effects`, or bounds on them, to the values that the outcome permits."""
        return effects.clip(-1, 1) if self.is_binary else effects

    def widen_intervals(
        self,
        x: np.ndarray,
        experiment: np.ndarray,
        is_blank: np.ndarray,
        effect: np.ndarray,
        bounds: np.ndarray,
        alpha: float,
    ) -> np.ndarray:
        """Extend each row's interval to contain an interval around its bias-corrected effect.

        Parameters
        ----------
        x, experiment
            As in `Estimator.effect`.
        is_blank : bool ndarray of shape (row_count,)
            Whether all of a row's covariates were missing, and `x` holds imputed values.
        effect : ndarray of shape (row_count,)
            The estimator's effects.
        bounds : ndarray of shape (2, row_count)
            The estimator's own intervals of level ``1 - alpha``.
        alpha : float
            The result has level ``1 - alpha``.

        Returns
        -------
        ndarray of shape (2, row_count)
        """
        bias = np.empty(len(x))
        bias_std = np.empty(len(x))
        for block in _list_blocks(len(x)):
            draws = self._sample_biases(x[block], experiment[block])
            bias[block] = draws.mean(axis=0)
            bias_std[block] = draws.std(axis=0)
        quantile = _get_normal_quantile(alpha)
        own_std = (bounds[1] - bounds[0]) / (2 * quantile)
        variance = own_std**2 + 2 * self.error_correlation * own_std * bias_std + bias_std**2
        variance += self._compute_extrapolation_stds(x, experiment, is_blank) ** 2
        return self._enclose(bounds, effect + bias, quantile * np.sqrt(variance))

    def widen_mean_interval(
        self,
        x: np.ndarray,
        experiment: np.ndarray,
        is_blank: np.ndarray,
        mean_effect: float,
        half_width: float,
        alpha: float,
    ) -> np.ndarray:
        """Like `widen_intervals`, for the rows' `mean_effect` and its own `half_width`. Return the two bounds."""
        blocks = _list_blocks(len(x))
        draws = np.sum([self._sample_biases(x[block], experiment[block]).sum(axis=1) for block in blocks], axis=0)
        draws /= len(x)
        quantile = _get_normal_quantile(alpha)
        # Both widths measure the sampling error of the same mean, so they are not added.
        corrected_half_width = np.hypot(
            max(half_width, quantile * draws.std()),
            quantile * self._compute_extrapolation_stds(x, experiment, is_blank).mean(),
        )
        bounds = np.array([mean_effect - half_width, mean_effect + half_width])
        return self._enclose(bounds, mean_effect + draws.mean(), corrected_half_width)

    def _enclose(self, bounds: np.ndarray, center: np.ndarray, half_width: np.ndarray) -> np.ndarray:
        center = self.clip_effects(center)
        lower = np.minimum(bounds[0], center - half_width)
        upper = np.maximum(bounds[1], center + half_width)
        return self.clip_effects(np.array([lower, upper]))

    def _compute_extrapolation_stds(self, x: np.ndarray, experiment: np.ndarray, is_blank: np.ndarray) -> np.ndarray:
        """Return the prior uncertainty of each row's effect that no fitted row reduces."""
        distances = compute_support_distances(self.support, x)
        return self.outcome_stds[experiment] * np.maximum(EXTRAPOLATION_STD * distances, is_blank)

    def _sample_biases(self, x: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Return joint draws of the true effect minus the estimate, of shape (draw_count, row_count)."""
        assert self.bias_model is not None
        return self.bias_model.sample_effects(_to_table(x), experiment) * self.bias_units[experiment]

    def _fit_pending_bias_model(self) -> None:
        if self._pending is None:
            return
        from catebench.estimators.bayesian.bcf import BayesianCausalForest

        estimator, data, seed = self._pending
        if len(data) > MAX_BIAS_MODEL_ROWS:
            ranks = draw_split_ranks(data, seed, streams.TEST_SAMPLE)
            data = data[include_both_arms(data, ranks, ranks < MAX_BIAS_MODEL_ROWS / len(data))]
        remainder = center_within_groups(data.y - data.w * estimator.effect(data.x, data.experiment), data.experiment)
        units = _compute_experiment_stds(data, remainder)
        bias_model = BayesianCausalForest(**_BIAS_MODEL_SETTINGS, hierarchical=data.experiment_count > 1, seed=seed)
        self._bias_model = bias_model.fit(replace(data, x=_to_table(data.x), y=remainder / units[data.experiment]))
        self._bias_units = units
        self._pending = None


def _compute_experiment_stds(data: ExperimentData, values: np.ndarray) -> np.ndarray:
    """Compute the standard deviation of `values` per experiment. One without variation gets that of all rows."""
    squares = center_within_groups(values, data.experiment) ** 2
    row_counts = np.bincount(data.experiment)
    stds = np.sqrt(np.bincount(data.experiment, squares) / row_counts)
    stds = np.where(stds > 1e-14 * stds.max(), stds, np.sqrt(squares.mean()) or 1.0)
    # A few rows that are divided by their own standard deviation are far from normal, so they share the median.
    shared_stds = np.clip(np.median(stds), stds / _MAX_STD_RATIO, stds * _MAX_STD_RATIO)
    return np.where(row_counts < _MIN_STD_ROWS, shared_stds, stds)


def _to_table(x: np.ndarray) -> np.ndarray:
    """Return a table unchanged, and reduce images to the means of a grid of blocks."""
    if x.ndim == 2:
        return x
    for axis in (2, 3):
        blocks = np.array_split(x, min(IMAGE_GRID_SIZE, x.shape[axis]), axis)
        x = np.stack([block.mean(axis=axis) for block in blocks], axis)
    return x.reshape(len(x), -1)


def _list_blocks(row_count: int) -> list[slice]:
    return [slice(start, start + _BLOCK_ROW_COUNT) for start in range(0, row_count, _BLOCK_ROW_COUNT)]


def _get_normal_quantile(alpha: float) -> float:
    from scipy.special import ndtri

    return float(ndtri(1 - alpha / 2))
