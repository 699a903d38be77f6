"""What every section receives."""

from dataclasses import dataclass
from typing import Any

from catebench.analysis.findings import Analysis
from catebench.reporting.effect_format import EffectFormatter

TemplateVariables = dict[str, Any]

MAX_LISTED_COVARIATES = 10
CORRECTION_MARK = "*"  # follows a verdict that only the correction for multiple comparisons keeps from being a finding


@dataclass(frozen=True)
class ReportContext:
    """The inputs of one report.

    Attributes
    ----------
    analysis : Analysis
        The findings.
    formatter : EffectFormatter
        Formats them in display units.
    input_file_names : list of str
        The input files of a ``dgp=table`` run. Empty for a report from Python.
    """

    analysis: Analysis
    formatter: EffectFormatter
    input_file_names: list[str]

    def format_setting_name(self, name: str) -> str:
        """Spell the `name` of an argument of `CATE.fit` as the report's reader sets it."""
        return f"dgp.{name}" if self.input_file_names else name
