"""The effects in the subgroups that the user named, and in those of the moderators that the search found."""

import pandas as pd

from catebench.analysis.findings import TreatmentFindings
from catebench.reporting.effect_format import format_p_value
from catebench.reporting.sections.context import ReportContext, TemplateVariables

TEMPLATE = "sections/subgroups.html"


def build_variables(report: ReportContext, treatment: TreatmentFindings) -> TemplateVariables | None:
    """Build one table per covariate, and one of the linear projection on all of them."""
    if not treatment.subgroups:
        return None
    formatter = report.formatter
    tables = [
        (
            finding,
            format_p_value(finding.p_value),
            pd.DataFrame(
                [
                    (group.values, formatter.format_estimate(group.effect), f"{group.row_count:,}")
                    for group in finding.groups
                ],
                columns=[finding.covariate, "Average effect", "Rows"],
            ),
        )
        for finding in treatment.subgroups
    ]
    records = [(term, formatter.format_estimate(estimate)) for term, estimate in treatment.projection.items()]
    return {"tables": tables, "projection": pd.DataFrame(records, columns=["Term", "Change of the effect per unit"])}
