"""Which rows to treat. A benefit is an effect with its sign chosen so that larger is better."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from catebench.analysis.effect import EffectFinding
from catebench.analysis.importance import CovariateGroup, CovariateImportance
from catebench.analysis.out_of_fold import EvaluationSample
from catebench.analysis.scope import Abstention
from catebench.analysis.significance import EFFECT_ALPHA, HypothesisTest
from catebench.inference.estimate import Estimate
from catebench.inference.uplift import OutOfFoldEvaluation, PolicyGains

_TOP_FRACTIONS = (0.1, 0.2, 0.3, 0.5, 1.0)
_EXAMPLE_BUDGET = 0.2  # one of _TOP_FRACTIONS
_MAX_PRIORITY_GROUPS = 2
_MIN_PRIORITY_IMPORTANCE = 0.15
_QINI_POINT_COUNT = 21


@dataclass(frozen=True)
class Objective:
    """What a treatment should achieve.

    Attributes
    ----------
    goal : {"increase", "decrease"}
        The desired change of the outcome.
    cost : float
        The cost of treating one row, in the outcome's units.
    """

    goal: str
    cost: float

    @property
    def direction(self) -> int:
        """The factor, 1 or -1, that converts an effect to a benefit."""
        return 1 if self.goal == "increase" else -1

    @property
    def effect_threshold(self) -> float:
        """The effect at which the benefit equals the cost."""
        return self.direction * self.cost or 0  # never -0.0

    def convert_to_benefit(self, evaluation: OutOfFoldEvaluation) -> OutOfFoldEvaluation:
        """Return `evaluation` with benefits in place of effects."""
        return evaluation if self.direction > 0 else evaluation.negate_outcome()


class TargetingVerdict(Enum):
    """The recommended policy."""

    TREAT_BY_THRESHOLD = auto()  # the rows whose predicted benefit exceeds the cost
    TREAT_ALL = auto()
    TREAT_NONE = auto()
    DEPENDS_ON_EXPERIMENT = auto()  # the policy for all rows is clearly wrong in some experiment
    INCONCLUSIVE = auto()
    ABSTAINED = auto()


@dataclass(frozen=True)
class BudgetRecommendation:
    """The rows to treat first under a budget.

    Attributes
    ----------
    fraction : float
        The budget, as a fraction of the rows.
    benefit : Estimate
        The average benefit to that fraction with the largest predicted benefits.
    priority_groups : list of CovariateGroup
        The group with the largest fitted benefit, for each of the most important covariates.
    """

    fraction: float
    benefit: Estimate
    priority_groups: list[CovariateGroup]


@dataclass(frozen=True)
class RuleEvaluation:
    """The held-out results of treating rows by their predicted benefits.

    Attributes
    ----------
    treated_fraction : float
        The fraction of rows that the threshold policy treats.
    gains : PolicyGains
        Of the threshold policy.
    top_benefits : dict of float to Estimate
        The average benefit to each fraction of the rows with the largest predicted benefits.
    qini_area : Estimate
        The area between the Qini curve and random targeting.
    """

    treated_fraction: float
    gains: PolicyGains
    top_benefits: dict[float, Estimate]
    qini_area: Estimate


@dataclass(frozen=True)
class TargetingFinding:
    """The recommended policy and its evidence.

    Attributes
    ----------
    verdict : TargetingVerdict
    average_benefit : Estimate
        Before the cost.
    rules : RuleEvaluation or None
        None if there is an `abstention`.
    budget : BudgetRecommendation or None
        None if no variation with the covariates was found, or if no row should be treated.
    abstention : Abstention or None
        Why no rule could be evaluated. The average effect alone may still decide between all rows and none.
    """

    verdict: TargetingVerdict
    average_benefit: Estimate
    rules: RuleEvaluation | None
    budget: BudgetRecommendation | None
    abstention: Abstention | None


@dataclass(frozen=True, eq=False)
class QiniCurve:
    """The benefit per row of the table, against the fraction of rows treated.

    Attributes
    ----------
    fractions : ndarray of shape (point_count,)
        From 0 to 1.
    random_benefits : ndarray of shape (point_count,)
        The benefit of treating each fraction at random.
    lifts : list of Estimate
        The additional benefit of treating the rows with the largest predicted benefits instead.
    """

    fractions: np.ndarray
    random_benefits: np.ndarray
    lifts: list[Estimate]


def assess_targeting(
    effect: EffectFinding,
    sample: EvaluationSample | Abstention,
    objective: Objective,
    has_variation: bool,
    importances: Sequence[CovariateImportance] = (),
    experiment_findings: Sequence[TargetingFinding] = (),
) -> TargetingFinding:
    """Select a policy.

    Parameters
    ----------
    effect : EffectFinding
        The average effect.
    sample : EvaluationSample or Abstention
        The held-out rows, or the reason why there are none.
    objective : Objective
        The goal and the cost.
    has_variation : bool
        Whether the effect varies significantly with the covariates in `sample`.
    importances : sequence of CovariateImportance
        In decreasing order. They supply the priority groups.
    experiment_findings : sequence of TargetingFinding
        Those of the single experiments, if there are several.

    Returns
    -------
    TargetingFinding
    """
    average_benefit = effect.average.estimate.rescale(objective.direction)
    if effect.abstention is not None:
        return TargetingFinding(TargetingVerdict.ABSTAINED, average_benefit, None, None, effect.abstention)
    rules = None
    abstention = None
    if isinstance(sample, EvaluationSample):
        rules = _evaluate_rules(objective.convert_to_benefit(sample.evaluation), objective.cost)
    else:
        abstention = sample

    net_benefit = replace(average_benefit, value=average_benefit.value - objective.cost)
    verdict = _select_policy(net_benefit, rules, has_variation, effect.average.comparison_count)
    if _is_contradicted(verdict, {finding.verdict for finding in experiment_findings}):
        verdict = TargetingVerdict.DEPENDS_ON_EXPERIMENT

    budget = None
    if rules is not None and has_variation and verdict is not TargetingVerdict.TREAT_NONE:
        priority_groups = [
            covariate.highest_group if objective.direction > 0 else covariate.lowest_group
            for covariate in importances[:_MAX_PRIORITY_GROUPS]
            if covariate.importance > _MIN_PRIORITY_IMPORTANCE
        ]
        budget = BudgetRecommendation(_EXAMPLE_BUDGET, rules.top_benefits[_EXAMPLE_BUDGET], priority_groups)
    return TargetingFinding(verdict, average_benefit, rules, budget, abstention)


def compute_qini_curve(sample: EvaluationSample, objective: Objective) -> QiniCurve:
    """Compute the Qini curve of the held-out predictions in `sample`."""
    benefit = objective.convert_to_benefit(sample.evaluation)
    fractions = np.linspace(0, 1, _QINI_POINT_COUNT)
    lifts = [benefit.estimate_lift(fraction) for fraction in fractions]
    return QiniCurve(fractions, fractions * benefit.compute_mean(benefit.score), lifts)


def _evaluate_rules(benefit: OutOfFoldEvaluation, cost: float) -> RuleEvaluation:
    return RuleEvaluation(
        treated_fraction=benefit.compute_mean(benefit.effect > cost),
        gains=benefit.estimate_policy_gains(cost),
        top_benefits={fraction: benefit.estimate_top_effect(fraction) for fraction in _TOP_FRACTIONS},
        qini_area=benefit.estimate_qini_area(),
    )


def _select_policy(
    net_benefit: Estimate, rules: RuleEvaluation | None, has_variation: bool, comparison_count: int
) -> TargetingVerdict:
    net_sign = HypothesisTest(net_benefit, comparison_count, EFFECT_ALPHA).sign
    if rules is not None:
        gains = rules.gains
        beats_all = HypothesisTest(gains.over_all, comparison_count).sign > 0
        # Some policy must be chosen, so once the effect is known to vary, a gain of one standard error suffices.
        if has_variation and (net_sign <= 0 or gains.over_all.value > gains.over_all.standard_error):
            beats_all = True
        beats_none = net_sign > 0 or HypothesisTest(gains.over_none, comparison_count).sign > 0
        if beats_all and beats_none:
            return TargetingVerdict.TREAT_BY_THRESHOLD
    if net_sign > 0:
        return TargetingVerdict.TREAT_ALL
    if net_sign < 0:
        return TargetingVerdict.TREAT_NONE
    return TargetingVerdict.INCONCLUSIVE


def _is_contradicted(verdict: TargetingVerdict, experiment_verdicts: set[TargetingVerdict]) -> bool:
    """Whether single experiments show that no one policy of all rows or none is right, though `verdict` has no rule."""
    if verdict is TargetingVerdict.TREAT_BY_THRESHOLD:
        return False
    return {TargetingVerdict.TREAT_ALL, TargetingVerdict.TREAT_NONE} <= {verdict, *experiment_verdicts}
