"""Observed against predicted effects on held-out rows."""

import pandas as pd

from catebench.analysis.findings import TreatmentFindings
from catebench.reporting.figures import plot_calibration
from catebench.reporting.sections.context import ReportContext, TemplateVariables

TEMPLATE = "sections/calibration.html"


def build_variables(report: ReportContext, treatment: TreatmentFindings) -> TemplateVariables | None:
    """Build the figure and the table of the quintiles."""
    variation = treatment.overall.variation.within
    if variation is None:
        return None
    formatter = report.formatter
    records = [
        (group_number, formatter.format_value(group.predicted), formatter.format_estimate(group.observed))
        for group_number, group in enumerate(variation.quintiles, 1)
    ]
    return {
        "figure": plot_calibration(variation.quintiles, formatter),
        "slope": formatter.format_estimate(variation.slope.estimate, unit_power=0),
        "table": pd.DataFrame(records, columns=["Fifth", "Predicted", "Observed"]),
    }
