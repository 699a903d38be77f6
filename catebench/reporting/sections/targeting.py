"""The benefit of treating the rows with the largest predicted benefits."""

import pandas as pd

from catebench.analysis.findings import TreatmentFindings
from catebench.reporting.figures import plot_qini_curve
from catebench.reporting.sections.context import ReportContext, TemplateVariables

TEMPLATE = "sections/targeting.html"


def build_variables(report: ReportContext, treatment: TreatmentFindings) -> TemplateVariables | None:
    """Build the Qini curve and a table with one row per treated fraction."""
    rules = treatment.overall.targeting.rules
    if rules is None or treatment.qini_curve is None:
        return None
    formatter = report.formatter
    records = [
        (f"{fraction:.0%}", formatter.format_estimate(benefit), formatter.format_estimate(benefit.rescale(fraction)))
        for fraction, benefit in rules.top_benefits.items()
    ]
    return {
        "figure": plot_qini_curve(treatment.qini_curve, formatter),
        "qini_area": formatter.format_estimate(rules.qini_area),
        "table": pd.DataFrame(records, columns=["Top", "Benefit to those treated", "Per row of the table"]),
    }
