"""The estimates of an analysis as tables, which ``dgp=table`` writes to scores.csv, policy.csv and weights.csv."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from catebench.analysis.findings import Analysis, Findings
from catebench.api.averages import tabulate_estimates
from catebench.inference.estimate import Estimate


def build_score_table(analysis: Analysis) -> pd.DataFrame:
    """Tabulate every score with its 95% interval, in the outcome's units.

    The column ``experiment`` is empty for the scores of several experiments together.
    """
    records = [
        (treatment.arm, findings.experiment, name, estimate.value, *estimate.get_interval())
        for treatment in analysis.treatments
        for findings in treatment.all_findings
        for name, estimate in collect_scores(findings).items()
    ]
    records += _iter_decision_scores(analysis)
    return pd.DataFrame(records, columns=["arm", "experiment", "score", "value", "low", "high"]).replace(
        [-np.inf, np.inf], np.nan
    )


def _iter_decision_scores(analysis: Analysis) -> Iterator[tuple]:
    def make_record(arm: str | None, name: str, estimate: Estimate) -> tuple:
        return arm, analysis.target, name, estimate.value, *estimate.get_interval()

    for treatment in analysis.treatments:
        if (finding := treatment.estimand) is not None:
            yield treatment.arm, analysis.target, finding.estimand, finding.value, *finding.interval
        for subgroups in treatment.subgroups:
            for group in subgroups.groups:
                yield make_record(treatment.arm, f"ate[{subgroups.covariate}: {group.values}]", group.effect)
        for term, coefficient in treatment.projection.items():
            yield make_record(treatment.arm, f"projection[{term}]", coefficient)
        if (sensitivity := treatment.sensitivity) is not None:
            yield treatment.arm, analysis.target, "robustness_value", sensitivity.robustness_value, np.nan, np.nan
    for (arm, reference), difference in analysis.arm_contrasts.items():
        yield make_record(arm, f"ate_over[{reference}]", difference)


def build_policy_table(analysis: Analysis) -> pd.DataFrame:
    """Tabulate the values of the decision's policy, of each single arm, and of the points of the budget curve."""
    decision = analysis.decision
    if decision.policy is None:
        return pd.DataFrame()
    evaluation = decision.policy.evaluation
    names = ["action", *(f"all[{arm}]" for arm in decision.policy.arms)]
    fractions = [evaluation.treated_fraction] + [1.0] * len(decision.policy.arms)
    values = [evaluation.value, *evaluation.arm_values]
    tables = [tabulate_estimates(values, "value", 0.05, policy=names, budget=np.nan, treated_fraction=fractions)]
    if decision.learned_policy is not None:
        tables.append(decision.learned_policy.budget_curve_.assign(policy="budget_curve"))
    return pd.concat(tables).drop(columns=["std_error", "p_value"]).replace([-np.inf, np.inf], np.nan)


def build_weight_table(analysis: Analysis) -> pd.DataFrame:
    """Tabulate an ensemble's weights, with one row per treatment and experiment. Empty for other learners."""
    records = [
        {"arm": treatment.arm, "experiment": experiment} | weights
        for treatment in analysis.treatments
        for experiment, weights in treatment.member_weights.items()
    ]
    return pd.DataFrame(records).fillna(0)


def collect_scores(findings: Findings) -> dict[str, Estimate]:
    """Return the estimates of `findings` under their names in scores.csv and in MLflow. Empty if it abstains."""
    if findings.effect.abstention is not None:
        return {}
    scores = {"ate": findings.effect.average.estimate}
    variation = findings.variation.within
    rules = findings.targeting.rules
    if variation is None or rules is None:
        return scores
    scores["slope"] = variation.slope.estimate
    scores["qini"] = rules.qini_area
    for baseline, test in findings.transfer.loss_reductions.items():
        scores[f"gain_over_{baseline.replace('-', '_')}"] = test.estimate
    for fraction, benefit in rules.top_benefits.items():
        scores[f"benefit_top_{100 * fraction:.0f}"] = benefit
    for group_number, group in enumerate(variation.quintiles, 1):
        scores[f"effect_group_{group_number}"] = group.observed
    scores["rule_over_all"] = rules.gains.over_all
    scores["rule_over_none"] = rules.gains.over_none
    return scores
