"""Sensitivity of an average effect to an omitted confounder (Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis 2022).

A confounder's strength is two fractions: of the outcome's residual variance, and of the variance of the inverse
propensity weights, that it would explain. Bounds assume that its two influences are perfectly aligned.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import brentq

from catebench.core.data import ExperimentData
from catebench.inference.aipw import AIPWScores
from catebench.inference.estimate import Estimate, estimate_mean


class ConfoundingStrength(NamedTuple):
    """The fractions, in [0, 1), of the two variances that a confounder explains."""

    outcome: float
    treatment: float

    @property
    def bias_factor(self) -> float:
        """The bound on the bias, in units of `BiasModel.bias_scale`."""
        return math.sqrt(self.outcome * self.treatment / (1 - self.treatment))


class EffectBounds(NamedTuple):
    """The range of effects that a confounder allows, and that range with one-sided confidence limits."""

    lower: float
    upper: float
    interval_lower: float
    interval_upper: float


@dataclass(frozen=True, eq=False)
class BiasModel:
    """The omitted-variable bias of one experiment's average effect. `from_scores` builds one.

    Parameters
    ----------
    effect : Estimate
        The average effect if no confounder is omitted.
    data : ExperimentData
        The experiment.
    scores, squared_residuals, weight_moments : ndarray of shape (row_count,)
        The terms whose means are the effect, the outcome's residual variance, and the weights' second moment.
    """

    effect: Estimate
    data: ExperimentData
    scores: np.ndarray
    squared_residuals: np.ndarray
    weight_moments: np.ndarray

    @classmethod
    def from_scores(cls, effect: Estimate, data: ExperimentData, aipw: AIPWScores) -> Self:
        """Compute the terms of the bias from the scores `aipw` of `data`."""
        residuals = data.y - np.where(data.w, aipw.treated_mean, aipw.control_mean)
        squared_weights = np.where(data.w, aipw.propensity, 1 - aipw.propensity) ** -2
        debiased_moments = 2 / (aipw.propensity * (1 - aipw.propensity)) - squared_weights
        is_positive = np.average(debiased_moments, weights=data.weight) > 0
        return cls(effect, data, aipw.scores, residuals**2, debiased_moments if is_positive else squared_weights)

    @property
    def residual_variance(self) -> float:
        """The variance of the outcome given the covariates and the treatment."""
        return float(np.average(self.squared_residuals, weights=self.data.weight))

    @property
    def weight_moment(self) -> float:
        """The second moment of the inverse propensity weights."""
        return float(np.average(self.weight_moments, weights=self.data.weight))

    @property
    def bias_scale(self) -> float:
        """The bias that a bias factor of 1 allows."""
        return math.sqrt(self.residual_variance * self.weight_moment)

    def compute_bounds(self, strength: ConfoundingStrength, alpha: float = 0.05) -> EffectBounds:
        """Bound the effect under a confounder of the given `strength`. Each limit has error probability `alpha`."""
        bias = strength.bias_factor * self.bias_scale
        bias_terms = self.squared_residuals * self.weight_moment + self.weight_moments * self.residual_variance
        bias_terms *= strength.bias_factor / (2 * self.bias_scale or 1)
        plain_error, *bound_errors = (
            estimate_mean(self.scores + sign * bias_terms, self.data.cluster, self.data.weight).standard_error
            for sign in (0, -1, 1)
        )
        # The effect's own small-sample interval, widened by the uncertainty of the bias.
        limits = [
            self.effect.inflate_standard_error(error / plain_error if plain_error else 1).get_interval(2 * alpha)[side]
            for side, error in enumerate(bound_errors)
        ]
        return EffectBounds(self.effect.value - bias, self.effect.value + bias, limits[0] - bias, limits[1] + bias)

    def compute_robustness_value(self, alpha: float | None = None) -> float:
        """Return the equal strength at which a bound, or given `alpha` its confidence limit, reaches zero."""

        def compute_margin(strength: float) -> float:
            bounds = self.compute_bounds(ConfoundingStrength(strength, strength), alpha or 0.05)
            lower, upper = bounds[:2] if alpha is None else bounds[2:]
            return lower if self.effect.value > 0 else -upper

        largest_strength = 1 - 1e-12
        if not compute_margin(0) > 0:
            return 0.0
        return 1.0 if compute_margin(largest_strength) > 0 else float(brentq(compute_margin, 0, largest_strength))

    def compute_benchmark_strength(self, reduced: "BiasModel") -> ConfoundingStrength:
        """Return the strength of a confounder like the covariates that the model `reduced` omits."""
        outcome = reduced.residual_variance / self.residual_variance - 1 if self.residual_variance else 0.0
        treatment = 1 - reduced.weight_moment / self.weight_moment
        return ConfoundingStrength(float(np.clip(outcome, 0, 1)), float(np.clip(treatment, 0, 1 - 1e-12)))
