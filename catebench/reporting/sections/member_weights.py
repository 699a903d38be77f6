"""The weights of an ensemble's members."""

import pandas as pd

from catebench.analysis.findings import TreatmentFindings
from catebench.reporting.sections.context import ReportContext, TemplateVariables

TEMPLATE = "sections/member_weights.html"

_MIN_LISTED_WEIGHT = 0.005  # a smaller weight rounds to 0%


def build_variables(report: ReportContext, treatment: TreatmentFindings) -> TemplateVariables | None:
    """Build a table with one row per member, if the learner is an ensemble."""
    weights = pd.DataFrame.from_dict(treatment.member_weights, orient="index")
    labels = [treatment.averages[index].experiment for index in treatment.scope.requested.indices]
    mean_weights = weights[weights.index.isin(labels)].fillna(0).mean().sort_values(ascending=False)
    records = [(name, f"{weight:.0%}") for name, weight in mean_weights.items() if weight >= _MIN_LISTED_WEIGHT]
    if not records:
        return None
    return {"table": pd.DataFrame(records, columns=["Member", "Weight"])}
