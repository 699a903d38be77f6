"""The model's held-out loss against that of simpler estimates."""

import pandas as pd

from catebench.analysis.findings import TreatmentFindings
from catebench.reporting.sections.context import CORRECTION_MARK, ReportContext, TemplateVariables

TEMPLATE = "sections/baselines.html"

_LABELS_BY_SIGN = {1: "model is better", 0: "no clear difference", -1: "model is worse"}


def build_variables(report: ReportContext, treatment: TreatmentFindings) -> TemplateVariables | None:
    """Build a table with one row per baseline."""
    tests = treatment.overall.transfer.loss_reductions
    if not tests:
        return None
    records = [
        (
            baseline.value,
            _LABELS_BY_SIGN[test.sign] + (CORRECTION_MARK if test.is_only_nominally_significant else ""),
            report.formatter.format_estimate(test.estimate, unit_power=2),
        )
        for baseline, test in tests.items()
    ]
    return {
        "table": pd.DataFrame(records, columns=["Baseline", "Verdict", "Its loss minus the model's"]),
        "unit": report.formatter.unit,
        "has_correction_mark": any(test.is_only_nominally_significant for test in tests.values()),
    }
