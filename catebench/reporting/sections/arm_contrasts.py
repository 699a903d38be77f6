"""Each treatment against each other treatment."""

import pandas as pd

from catebench.reporting.sections.context import ReportContext, TemplateVariables

TEMPLATE = "sections/arm_contrasts.html"


def build_variables(report: ReportContext) -> TemplateVariables | None:
    """Build a table with one row per pair of treatments."""
    records = [
        (f"{arm} against {reference}", report.formatter.format_estimate(difference))
        for (arm, reference), difference in report.analysis.arm_contrasts.items()
    ]
    return {"table": pd.DataFrame(records, columns=["Pair", "Difference, before costs"])} if records else None
