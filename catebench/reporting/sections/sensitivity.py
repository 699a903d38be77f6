"""How strong an omitted confounder must be to explain the average effect away."""

import pandas as pd

from catebench.analysis.findings import TreatmentFindings
from catebench.reporting.sections.context import ReportContext, TemplateVariables

TEMPLATE = "sections/sensitivity.html"


def build_variables(report: ReportContext, treatment: TreatmentFindings) -> TemplateVariables | None:
    """Build the robustness values and the bounds under each benchmark."""
    sensitivity = treatment.sensitivity
    if sensitivity is None:
        return None
    format_value = report.formatter.format_value
    records = [
        (
            row.covariate,
            f"{format_value(row.lower)} to {format_value(row.upper)}",
            f"{format_value(row.interval_lower)} to {format_value(row.interval_upper)}",
        )
        for row in sensitivity.benchmarks.itertuples()
    ]
    return {
        "robustness_value": f"{sensitivity.robustness_value:.1%}",
        "robustness_value_at_alpha": f"{sensitivity.robustness_value_at_alpha:.1%}",
        "table": pd.DataFrame(records, columns=["As strong as", "Effect could be", "With sampling error"]),
    }
