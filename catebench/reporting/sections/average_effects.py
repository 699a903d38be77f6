"""Each experiment's size, average effect and verdicts."""

import pandas as pd

from catebench.analysis.findings import Findings, TreatmentFindings
from catebench.analysis.transfer import TransferVerdict
from catebench.reporting.answers import format_targeting_verdict
from catebench.reporting.sections.context import CORRECTION_MARK, ReportContext, TemplateVariables

TEMPLATE = "sections/average_effects.html"

_MAX_EXPANDED_ROWS = 20  # a longer table is collapsed
_LEADING_COLUMNS = ["Experiment", "Average effect", "Treated", "Control"]
_VERDICT_COLUMNS = ["Effect?", "Varies?", "Transfer", "Treat"]
_SIGNIFICANCE_LABELS = {True: "yes", False: "none found"}
_TRANSFER_LABELS = {
    TransferVerdict.HELPED: "helped",
    TransferVerdict.INCONCLUSIVE: "cannot tell",
    TransferVerdict.HURT: "hurt",
}


def build_variables(report: ReportContext, treatment: TreatmentFindings) -> TemplateVariables:
    """Build a table with one row per experiment."""
    findings_by_label = {findings.experiment: findings for findings in treatment.by_experiment}
    records = []
    for average in treatment.averages:
        record = {
            "Experiment": average.experiment or "(all rows)",
            "Treated": f"{average.treated_count:,}",
            "Control": f"{average.control_count:,}",
            "Average effect": report.formatter.format_estimate(average.effect),
        }
        if average.experiment in findings_by_label:
            record |= _format_verdicts(findings_by_label[average.experiment], treatment, report)
        records.append(record)
    table = pd.DataFrame(records).fillna("")
    verdict_columns = [name for name in _VERDICT_COLUMNS if name in table]
    return {
        "table": table[_LEADING_COLUMNS + verdict_columns],
        "is_collapsed": len(table) > _MAX_EXPANDED_ROWS,
        "has_correction_mark": any(
            item.effect.average.is_only_nominally_significant for item in treatment.by_experiment
        ),
        "tested_count": len(treatment.by_experiment),
        "lacks_intervals": any(not (item.has_interval or item.refusal_reason) for item in treatment.averages),
    }


def _format_verdicts(findings: Findings, treatment: TreatmentFindings, report: ReportContext) -> dict[str, str]:
    mark = CORRECTION_MARK if findings.effect.average.is_only_nominally_significant else ""
    cells = {"Effect?": _SIGNIFICANCE_LABELS[findings.effect.is_significant] + mark}
    if findings.variation.within is not None:
        cells["Varies?"] = _SIGNIFICANCE_LABELS[findings.variation.varies_with_covariates]
    if findings.transfer.verdict in _TRANSFER_LABELS:
        cells["Transfer"] = _TRANSFER_LABELS[findings.transfer.verdict]
    cells["Treat"] = format_targeting_verdict(findings.targeting.verdict, treatment.objective, report.formatter)
    return cells
