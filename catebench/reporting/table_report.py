"""The HTML report on a user's experiments, assembled from `catebench.reporting.sections`."""

from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from catebench.analysis.findings import Analysis
from catebench.reporting.effect_format import EffectFormatter
from catebench.reporting.notices import build_input_notices
from catebench.reporting.page import write_page
from catebench.reporting.sections import (
    arm_contrasts,
    average_effects,
    balance,
    baselines,
    calibration,
    cautions,
    decision,
    importance,
    member_weights,
    methodology,
    overlap,
    sensitivity,
    subgroups,
    targeting,
    verdicts,
)
from catebench.reporting.sections.context import ReportContext

# The rows of the page. The sections of one row appear side by side.
Layout = Sequence[Sequence[ModuleType]]

# The page has the opening sections, every treatment's summary, every treatment's evidence, and the closing sections.
OPENING_LAYOUT: Layout = [
    [decision],
]
SUMMARY_LAYOUT: Layout = [
    [verdicts],
    [cautions],
]
EVIDENCE_LAYOUT: Layout = [
    [average_effects],
    [subgroups],
    [baselines],
    [calibration, targeting],
    [member_weights],
    [importance],
    [overlap, balance],
    [sensitivity],
]
CLOSING_LAYOUT: Layout = [
    [arm_contrasts],
    [methodology],
]


class _Section(NamedTuple):
    template: str
    variables: dict[str, Any]


def write_table_report(analysis: Analysis, path: Path, input_paths: Sequence[Path] = ()) -> Path:
    """Write the report as one self-contained page.

    Parameters
    ----------
    analysis : Analysis
        The findings.
    path : Path
        The file to write, which is also returned.
    input_paths : sequence of Path
        The input files of a ``dgp=table`` run. If given, the page names them and the run's output files.
    """
    formatter = EffectFormatter.from_encoder(analysis.encoder)
    report = ReportContext(analysis, formatter, [input_path.name for input_path in input_paths])
    treatments = [
        {
            "heading": formatter.format_contrast(treatment.arm),
            "summary_rows": _build_rows(SUMMARY_LAYOUT, report, treatment),
            "evidence_rows": _build_rows(EVIDENCE_LAYOUT, report, treatment),
        }
        for treatment in analysis.treatments
    ]
    title = f"Effects on {formatter.outcome_name}"
    if analysis.target:
        title += f" in {analysis.target}"
    closing_rows = _build_rows(CLOSING_LAYOUT, report)
    return write_page(
        "table_report.html",
        path,
        title,
        report=report,
        opening_rows=_build_rows(OPENING_LAYOUT, report),
        input_notices=build_input_notices(analysis),
        treatments=treatments,
        closing_rows=closing_rows,
    )


def _build_rows(layout: Layout, *arguments: Any) -> list[list[_Section]]:
    """Call each section's `build_variables` with `arguments`, and omit the sections that do not apply."""
    rows = []
    for modules in layout:
        sections = []
        for module in modules:
            variables = module.build_variables(*arguments)
            if variables is not None:
                sections.append(_Section(module.TEMPLATE, variables))
        if sections:
            rows.append(sections)
    return rows
