"""Metrics of predicted effects without ground truth, from the doubly robust scores of held-out rows.

Rows are ranked and centered within blocks (an experiment's fold), whose predictions come from one fit. Rows with equal
predictions divide their ranks evenly, so neither ties nor the row order changes a metric.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from catebench.inference.estimate import Estimate, estimate_from_influence, estimate_mean

# Each fold's predictions are fitted to the other folds' outcomes. Without any signal, that doubles the variance of a
# mean of prediction times score (a degenerate U-statistic), which the usual standard error misses.
CROSS_FITTING_INFLATION = math.sqrt(2)
# A group's indicator depends on those outcomes less than a prediction does: pure noise adds this fraction of variance.
_GROUP_EXCESS_VARIANCE = 0.5
_CONSTANT_RELATIVE_TOLERANCE = 1e-6
_CUT_POINT_BANDWIDTH = 0.1  # the fraction of rows, on each side of a cut point, that estimates the effect at it


class QuantileGroup(NamedTuple):
    """The mean predicted effect and the observed average effect of one quantile group of the predictions."""

    predicted: float
    observed: Estimate


class PolicyGains(NamedTuple):
    """A policy's net gain per row over treating all rows, and over treating none."""

    over_all: Estimate
    over_none: Estimate


@dataclass(frozen=True, eq=False)
class OutOfFoldEvaluation:
    """Out-of-fold predictions, with the scores that evaluate them.

    Parameters
    ----------
    effect : ndarray of shape (row_count,)
        Each row's effect, predicted by a fit that did not train on it.
    score : ndarray of shape (row_count,)
        Doubly robust scores.
    block : int ndarray of shape (row_count,)
        Non-negative labels of the rows that one fit predicted for one experiment.
    cluster : int ndarray of shape (row_count,) or None
        Non-negative cluster labels.
    weight : ndarray of shape (row_count,), optional
        Positive sampling weights, which apply to every mean and fraction.
    """

    effect: np.ndarray
    score: np.ndarray
    block: np.ndarray
    cluster: np.ndarray | None
    weight: np.ndarray | None = None

    @cached_property
    def is_constant(self) -> bool:
        """Whether the predictions are constant within each block."""
        max_deviation = np.abs(self._center_within_blocks(self.effect)).max()
        return bool(max_deviation <= _CONSTANT_RELATIVE_TOLERANCE * np.abs(self.effect).max())

    def compute_mean(self, values: np.ndarray) -> float:
        """Average `values`, of shape (row_count,), with the sampling weights."""
        return float(values @ self._row_fractions)

    def negate_outcome(self) -> Self:
        """Return the evaluation of the same predictions for the negated outcome."""
        return replace(self, effect=-self.effect, score=-self.score)

    def estimate_loss_reduction(self, baseline_effect: np.ndarray) -> Estimate:
        """Estimate the doubly robust loss of `baseline_effect` minus that of `effect`: their difference in true MSE."""
        return self._estimate_cross_fitted_mean((self.score - baseline_effect) ** 2 - (self.score - self.effect) ** 2)

    def estimate_calibration_slope(self) -> Estimate:
        """Estimate the slope of true on predicted effects: 0 if predicted differences are noise, 1 if calibrated."""
        if self.is_constant:
            return Estimate(0.0, 0.0, 1.0)
        centered_effect = self._center_within_blocks(self.effect)
        covariance = self._estimate_cross_fitted_mean(centered_effect * self._centered_score)
        return covariance.rescale(1 / self.compute_mean(centered_effect**2))

    def estimate_quantile_groups(self, group_count: int) -> list[QuantileGroup]:
        """Estimate the average effect in `group_count` equal groups, in increasing order of the predictions."""
        groups = []
        for index in reversed(range(group_count)):
            start = index / group_count
            stop = (index + 1) / group_count
            predicted = float(np.average(self.effect, weights=self._get_group_weights(start, stop)))
            groups.append(QuantileGroup(predicted, self._estimate_group_effect(start, stop)))
        return groups

    def estimate_top_effect(self, fraction: float) -> Estimate:
        """Estimate the average effect on the `fraction` of rows with the largest predictions."""
        return self._estimate_group_effect(0, fraction)

    def estimate_lift(self, fraction: float) -> Estimate:
        """Estimate the gain of treating the top `fraction` over treating as many at random, averaged over all rows."""
        return self._estimate_cross_fitted_mean(self._compute_lift_terms(fraction))

    def estimate_qini_area(self) -> Estimate:
        """Estimate the area between the Qini curve and random targeting, which is the mean lift over all fractions."""
        lower_rank, upper_rank = self._rank_bounds
        return self._estimate_cross_fitted_mean((1 - (lower_rank + upper_rank)) / 2 * self._centered_score)

    def estimate_policy_gains(self, cost: float) -> PolicyGains:
        """Estimate the gains of treating the rows whose predicted effect exceeds `cost`."""
        is_treated = self.effect > cost
        net_score = self.score - cost
        return PolicyGains(
            over_all=self._estimate_cross_fitted_mean(np.where(is_treated, 0.0, -net_score)),
            over_none=self._estimate_cross_fitted_mean(np.where(is_treated, net_score, 0.0)),
        )

    @cached_property
    def _row_fractions(self) -> np.ndarray:
        """The sampling weights, normalized to sum to 1."""
        weight = np.ones(len(self.score)) if self.weight is None else self.weight
        return weight / weight.sum()

    def _sum_within_blocks(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.block, values)[self.block]

    def _center_within_blocks(self, values: np.ndarray) -> np.ndarray:
        fractions = self._row_fractions
        return values - self._sum_within_blocks(values * fractions) / self._sum_within_blocks(fractions)

    @cached_property
    def _centered_score(self) -> np.ndarray:
        return self._center_within_blocks(self.score)

    @cached_property
    def _rank_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The fractions of each row's block with a larger prediction, and with a larger or equal one."""
        order = np.lexsort((-self.effect, self.block))
        starts_block = np.append(True, np.diff(self.block[order]) != 0)
        starts_tie = starts_block | np.append(True, np.diff(self.effect[order]) != 0)
        tie_indices = np.cumsum(starts_tie) - 1
        block_fractions = self._row_fractions / self._sum_within_blocks(self._row_fractions)
        tie_fractions = np.bincount(tie_indices, block_fractions[order])
        # The fractions of each earlier block sum to 1.
        upper_rank = np.cumsum(tie_fractions) - (np.cumsum(starts_block[starts_tie]) - 1)
        row_ties = np.empty_like(tie_indices)
        row_ties[order] = tie_indices
        return (upper_rank - tie_fractions)[row_ties], upper_rank[row_ties]

    def _get_top_weights(self, fraction: float) -> np.ndarray:
        """Return each row's probability of being in the top `fraction`, with ties broken at random."""
        lower_rank, upper_rank = self._rank_bounds
        return ((fraction - lower_rank) / (upper_rank - lower_rank)).clip(0, 1)

    def _get_group_weights(self, start: float, stop: float) -> np.ndarray:
        """Return each row's weight in the group between the top fractions `start` and `stop`."""
        return (self._get_top_weights(stop) - self._get_top_weights(start)) * self._row_fractions

    def _compute_lift_terms(self, fraction: float) -> np.ndarray:
        """Return the terms whose mean is the lift at `fraction`, and whose variance includes the cut point's error.

        The cut point is a sample quantile. Its error moves rows into or out of the top group, and those rows have the
        effect at the cut point. Subtracting that effect from the scores accounts for it and leaves the mean unchanged.
        """
        neighbor_weights = self._get_group_weights(fraction - _CUT_POINT_BANDWIDTH, fraction + _CUT_POINT_BANDWIDTH)
        cut_point_score = np.average(self._centered_score, weights=neighbor_weights)
        return (self._get_top_weights(fraction) - fraction) * (self._centered_score - cut_point_score)

    @cached_property
    def _ranking_inflation(self) -> float:
        """The factor on the error of a group's lift, which is 1 for calibrated predictions and more for noisy ones."""
        # The slope estimates the fraction of the predictions' variance that is signal. Its lower bound is used, because
        # the point estimate is too high in exactly the samples whose lift is too high.
        signal_fraction = float(np.clip(self.estimate_calibration_slope().get_interval()[0], 0, 1))
        return math.sqrt(1 + (1 - signal_fraction) * _GROUP_EXCESS_VARIANCE)

    def _estimate_group_effect(self, start: float, stop: float) -> Estimate:
        """Estimate the average effect between two top fractions, as the mean score plus the difference of two lifts."""
        lift_terms = (self._compute_lift_terms(stop) - self._compute_lift_terms(start)) / (stop - start)
        mean_score = self.compute_mean(self.score)
        mean_lift = self.compute_mean(lift_terms)
        influence = self.score - mean_score + self._ranking_inflation * (lift_terms - mean_lift)
        return estimate_from_influence(mean_score + mean_lift, influence * self._row_fractions, self.cluster)

    def _estimate_cross_fitted_mean(self, terms: np.ndarray) -> Estimate:
        return estimate_mean(terms, self.cluster, self.weight).inflate_standard_error(CROSS_FITTING_INFLATION)
