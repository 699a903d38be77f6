"""The suite's results as Markdown tables, and their comparison with the targets."""

from collections.abc import Iterable, Sequence

import pandas as pd

from scripts.validity_suite.cells import DESIGNS, Cell

MIN_COVERAGE = 0.92
MAX_FALSE_POSITIVE_RATE = 0.075
MAX_ERROR_RATIO = 1.1


def format_cell_table(results: pd.DataFrame) -> str:
    """Tabulate catebench in each cell. `results` has one row per cell, method and hypothesis."""
    own = results[results["method"] == "catebench"].set_index(list(Cell._fields))
    cells = own[own["has_effect"]].join(own[~own["has_effect"]].add_suffix("_null"), how="inner").reset_index()
    cells = cells.sort_values("design", key=lambda column: column.map(DESIGNS.index), kind="stable")
    rows = []
    for cell in cells.to_dict("records"):
        error_ratio = max(cell["error_ratio"], cell["error_ratio_null"])
        rows.append(
            [
                *(cell[field] for field in Cell._fields),
                _mark_failure(f"{cell['coverage']:.1%}", cell["coverage"] < MIN_COVERAGE),
                _mark_failure(
                    f"{cell['rejection_rate_null']:.1%}", cell["rejection_rate_null"] > MAX_FALSE_POSITIVE_RATE
                ),
                "" if pd.isna(error_ratio) else _mark_failure(f"{error_ratio:.2f}", error_ratio > MAX_ERROR_RATIO),
                f"{cell['rejection_rate']:.0%}",
                f"{1 - cell['answer_count'] / cell['draw_count']:.0%}",
            ]
        )
    metric_names = ["Coverage", "False positives", "Error ratio", "Power", "Abstains"]
    return _format_table([*map(str.capitalize, Cell._fields), *metric_names], rows)


def format_method_table(results: pd.DataFrame) -> str:
    """Tabulate each method by design, over the cells in which every method has results with an effect."""
    results = results[results["has_effect"]]
    method_counts = results.groupby(list(Cell._fields))["method"].transform("nunique")
    rows = []
    for (design, method), cells in results[method_counts == results["method"].nunique()].groupby(
        ["design", "method"], sort=False
    ):
        answer_count = int(cells["answer_count"].sum())
        coverage, power = cells[["coverage", "rejection_rate"]].mul(cells["answer_count"], axis=0).sum() / answer_count
        ratios = cells["error_ratio"].dropna()
        error_ratios = f"{ratios.median():.2f}, {ratios.max():.2f}" if len(ratios) else ""
        rows.append([design, method, str(answer_count), f"{coverage:.1%}", f"{power:.0%}", error_ratios])
    rows.sort(key=lambda row: (DESIGNS.index(row[0]), row[1]))
    return _format_table(["Design", "Method", "Intervals", "Coverage", "Power", "Error ratio: median, worst"], rows)


def format_report_table(results: pd.DataFrame) -> str:
    """Tabulate by design how often a report on null data finds anything."""
    rows = []
    for design, cells in results[results["method"] == "report"].groupby("design", sort=False):
        report_count = cells["draw_count"].sum()
        rows.append([design, str(report_count), f"{cells['rejection_rate'] @ cells['draw_count'] / report_count:.1%}"])
    return _format_table(["Design", "Null reports", "With a finding"], rows)


def _mark_failure(text: str, has_failed: bool) -> str:
    return f"**{text}**" if has_failed else text


def _format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
