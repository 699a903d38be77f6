"""Export of an MSE table as CSV, Markdown and LaTeX."""

import re
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from catebench.core.files import write_file
from catebench.reporting.csv import write_csv
from catebench.reporting.tables import format_number

# The LaTeX special characters that a backslash does not escape.
_LATEX_REPLACEMENTS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
}


class FormattedCell(NamedTuple):
    """A formatted MSE, and whether it is the minimum of its column."""

    text: str
    is_best: bool


class FormattedRow(NamedTuple):
    """A method's label and its cells."""

    label: str
    cells: list[FormattedCell]


def format_mse_rows(table: pd.DataFrame) -> list[FormattedRow]:
    """Format each row of `table`, which is indexed by method."""
    is_best = table.eq(table.min())
    rows = []
    for label in table.index:
        cells = map(FormattedCell, map(format_number, table.loc[label]), is_best.loc[label])
        rows.append(FormattedRow(str(label), list(cells)))
    return rows


def export_mse_table(table: pd.DataFrame, caption: str, base_path: Path) -> list[Path]:
    """Write `table` as CSV, Markdown and LaTeX. The last two show each column's minimum in bold.

    Parameters
    ----------
    table : DataFrame
        MSEs, indexed by method.
    caption : str
        The caption, which the CSV file has as the column ``table``.
    base_path : Path
        The path to which each format's suffix is appended.

    Returns
    -------
    list of Path
        The three files.
    """
    headers = ["method", *map(str, table.columns)]
    rows = format_mse_rows(table)
    # `with_suffix` would replace the end of a name such as "relatedness_0.5".
    csv_path = write_csv(table.reset_index().assign(table=caption), Path(f"{base_path}.csv"))
    markdown_path = write_file(Path(f"{base_path}.md"), _format_markdown(caption, headers, rows))
    latex_path = write_file(Path(f"{base_path}.tex"), _format_latex(caption, headers, rows))
    return [csv_path, markdown_path, latex_path]


def _format_markdown(caption: str, headers: list[str], rows: list[FormattedRow]) -> str:
    lines = [list(map(_escape_markdown, headers)), ["---", *["---:"] * (len(headers) - 1)]]
    for row in rows:
        cells = [f"**{cell.text}**" if cell.is_best else cell.text for cell in row.cells]
        lines.append([_escape_markdown(row.label), *cells])
    return f"{_escape_markdown(caption)}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _format_latex(caption: str, headers: list[str], rows: list[FormattedRow]) -> str:
    alignment = "l" + "r" * (len(headers) - 1)
    lines = [
        rf"\begin{{table}}\caption{{{_escape_latex(caption)}}}",
        rf"\begin{{tabular}}{{{alignment}}}\hline",
        " & ".join(map(_escape_latex, headers)) + r" \\ \hline",
    ]
    for row in rows:
        cells = [rf"\textbf{{{cell.text}}}" if cell.is_best else cell.text for cell in row.cells]
        lines.append(" & ".join([_escape_latex(row.label), *cells]) + r" \\")
    lines.append(r"\hline\end{tabular}\end{table}")
    return "\n".join(lines) + "\n"


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_|<>\[\]&])", r"\\\1", " ".join(text.split()))


def _escape_latex(text: str) -> str:
    return re.sub(r"[\\~^<>&%$#_{}]", lambda match: _LATEX_REPLACEMENTS.get(match[0], "\\" + match[0]), text)
