"""The decision, and the options that it was compared with."""

import pandas as pd

from catebench.analysis.decision import DecisionVerdict
from catebench.reporting.decision_text import GainFormatter, build_decision_text
from catebench.reporting.figures import plot_budget_curve
from catebench.reporting.sections.context import ReportContext, TemplateVariables

TEMPLATE = "sections/decision.html"


def build_variables(report: ReportContext) -> TemplateVariables:
    """Build the decision's text, a table of the options and, if choosing people matters, the budget curve."""
    analysis = report.analysis
    decision = analysis.decision
    gains = GainFormatter(report.formatter, analysis.direction)
    values = [
        (
            gains.format_option(option.arm) + ("" if option.is_affordable else " (over budget)"),
            option.net_benefit.estimate,
        )
        for option in decision.options
    ]
    learned = decision.learned_policy
    follows_rule = decision.verdict is DecisionVerdict.FOLLOW_RULE
    if learned is not None and follows_rule:
        values.insert(0, ("The choice above", learned.evaluation.value))
    records = []
    for name, gain in values:
        change = gain.rescale(analysis.direction)
        bounds = " and ".join(map(report.formatter.format_value, change.get_interval()))
        records.append((name, report.formatter.format_value(change.value), bounds))
    figure = None
    if learned is not None and (follows_rule or decision.budget is not None) and len(learned.budget_curve_) > 1:
        figure = plot_budget_curve(
            learned.budget_curve_, gains, any(item.objective.cost for item in analysis.treatments)
        )
    text = build_decision_text(analysis)
    return {
        "text": text,
        "rules": pd.DataFrame(text.rules, columns=["Who", "What to do"]),
        "options": pd.DataFrame(records, columns=["Option", f"Change {gains.unit}", "Likely between"]),
        "figure": figure,
    }
