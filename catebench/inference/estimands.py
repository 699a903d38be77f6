"""Average effects on other populations than all rows, from the AIPW scores of whole experiments."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq

from catebench.core.data import ExperimentData
from catebench.inference.aipw import AIPWScores
from catebench.inference.average import estimate_average_effect
from catebench.inference.estimate import Estimate

_MAX_BRACKET_DOUBLINGS = 40
_MIN_COMPARABLE_ROWS = 10  # of each arm
_MAX_COMPARABLE_PROPENSITY = 0.95  # a treated row above it has almost no controls
_MAX_INCOMPARABLE_FRACTION = 0.1  # of the treated rows


def is_estimand_identified(data: ExperimentData, aipw: AIPWScores, estimand: str) -> bool:
    """Return whether enough rows are comparable for ``"att"`` or ``"overlap"``, even if overlap fails elsewhere."""
    has_counterpart = np.zeros(len(data), bool)
    for rows in data.experiment_rows:
        propensity = aipw.propensity[rows]
        is_treated = data.w[rows] == 1
        has_counterpart[rows] = np.where(
            is_treated, propensity <= propensity[~is_treated].max(), propensity >= propensity[is_treated].min()
        )
    if np.bincount(data.w, has_counterpart).min() < _MIN_COMPARABLE_ROWS:
        return False
    is_incomparable = aipw.propensity[data.w == 1] > _MAX_COMPARABLE_PROPENSITY
    return estimand == "overlap" or bool(is_incomparable.mean() <= _MAX_INCOMPARABLE_FRACTION)


def estimate_effect_on_treated(data: ExperimentData, aipw: AIPWScores) -> Estimate:
    """Estimate the average effect on the treated. It needs comparable controls for the treated rows only."""
    odds = aipw.propensity / (1 - aipw.propensity)
    return _estimate_weighted_difference(data, aipw.control_mean, np.where(data.w, 1, odds))


def estimate_overlap_effect(data: ExperimentData, aipw: AIPWScores) -> Estimate:
    """Estimate the average effect with weights ``e (1 - e)``, which needs no overlap (Li et al. 2018)."""
    propensity = aipw.propensity
    outcome_mean = aipw.control_mean + propensity * (aipw.treated_mean - aipw.control_mean)
    weighted_residuals = _get_sampling_weight(data) * (data.w - propensity)
    effect = float(weighted_residuals @ (data.y - outcome_mean) / (weighted_residuals @ (data.w - propensity)))
    difference = _estimate_weighted_difference(data, outcome_mean - effect * propensity, np.abs(data.w - propensity))
    return replace(difference, value=effect)


@dataclass(frozen=True, eq=False)
class ComplierEffect:
    """The effect on the rows that take the treatment only if they are assigned to it: a ratio of two effects.

    Parameters
    ----------
    data : ExperimentData
        Whole experiments, whose `w` is the assignment.
    aipw : AIPWScores
        The scores of the outcome.
    received : ndarray of shape (row_count,)
        1 for the rows that took the treatment.
    received_means : ndarray of shape (row_count, 2)
        Out-of-fold predictions of `received` under each assignment.
    outcome_scale : float
        The factor from the units of ``data.y`` to those of the results.
    """

    data: ExperimentData
    aipw: AIPWScores
    received: np.ndarray
    received_means: np.ndarray
    outcome_scale: float = 1.0

    @property
    def compliance(self) -> Estimate:
        """The effect of the assignment on taking the treatment."""
        return self._estimate_combination(0.0, 1.0)

    @property
    def value(self) -> float:
        """The point estimate. NaN if the assignment has no effect on taking the treatment."""
        compliance = self.compliance.value
        return self.outcome_scale * self._estimate_combination(1.0, 0.0).value / compliance if compliance else math.nan

    def get_interval(self, alpha: float = 0.05) -> tuple[float, float]:
        """Invert Anderson and Rubin's test, which stays valid under weak compliance.

        The interval is unbounded if the data do not show that anybody complies.
        """
        compliance = self.compliance
        if not compliance.value or (compliance.standard_error > 0 and compliance.p_value >= alpha):
            return -math.inf, math.inf
        center = self.value / self.outcome_scale
        step = self._estimate_combination(1.0, -center).standard_error / abs(compliance.value)

        def compute_margin(effect: float) -> float:
            return self._estimate_combination(1.0, -effect).p_value - alpha

        def find_end(direction: int) -> float:
            for doubling in range(_MAX_BRACKET_DOUBLINGS if math.isfinite(step) else 0):
                bound = center + direction * step * 2**doubling
                if compute_margin(bound) < 0:
                    return brentq(compute_margin, center, bound, xtol=1e-6 * step)
            return direction * math.inf if step else center

        return self.outcome_scale * find_end(-1), self.outcome_scale * find_end(1)

    def _estimate_combination(self, outcome_factor: float, received_factor: float) -> Estimate:
        """Estimate the effect on ``outcome_factor * y + received_factor * received``."""
        data = replace(self.data, y=outcome_factor * self.data.y + received_factor * self.received)
        outcome_means = np.column_stack([self.aipw.control_mean, self.aipw.treated_mean])
        means = outcome_factor * outcome_means + received_factor * self.received_means
        return estimate_average_effect(data, _make_centered_scores(data, self.aipw, means))


def _get_sampling_weight(data: ExperimentData) -> np.ndarray:
    return np.ones(len(data)) if data.weight is None else data.weight


def _estimate_weighted_difference(data: ExperimentData, baseline: np.ndarray, weights: np.ndarray) -> Estimate:
    """Estimate the difference between the arms of the mean of ``y - baseline`` under `weights`.

    Each experiment counts by the total weight of its treated rows.
    """
    sampling_weight = _get_sampling_weight(data)
    experiment_totals = np.bincount(data.experiment, sampling_weight)[data.experiment]
    arm_totals = np.bincount(2 * data.experiment + data.w, sampling_weight * weights).reshape(-1, 2)
    weights = weights * experiment_totals / arm_totals[data.experiment, data.w]
    unused = np.full(len(data), np.nan)
    design = AIPWScores(unused, unused, unused, unused, weights, np.zeros(len(data), int))
    scores = _make_centered_scores(data, design, np.column_stack([baseline, baseline]))
    return estimate_average_effect(data, scores, arm_totals[data.experiment, 1] / experiment_totals)


def _make_centered_scores(data: ExperimentData, design: AIPWScores, means: np.ndarray) -> AIPWScores:
    """Combine the weights and strata of `design` with `means`, shifted to center the residuals of each cell."""
    rows = np.arange(len(data))
    stratum = data.experiment.astype(np.int64) * (design.stratum.max() + 1) + design.stratum
    cell = 2 * stratum + data.w
    cell_count = 2 * (stratum.max() + 1)
    weights = _get_sampling_weight(data) * design.weights
    totals = np.bincount(cell, weights, cell_count)
    shifts = np.bincount(cell, weights * (data.y - means[rows, data.w]), cell_count) / np.where(totals, totals, 1)
    means = means + shifts.reshape(-1, 2)[stratum]
    scores = means[:, 1] - means[:, 0] + (2 * data.w - 1) * design.weights * (data.y - means[rows, data.w])
    return design._replace(scores=scores, control_mean=means[:, 0], treated_mean=means[:, 1])
