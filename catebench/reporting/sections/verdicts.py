"""The answers to the four questions."""

from catebench.analysis.findings import TreatmentFindings
from catebench.reporting.answers import build_answers
from catebench.reporting.sections.context import ReportContext, TemplateVariables

TEMPLATE = "sections/verdicts.html"


def build_variables(report: ReportContext, treatment: TreatmentFindings) -> TemplateVariables:
    """Build the answers."""
    return {"answers": build_answers(report.analysis, treatment)}
