"""The decision in plain words and one unit, for the console and the top of the report."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from catebench.analysis.decision import Decision, DecisionVerdict, Option
from catebench.analysis.findings import Analysis
from catebench.api.policy import Policy
from catebench.inference.estimate import Estimate
from catebench.reporting.effect_format import EffectFormatter
from catebench.tabular.values import format_values

POPULATION_PHRASES = {
    "att": "the people who were treated",
    "overlap": "the people who could have been in either group",
    "late": "the people who take the treatment only when it is offered",
}


class DecisionText(NamedTuple):
    """A `headline`, the `rules` as pairs of a group and its action, and the supporting `sentences`."""

    headline: str
    rules: list[tuple[str, str]]
    sentences: list[str]


@dataclass(frozen=True)
class GainFormatter:
    """Formats changes of the outcome per person or, for a 0/1 outcome, per 100 people.

    Parameters
    ----------
    formatter : EffectFormatter
        Describes the outcome.
    direction : {1, -1}
        The factor from a gain to a change of the outcome.
    """

    formatter: EffectFormatter
    direction: int

    @property
    def unit(self) -> str:
        """The one unit of the decision."""
        return "per 100 people" if self.formatter.is_rate else "per person"

    def format_change(self, value: float, interval: tuple[float, float]) -> str:
        """Format a change of the outcome with its interval."""
        change = f"{self.formatter.format_value(value)} {self.unit}"
        if not all(map(math.isfinite, interval)):
            return f"{change} (the data set no limit on the error)"
        lower, upper = map(self.formatter.format_value, interval)
        return f"{change} (likely between {lower} and {upper})"

    def format_gain(self, gain: Estimate) -> str:
        """Format `gain` as the change of the outcome that it stands for."""
        change = gain.rescale(self.direction)
        return self.format_change(change.value, change.get_interval())

    def format_arm(self, arm: str) -> str:
        """Name the action of giving `arm`."""
        if arm == self.formatter.control:
            return "do not treat"
        return "treat" if self.formatter.is_unnamed_treatment(arm) else f"give {arm}"

    def format_option(self, arm: str) -> str:
        """Name the option of giving everyone `arm`."""
        return "Treat everyone" if self.formatter.is_unnamed_treatment(arm) else f"Give everyone {arm}"


def build_decision_text(analysis: Analysis) -> DecisionText:
    """Describe the decision of `analysis`."""
    decision = analysis.decision
    gains = GainFormatter(EffectFormatter.from_encoder(analysis.encoder), analysis.direction)
    costs = ", after costs" if any(treatment.objective.cost for treatment in analysis.treatments) else ""

    def describe_gain(subject: str, gain: Estimate) -> str:
        outcome_name = gains.formatter.outcome_name
        return f"Compared with treating no one, {subject} changes {outcome_name} by {gains.format_gain(gain)}{costs}."

    policy = decision.policy
    option = decision.option or next(iter(decision.options), None)
    rules = []
    estimands = _describe_estimands(analysis, gains, ", before costs" if costs else "")
    if option is None:
        headline = "These data answer for some people only" if estimands else "These data cannot decide"
        sentences = [*estimands, _describe_abstention(analysis)]
        estimands = []
    elif decision.verdict is DecisionVerdict.FOLLOW_RULE and policy is not None:
        headline = "Choose by this rule" if policy.tree else "Choose person by person"
        rules = _list_rules(policy, gains)
        sentences = [
            "" if rules else "Each person gets the option that is predicted to do the most for them.",
            f"That treats {policy.evaluation.treated_fraction:.0%} of the people.",
            describe_gain("it", policy.evaluation.value),
        ]
    else:
        headline = _format_headline(decision.verdict, option, gains)
        subject = gains.format_option(option.arm).replace("Treat", "treating", 1).replace("Give", "giving", 1)
        sentences = [describe_gain(subject, option.net_benefit.estimate), *_describe_alternatives(analysis, option)]
        if decision.verdict is DecisionVerdict.INCONCLUSIVE and policy is not None and policy.tree is not None:
            rules = _list_rules(policy, gains) if decision.budget is not None else []
            sentences.append("If the budget must be spent, the rule shown is the best guess." if rules else "")
    sentences += [_describe_budget(decision), *estimands, " ".join(_describe_caveats(analysis))]
    return DecisionText(headline, rules, list(filter(None, sentences)))


def _format_headline(verdict: DecisionVerdict, option: Option, gains: GainFormatter) -> str:
    match verdict:
        case DecisionVerdict.TREAT_ALL:
            return gains.format_option(option.arm)
        case DecisionVerdict.FILL_BUDGET:
            return gains.format_option(option.arm).replace("everyone", "as many people as the budget covers", 1)
        case DecisionVerdict.TREAT_NONE:
            return "Treat no one"
        case DecisionVerdict.DEPENDS_ON_EXPERIMENT:
            return "Decide for each experiment separately"
        case _:
            return "No option is proven to pay"


def _list_rules(policy: Policy, gains: GainFormatter) -> list[tuple[str, str]]:
    return [
        (" and ".join(conditions).replace(" != ", " is not ") or "everyone", gains.format_arm(arm))
        for conditions, arm in policy.rules_
    ]


def _describe_abstention(analysis: Analysis) -> str:
    if any(treatment.refusal_reasons for treatment in analysis.treatments):
        return "The treated and the untreated people are too different to say what treating everyone would do."
    return "There are too few treated or untreated people, or groups of them, to tell an effect from chance."


def _describe_alternatives(analysis: Analysis, option: Option) -> list[str]:
    decision = analysis.decision
    if decision.verdict is DecisionVerdict.DEPENDS_ON_EXPERIMENT:
        return ["But it clearly pays in some experiments, and clearly does not in others."]
    if decision.verdict is DecisionVerdict.INCONCLUSIVE:
        return ["That is too uncertain to act on: a larger experiment could settle it."]
    sentences = []
    if decision.learned_policy is not None:
        is_tree = decision.learned_policy.tree is not None
        sentences.append(f"No {'short rule' if is_tree else 'way'} for choosing among people did clearly better.")
    if decision.verdict is DecisionVerdict.TREAT_ALL and decision.policy is not None:
        gains_by_arm = dict(zip(decision.policy.arms, decision.policy.evaluation.gains_over_arms, strict=True))
        rivals = [
            other.arm
            for other in decision.options
            if other is not option and other.is_affordable and gains_by_arm[other.arm].get_interval()[0] <= 0
        ]
        sentences.append(f"It is not clear that it beats {format_values(rivals)}." if rivals else "")
    return sentences


def _describe_budget(decision: Decision) -> str:
    if decision.budget is None or decision.verdict is not DecisionVerdict.FOLLOW_RULE:
        return ""
    return f"It stays within the budget of {decision.budget:,.10g} for these people."


def _describe_estimands(analysis: Analysis, gains: GainFormatter, suffix: str) -> list[str]:
    sentences = []
    for treatment in analysis.treatments:
        if (finding := treatment.estimand) is not None and math.isfinite(finding.value):
            subject = "the treatment" if gains.formatter.is_unnamed_treatment(treatment.arm) else treatment.arm
            sentences.append(
                f"For {POPULATION_PHRASES[finding.estimand]}, {subject} changes {gains.formatter.outcome_name} by "
                f"{gains.format_change(finding.value, finding.interval)}{suffix}."
            )
    return sentences


def _describe_caveats(analysis: Analysis) -> list[str]:
    treatments = analysis.treatments
    sentences = []
    if any(treatment.sensitivity is not None or treatment.refusal_reasons for treatment in treatments):
        sentences.append(
            "The treated people differed from the others beforehand. The figures allow for the differences in the "
            "table, and for no others."
        )
    if analysis.decision.options and any(treatment.refusal_reasons for treatment in treatments):
        sentences.append("Some experiments could not be used.")
    if analysis.dropped_rows or analysis.input_notices or any(treatment.design.cautions for treatment in treatments):
        sentences.append("Read the notes below before you act on this.")
    return sentences
