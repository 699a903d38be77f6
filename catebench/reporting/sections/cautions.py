"""What the answers leave out, and the cautions about the design."""

from catebench.analysis.findings import TreatmentFindings
from catebench.reporting.notices import build_treatment_notices
from catebench.reporting.sections.context import ReportContext, TemplateVariables

TEMPLATE = "sections/cautions.html"


def build_variables(report: ReportContext, treatment: TreatmentFindings) -> TemplateVariables:
    """Build one message per notice."""
    return {"messages": build_treatment_notices(treatment)}
