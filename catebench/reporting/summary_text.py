"""The answers and notices of an analysis as text, which ``dgp=table`` prints and which a printed `Analysis` shows."""

import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from catebench.analysis.findings import Analysis
from catebench.reporting.answers import build_answers
from catebench.reporting.decision_text import build_decision_text
from catebench.reporting.effect_format import EffectFormatter
from catebench.reporting.notices import build_input_notices, build_treatment_notices

_PLAIN_TEXT_WIDTH = 100


class _Paragraph(NamedTuple):
    indentation: int
    text: Text


def format_analysis(analysis: Analysis) -> str:
    """Format `analysis` as plain text."""
    lines = []
    for indentation, text in _iter_paragraphs(analysis):
        wrapped = textwrap.fill(text.plain, _PLAIN_TEXT_WIDTH - indentation, break_on_hyphens=False)
        lines.append(textwrap.indent(wrapped, " " * indentation))
    return "\n".join(lines).strip()


def print_analysis(analysis: Analysis, console: Console) -> None:
    """Print the text of `format_analysis` to `console`, with styles and at its width."""
    console.print()
    for indentation, text in _iter_paragraphs(analysis):
        console.print(Padding(text, (0, 0, 0, indentation), expand=False))


def _iter_paragraphs(analysis: Analysis) -> Iterator[_Paragraph]:
    formatter = EffectFormatter.from_encoder(analysis.encoder)
    target_suffix = f" in {analysis.target}" if analysis.target else ""
    headline, rules, sentences = build_decision_text(analysis)
    yield _Paragraph(0, Text.assemble((f"Decision{target_suffix}: ", "bold"), (headline, "bold cyan")))
    for group, action in rules:
        yield _Paragraph(4, Text(f"{group}: {action}"))
    yield _Paragraph(2, Text(" ".join(sentences)))
    yield _Paragraph(0, Text())
    for notice in build_input_notices(analysis):
        yield _Paragraph(0, _style_notice(notice))
        yield _Paragraph(0, Text())
    for treatment in analysis.treatments:
        yield _Paragraph(0, Text(f"{formatter.format_contrast(treatment.arm)}{target_suffix}", "bold"))
        for question, verdict, detail in build_answers(analysis, treatment):
            yield _Paragraph(2, Text.assemble(f"{question} ", (verdict, "bold cyan")))
            yield _Paragraph(4, Text(detail))
        for notice in build_treatment_notices(treatment):
            yield _Paragraph(2, _style_notice(notice))
        yield _Paragraph(0, Text())


def _style_notice(notice: str) -> Text:
    return Text.assemble(("Note: ", "bold yellow"), notice)
