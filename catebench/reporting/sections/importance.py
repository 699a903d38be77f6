"""The covariates on which the fitted effects depend."""

import pandas as pd

from catebench.analysis.findings import TreatmentFindings
from catebench.analysis.importance import CovariateGroup
from catebench.reporting.effect_format import EffectFormatter
from catebench.reporting.sections.context import MAX_LISTED_COVARIATES, ReportContext, TemplateVariables

TEMPLATE = "sections/importance.html"


def build_variables(report: ReportContext, treatment: TreatmentFindings) -> TemplateVariables | None:
    """Build a table of the most important covariates. Images have no named covariates to list."""
    if treatment.overall.variation.within is None or report.analysis.encoder.schema.image_shape:
        return None
    records = [
        (
            covariate.name,
            _format_group(covariate.lowest_group, report.formatter),
            _format_group(covariate.highest_group, report.formatter),
            f"{covariate.importance:.0%}",
        )
        for covariate in treatment.importances[:MAX_LISTED_COVARIATES]
    ]
    table = pd.DataFrame(records, columns=["Covariate", "Lowest effect", "Highest effect", "Importance"])
    return {"table": table, "has_variation": treatment.has_covariate_variation}


def _format_group(group: CovariateGroup, formatter: EffectFormatter) -> str:
    return f"{group.values}: {formatter.format_value(group.mean_effect)}"
