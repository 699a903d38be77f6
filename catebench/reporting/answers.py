"""The sentences that answer the four questions, for the console, the report and a printed `Analysis`."""

import math
from typing import NamedTuple

from catebench.analysis.between_experiments import BetweenExperimentsTest
from catebench.analysis.effect import EffectVerdict
from catebench.analysis.findings import Analysis, TreatmentFindings
from catebench.analysis.out_of_fold import Baseline
from catebench.analysis.scope import Abstention, ExperimentSet, NotIdentified, Scope, TooFewHeldOutRows, TooFewUnits
from catebench.analysis.significance import ALPHA, HypothesisTest
from catebench.analysis.targeting import BudgetRecommendation, Objective, TargetingFinding, TargetingVerdict
from catebench.analysis.transfer import TransferVerdict
from catebench.analysis.variation import CovariateVariation, VariationVerdict
from catebench.api.held_out import MIN_ARM_UNITS
from catebench.reporting.effect_format import EffectFormatter, format_p_value
from catebench.tabular.values import format_value

_ABSTENTION_LABEL = "No verdict"
_CORRECTION_SENTENCE = "That is within chance once the verdict is corrected for the report's multiple comparisons."
_EFFECT_LABELS = {
    EffectVerdict.FOUND: "Yes",
    EffectVerdict.FOUND_IN_SOME_EXPERIMENTS: "In some experiments",
    EffectVerdict.INCONCLUSIVE: "Not clear",
    EffectVerdict.NOT_FOUND: "None found",
    EffectVerdict.ABSTAINED: _ABSTENTION_LABEL,
}
_VARIATION_LABELS = {
    VariationVerdict.FOUND: "Yes",
    VariationVerdict.FOUND_BETWEEN_EXPERIMENTS: "Yes, between experiments",
    VariationVerdict.FOUND_IN_SOME_EXPERIMENTS: "In some experiments",
    VariationVerdict.NOT_FOUND: "None found",
    VariationVerdict.ABSTAINED: _ABSTENTION_LABEL,
}
_TRANSFER_LABELS = {
    TransferVerdict.HELPED: "Yes",
    TransferVerdict.INCONCLUSIVE: "Cannot tell",
    TransferVerdict.HURT: "No, it hurt",
    TransferVerdict.NOT_USED: "Not used",
    TransferVerdict.ABSTAINED: _ABSTENTION_LABEL,
}
_POOLING_PHRASES = {1: "would do worse", 0: "makes no clear difference", -1: "would do better"}
_TARGETING_LABELS = {
    TargetingVerdict.TREAT_ALL: "Everyone",
    TargetingVerdict.TREAT_NONE: "No one",
    TargetingVerdict.DEPENDS_ON_EXPERIMENT: "Depends on the experiment",
    TargetingVerdict.INCONCLUSIVE: "Cannot tell",
    TargetingVerdict.ABSTAINED: _ABSTENTION_LABEL,
}
_MIXED_EXPERIMENTS_DETAIL = "It clearly pays in some experiments and clearly does not in others."
_TARGETING_DETAILS = {
    TargetingVerdict.TREAT_ALL: "No rule that leaves some out did clearly better.",
    TargetingVerdict.TREAT_NONE: "On average it does not pay, and no group was found for whom it does.",
    TargetingVerdict.DEPENDS_ON_EXPERIMENT: _MIXED_EXPERIMENTS_DETAIL,
    TargetingVerdict.INCONCLUSIVE: "Neither treating everyone nor treating some clearly beats treating no one.",
}
_TARGETING_DETAILS_WITHOUT_RULES = {
    TargetingVerdict.TREAT_ALL: "On average it pays.",
    TargetingVerdict.TREAT_NONE: "On average it does not pay.",
    TargetingVerdict.DEPENDS_ON_EXPERIMENT: _MIXED_EXPERIMENTS_DETAIL,
    TargetingVerdict.INCONCLUSIVE: "Treating everyone does not clearly beat treating no one.",
}


class Answer(NamedTuple):
    """A `question`, its `verdict` in a few words, and the supporting `detail`."""

    question: str
    verdict: str
    detail: str


def build_answers(analysis: Analysis, treatment: TreatmentFindings) -> list[Answer]:
    """Answer the four questions for one `treatment` of `analysis`."""
    formatter = EffectFormatter.from_encoder(analysis.encoder)
    overall = treatment.overall
    return [
        Answer(question, verdict, " ".join(filter(None, sentences)))
        for question, verdict, sentences in (
            ("Is there an effect?", _EFFECT_LABELS[overall.effect.verdict], _describe_effect(treatment, formatter)),
            (
                "Does it vary?",
                _VARIATION_LABELS[VariationVerdict.FOUND if treatment.moderators else overall.variation.verdict],
                [*_describe_moderators(treatment, formatter), *_describe_variation(treatment, formatter)],
            ),
            (
                "Did transfer help?",
                _TRANSFER_LABELS[overall.transfer.verdict],
                _describe_transfer(treatment, analysis.transfer_name, formatter),
            ),
            (
                "Whom to treat?",
                format_targeting_verdict(overall.targeting.verdict, treatment.objective, formatter),
                _describe_targeting(treatment, treatment.objective, formatter),
            ),
        )
    ]


def format_targeting_verdict(verdict: TargetingVerdict, objective: Objective, formatter: EffectFormatter) -> str:
    """Name the rows that `verdict` recommends treating."""
    if verdict is not TargetingVerdict.TREAT_BY_THRESHOLD:
        return _TARGETING_LABELS[verdict]
    side = "above" if objective.direction > 0 else "below"
    return f"Rows with an effect {side} {formatter.format_amount(objective.effect_threshold)}"


def _describe_abstention(abstention: Abstention) -> str:
    match abstention:
        case NotIdentified():
            return "The arms do not overlap enough to be compared."
        case TooFewUnits():
            return "An arm has only one row or cluster, so the sampling error is unknown."
        case TooFewHeldOutRows():
            return (
                f"Too few rows can be held out, which takes {MIN_ARM_UNITS} rows or clusters in each arm of an "
                "experiment."
            )


def _describe_subset(subset: ExperimentSet, scope: Scope) -> str:
    """State the rows behind a verdict, unless they are all that were requested."""
    if len(subset) == len(scope.requested):
        return ""
    return (
        f"This rests on {len(subset)} of the {len(scope.requested)} experiments "
        f"({subset.row_count:,} of {scope.requested.row_count:,} rows)."
    )


def _describe_correction(test: HypothesisTest) -> str:
    """Explain why an interval that excludes zero is not a finding."""
    return _CORRECTION_SENTENCE if test.is_only_nominally_significant else ""


def _describe_experiment_count(is_significant: list[bool]) -> str:
    if not is_significant:
        return ""
    return f"It shows in {sum(is_significant)} of the {len(is_significant)} experiments that could be tested singly."


def _describe_effect(treatment: TreatmentFindings, formatter: EffectFormatter) -> list[str]:
    finding = treatment.overall.effect
    if finding.abstention is not None:
        return [_describe_abstention(finding.abstention)]
    average = formatter.format_estimate(finding.average.estimate)
    return [
        f"On average {formatter.outcome_name} changes by {average} {formatter.unit}.",
        _describe_correction(finding.average),
        _describe_subset(treatment.scope.identified, treatment.scope),
        _describe_experiment_count([findings.effect.is_significant for findings in treatment.by_experiment]),
    ]


def _describe_moderators(treatment: TreatmentFindings, formatter: EffectFormatter) -> list[str]:
    sentences = []
    for finding in treatment.moderators:
        groups = [group for group in finding.groups if math.isfinite(group.effect.standard_error)]
        lowest, *_, highest = sorted(groups, key=lambda group: group.effect.value)
        sentences.append(
            f"It is {formatter.format_estimate(highest.effect)} where {finding.covariate} is {highest.values}, and "
            f"{formatter.format_estimate(lowest.effect)} where it is {lowest.values}."
        )
    return sentences


def _describe_variation(treatment: TreatmentFindings, formatter: EffectFormatter) -> list[str]:
    finding = treatment.overall.variation
    within = []
    if finding.within is not None:
        within = [
            *_describe_covariate_variation(finding.within, formatter),
            _describe_subset(treatment.scope.held_out, treatment.scope),
        ]
    elif finding.abstention is not None:
        prefix = "" if finding.between is None else "Variation with the covariates was not tested."
        within = [prefix, _describe_abstention(finding.abstention)]
    tested = [findings.variation for findings in treatment.by_experiment if findings.variation.within is not None]
    if treatment.has_covariate_variation:
        within.append(_describe_experiment_count([variation.varies_with_covariates for variation in tested]))
    if finding.between is None:
        return within
    between = _describe_between_experiments(finding.between, len(treatment.scope.requested), formatter)
    return between + within if finding.verdict is VariationVerdict.FOUND_BETWEEN_EXPERIMENTS else within + between


def _describe_covariate_variation(variation: CovariateVariation, formatter: EffectFormatter) -> list[str]:
    if variation.is_constant:
        return ["The fitted model gives all rows of an experiment one effect."]
    lowest = formatter.format_estimate(variation.quintiles[0].observed)
    highest = formatter.format_estimate(variation.quintiles[-1].observed)
    return [
        f"On held-out rows, the fifth predicted highest had an effect of {highest} and the fifth predicted lowest "
        f"{lowest}.",
        "" if variation.slope.sign > 0 else "Chance could explain how the predictions line up with the outcomes.",
    ]


def _describe_between_experiments(
    test: BetweenExperimentsTest, requested_count: int, formatter: EffectFormatter
) -> list[str]:
    subject = f"The average effects of the {test.experiment_count} experiments"
    if test.experiment_count < requested_count:
        subject += " that could be compared"
    p_value = format_p_value(test.p_value)
    if test.is_significant:
        lowest, highest = (
            f"{formatter.format_estimate(average.effect)} in {format_value(average.experiment)}"
            for average in (test.lowest, test.highest)
        )
        return [f"{subject} differ ({p_value}), such as {lowest} against {highest}."]
    if test.p_value < ALPHA:
        return [f"{subject} may differ ({p_value}).", _CORRECTION_SENTENCE]
    return [f"{subject} do not clearly differ."]


def _describe_transfer(treatment: TreatmentFindings, transfer_name: str, formatter: EffectFormatter) -> list[str]:
    finding = treatment.overall.transfer
    if finding.abstention is not None:
        return [_describe_abstention(finding.abstention)]
    subset = _describe_subset(treatment.scope.held_out, treatment.scope)
    if finding.verdict is not TransferVerdict.NOT_USED:
        test = finding.loss_reductions[Baseline.TARGET_ONLY]
        loss_change = formatter.format_estimate(test.estimate, unit_power=2)
        detail = f"Fitting each experiment alone would change the held-out loss by {loss_change}."
        return [detail, _describe_correction(test), subset]
    if Baseline.POOLED in finding.loss_reductions:
        phrase = _POOLING_PHRASES[finding.loss_reductions[Baseline.POOLED].sign]
        return [f"With transfer={transfer_name} no rows were borrowed. Pooling the experiments {phrase}.", subset]
    return ["There is no other experiment of this treatment to compare with."]


def _describe_targeting(treatment: TreatmentFindings, objective: Objective, formatter: EffectFormatter) -> list[str]:
    finding = treatment.overall.targeting
    scope = treatment.scope
    if finding.abstention is None:
        sentences = [_describe_rule(finding, formatter), _describe_subset(scope.held_out, scope)]
    elif finding.verdict is TargetingVerdict.ABSTAINED:
        return [_describe_abstention(finding.abstention)]
    else:
        sentences = [
            _TARGETING_DETAILS_WITHOUT_RULES[finding.verdict],
            _describe_subset(scope.identified, scope),
            "No rule that treats only some rows was tested.",
            _describe_abstention(finding.abstention),
        ]
    if finding.budget is not None:
        sentences += _describe_budget(finding.budget, finding.average_benefit.value, formatter)
    cost_clause = f" at a cost of {formatter.format_amount(objective.cost)} a row" if objective.cost else ""
    return [*sentences, f"The aim is to {objective.goal} {formatter.outcome_name}{cost_clause}."]


def _describe_rule(finding: TargetingFinding, formatter: EffectFormatter) -> str:
    rules = finding.rules
    if rules is None or finding.verdict is not TargetingVerdict.TREAT_BY_THRESHOLD:
        return _TARGETING_DETAILS[finding.verdict]
    gain_over_all = formatter.format_estimate(rules.gains.over_all)
    gain_over_none = formatter.format_estimate(rules.gains.over_none)
    return (
        f"That is {rules.treated_fraction:.0%} of rows. It gains {gain_over_all} {formatter.unit} a row over treating "
        f"everyone, and {gain_over_none} over treating no one."
    )


def _describe_budget(budget: BudgetRecommendation, average_benefit: float, formatter: EffectFormatter) -> list[str]:
    conditions = [f"{group.covariate} is {group.values}" for group in budget.priority_groups]
    return [
        f"If only {budget.fraction:.0%} can be treated, take the best predicted: their benefit was "
        f"{formatter.format_estimate(budget.benefit)}, against {formatter.format_value(average_benefit)} for all.",
        f"It is largest where {' and '.join(conditions)}." if conditions else "",
    ]
