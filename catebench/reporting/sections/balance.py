"""The differences between the arms' covariate means."""

import pandas as pd

from catebench.analysis.findings import TreatmentFindings
from catebench.reporting.sections.context import MAX_LISTED_COVARIATES, ReportContext, TemplateVariables

TEMPLATE = "sections/balance.html"


def build_variables(report: ReportContext, treatment: TreatmentFindings) -> TemplateVariables | None:
    """Build a table of the least balanced features. Images have no named features to list."""
    if report.analysis.encoder.schema.image_shape:
        return None
    records = [
        (feature.name, f"{feature.unweighted:+.3f}", f"{feature.weighted:+.3f}")
        for feature in treatment.design.balance[:MAX_LISTED_COVARIATES]
    ]
    return {"table": pd.DataFrame(records, columns=["Covariate", "As assigned", "Weighted"])}
