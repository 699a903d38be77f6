"""Whether the experiments' average effects differ: Cochran's Q, made valid for small arms and skewed outcomes.

Q sums one squared z statistic per experiment, so a slight excess in each becomes a false finding among many. Each z is
therefore the smaller of two. The Wald statistic allows unequal variances in the arms, but is too large when a small arm
happens to vary little. The score statistic takes its variance from all residuals, whichever arm they fell in, and has
unit variance under random assignment for any distribution of the outcome.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc, ndtri

from catebench.analysis.scored_data import ScoredData
from catebench.analysis.significance import VARIATION_ALPHA
from catebench.core.data import center_within_groups
from catebench.inference.estimate import Estimate


@dataclass(frozen=True)
class ExperimentAverage:
    """The arms' sizes and the doubly robust average `effect` of one `experiment`, in the outcome's units.

    If the arms do not overlap, `effect` is NaN and `refusal_reason` says why.
    """

    experiment: str
    treated_count: int
    control_count: int
    effect: Estimate
    refusal_reason: str | None

    @property
    def has_interval(self) -> bool:
        """Whether the sampling error of `effect` could be estimated."""
        return math.isfinite(self.effect.standard_error)


@dataclass(frozen=True)
class BetweenExperimentsTest:
    """The test that all experiments have one average effect.

    Attributes
    ----------
    p_value : float
        Before the Bonferroni correction.
    comparison_count : int
        The Bonferroni factor.
    experiment_count : int
        The number of compared experiments: those with an interval and an outcome that varies.
    lowest, highest : ExperimentAverage
        The experiments that are most clearly below and above the common effect.
    """

    p_value: float
    comparison_count: int
    experiment_count: int
    lowest: ExperimentAverage
    highest: ExperimentAverage

    @property
    def is_significant(self) -> bool:
        """Whether the average effects differ."""
        return self.p_value * self.comparison_count < VARIATION_ALPHA


def compare_experiments(
    scored: ScoredData, averages: Sequence[ExperimentAverage], outcome_scale: float, comparison_count: int
) -> BetweenExperimentsTest | None:
    """Test the equality of the experiments' average effects.

    Parameters
    ----------
    scored : ScoredData
        The rows.
    averages : sequence of ExperimentAverage
        One per experiment of `scored`.
    outcome_scale : float
        Converts `scored` to the outcome's units.
    comparison_count : int
        The Bonferroni factor.

    Returns
    -------
    BetweenExperimentsTest or None
        None if fewer than two experiments can be compared.
    """
    indices = [index for index, average in enumerate(averages) if 0 < average.effect.standard_error < math.inf]
    if len(indices) < 2:
        return None
    scored = scored.select_experiments(indices)
    effects = [averages[index].effect.rescale(1 / outcome_scale) for index in indices]
    values = np.array([effect.value for effect in effects])
    wald_variances = np.square([effect.standard_error for effect in effects])

    initial_effect = np.average(values, weights=np.bincount(scored.data.experiment))
    variances = np.maximum(wald_variances, _compute_null_variances(scored, values - initial_effect))
    common_effect = float(np.average(values, weights=1 / variances))

    deviations = values - common_effect
    wald_p_values = np.array([replace(effect, value=effect.value - common_effect).p_value for effect in effects])
    null_errors = np.sqrt(_compute_null_variances(scored, deviations))
    score_z = np.divide(np.abs(deviations), null_errors, out=np.zeros(len(indices)), where=null_errors > 0)
    z = np.sign(deviations) * np.minimum(score_z, -ndtri(wald_p_values / 2))
    return BetweenExperimentsTest(
        p_value=float(chdtrc(len(indices) - 1, z @ z)),
        comparison_count=comparison_count,
        experiment_count=len(indices),
        lowest=averages[indices[z.argmin()]],
        highest=averages[indices[z.argmax()]],
    )


def _compute_null_variances(scored: ScoredData, deviations: np.ndarray) -> np.ndarray:
    """Compute each experiment's variance over reassignments of its units, if its estimate errs by `deviations`."""
    data = scored.data
    aipw = scored.aipw
    experiment = data.experiment
    weight = np.ones(len(data)) if data.weight is None else data.weight
    row_fractions = weight / np.bincount(experiment, weight)[experiment]
    residuals = data.y - np.where(data.w, aipw.treated_mean, aipw.control_mean)
    residuals += deviations[experiment] * center_within_groups(data.w.astype(float), experiment)

    # For a constant propensity this is row_count / treated_count + row_count / control_count.
    variance_factor = np.zeros(len(data))
    for arm, probability in enumerate((1 - aipw.propensity, aipw.propensity)):
        arm_total = np.bincount(experiment, row_fractions * (data.w == arm) / probability)
        variance_factor += 1 / (probability * arm_total[experiment])

    terms = row_fractions * residuals * np.sqrt(variance_factor)
    unit_experiment = experiment
    if data.cluster is not None:
        unit_key = data.cluster.astype(np.int64) * data.experiment_count + experiment
        _, first_rows, unit = np.unique(unit_key, return_index=True, return_inverse=True)
        terms = np.bincount(unit, terms)
        unit_experiment = experiment[first_rows]
    unit_counts = np.bincount(unit_experiment)
    return np.bincount(unit_experiment, terms**2) * unit_counts / (unit_counts - 1)
