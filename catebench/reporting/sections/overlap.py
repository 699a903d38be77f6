"""The distribution of the propensities in each arm."""

from catebench.analysis.findings import TreatmentFindings
from catebench.reporting.figures import plot_overlap
from catebench.reporting.sections.context import ReportContext, TemplateVariables

TEMPLATE = "sections/overlap.html"


def build_variables(report: ReportContext, treatment: TreatmentFindings) -> TemplateVariables:
    """Build the histograms."""
    return {"figure": plot_overlap(treatment.design), "is_estimated": treatment.design.is_propensity_estimated}
