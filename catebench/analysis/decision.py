"""The one decision that the findings on all treatments support."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from catebench.analysis.significance import HypothesisTest
from catebench.api.policy import Policy
from catebench.api.policy_fitting import PolicyProblem
from catebench.api.routing import ContrastRouter
from catebench.core.errors import CatebenchError
from catebench.inference.estimate import Estimate


class DecisionVerdict(Enum):
    """The recommended action."""

    FOLLOW_RULE = auto()
    TREAT_ALL = auto()
    FILL_BUDGET = auto()  # a treatment pays, the budget does not cover all rows, and no rule selects them
    TREAT_NONE = auto()
    DEPENDS_ON_EXPERIMENT = auto()
    INCONCLUSIVE = auto()
    ABSTAINED = auto()


class Option(NamedTuple):
    """Giving one treatment to every row.

    Attributes
    ----------
    arm : str
        The treatment's label.
    net_benefit : HypothesisTest
        Per row and after the cost, against treating no one.
    is_affordable : bool
        Whether the budget covers it.
    depends_on_experiment : bool
        Whether it clearly pays in some experiments and clearly does not in others.
    """

    arm: str
    net_benefit: HypothesisTest
    is_affordable: bool
    depends_on_experiment: bool


class DecisionSettings(NamedTuple):
    """The arguments of `CATE.fit_policy`, with a `fold_count` of 0 if too few rows can be held out."""

    cost: Any
    budget: float | None
    max_depth: int | None
    goal: str
    experiment: str | None
    fold_count: int


@dataclass(frozen=True, eq=False)
class Decision:
    """What to do, and the alternatives.

    Attributes
    ----------
    verdict : DecisionVerdict
    options : list of Option
        One per treatment whose average effect has an interval, best first.
    option : Option or None
        The option that `verdict` is about, if it is about one.
    budget : float or None
        The limit on the total cost.
    learned_policy : Policy or None
        The best policy according to the model, whether or not the evidence supports it.
    policy : Policy or None
        The policy that implements `verdict`. If the verdict recommends nothing, `learned_policy`.
    policy_error : str or None
        Why a policy is missing.
    """

    verdict: DecisionVerdict
    options: list[Option]
    option: Option | None = None
    budget: float | None = None
    learned_policy: Policy | None = None
    policy: Policy | None = None
    policy_error: str | None = None


def make_decision(
    router: ContrastRouter, settings: DecisionSettings, options: Sequence[Option], has_variation: bool
) -> Decision:
    """Choose the simplest policy that no other clearly beats.

    Parameters
    ----------
    router : ContrastRouter
        The fitted model.
    settings : DecisionSettings
        The problem, already validated.
    options : sequence of Option
        The treatments whose average effect has an interval.
    has_variation : bool
        Whether the effect of any treatment was found to vary, or its cost varies.

    Returns
    -------
    Decision
    """
    options = sorted(options, key=lambda option: -option.net_benefit.estimate.value)
    decision = Decision(DecisionVerdict.ABSTAINED, options, budget=settings.budget)
    if not options:
        return decision
    problem = None
    try:
        problem = PolicyProblem(router, settings.cost, settings.budget, settings.goal, settings.experiment)
    except CatebenchError as error:
        decision = replace(decision, policy_error=str(error))
    learned = None
    if problem is not None and settings.fold_count:
        learned = problem.fit(settings.max_depth, settings.fold_count)
    verdict, option = _select_verdict(options, learned, has_variation)

    policy = learned
    if problem is not None and verdict is DecisionVerdict.TREAT_NONE:
        policy = problem.make_constant_policy(0)
    elif problem is not None and option is not None and verdict is DecisionVerdict.TREAT_ALL:
        policy = problem.make_constant_policy(1 + problem.arms.index(option.arm))
    elif problem is not None and learned is not None and verdict is DecisionVerdict.FILL_BUDGET:
        policy = problem.fit(None, settings.fold_count)
    return replace(decision, verdict=verdict, option=option, learned_policy=learned, policy=policy)


def is_affordable(costs: np.ndarray, budget: float | None) -> bool:
    """Return whether the total of `costs` is within `budget`."""
    return bool(costs.sum() <= (math.inf if budget is None else budget))


def _select_verdict(
    options: list[Option], policy: Policy | None, has_variation: bool
) -> tuple[DecisionVerdict, Option | None]:
    paying = [option for option in options if option.net_benefit.sign > 0]
    affordable = [option for option in options if option.is_affordable and option.net_benefit.estimate.value > 0]
    baseline = affordable[0] if affordable else None
    is_budget_binding = bool(paying) and not paying[0].is_affordable
    if policy is not None and _is_selective(policy) and (has_variation or is_budget_binding):
        evaluation = policy.evaluation
        gain = evaluation.value if baseline is None else evaluation.gains_over_arms[policy.arms.index(baseline.arm)]
        # Some policy must be chosen, so a gain of one standard error over the simple alternative suffices.
        if _exceeds_standard_error(gain) and (paying or HypothesisTest(evaluation.value, 1).sign > 0):
            return DecisionVerdict.FOLLOW_RULE, None
    if options[0].depends_on_experiment:
        return DecisionVerdict.DEPENDS_ON_EXPERIMENT, options[0]
    if affordable_paying := [option for option in paying if option.is_affordable]:
        return DecisionVerdict.TREAT_ALL, affordable_paying[0]
    if paying:
        return DecisionVerdict.FILL_BUDGET, paying[0]
    if all(option.net_benefit.sign < 0 for option in options):
        return DecisionVerdict.TREAT_NONE, None
    return DecisionVerdict.INCONCLUSIVE, None


def _is_selective(policy: Policy) -> bool:
    if policy.tree is not None:
        return policy.tree.left is not None
    treated_fraction = policy.evaluation.treated_fraction
    return treated_fraction > 0 and (treated_fraction < 1 or len(policy.arms) > 1)


def _exceeds_standard_error(gain: Estimate) -> bool:
    return gain.value > gain.standard_error
