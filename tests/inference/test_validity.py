"""A slice of the validity suite. With 100 draws, the limits allow for more sampling error than the suite's targets."""

from itertools import combinations

import pandas as pd
import pytest

from scripts.validity_suite.cells import Cell, list_cells
from scripts.validity_suite.simulation import simulate_cell
from scripts.validity_suite.tables import format_cell_table


@pytest.mark.parametrize(
    ("name", "has_effect"),
    [
        ("rare 95/5 clean small", False),
        ("skewed 95/5 outliers small", False),
        ("zero_inflated strata clean small", True),
        ("normal clusters cluster_level small", True),
        ("count confounded outliers small", True),
        ("heavy_tailed poor_overlap clean small", False),
    ],
)
def test_coverage_in_hard_cell(name, has_effect):
    metrics = simulate_cell(Cell(*name.split()), "catebench", range(100), has_effect)
    assert metrics["answer_count"] >= 90
    assert metrics["coverage"] >= 0.9
    assert not metrics["error_ratio"] > 1.1  # NaN under confounding


def test_power_in_plain_cell():
    """The unadjusted t-test has a power of 0.5."""
    metrics = simulate_cell(Cell("normal", "50/50", "clean", "small"), "catebench", range(200), has_effect=True)
    assert metrics["rejection_rate"] > 0.58
    assert metrics["error_ratio"] < 0.9


def test_fraction_has_every_pair_of_levels():
    def list_pairs(cells):
        return {pair for cell in cells for pair in combinations(cell, 2)}

    assert list_pairs(list_cells(full_factorial=True)) - list_pairs(list_cells()) == {("wide", "large")}


def test_cell_table_marks_missed_targets():
    shared = list_cells()[0]._asdict() | {"method": "catebench", "draw_count": 400, "answer_count": 400}
    with_effect = {"has_effect": True, "coverage": 0.91, "rejection_rate": 0.6, "error_ratio": 0.8}
    without_effect = {"has_effect": False, "coverage": 0.95, "rejection_rate": 0.05, "error_ratio": 1.2}
    table = format_cell_table(pd.DataFrame([shared | with_effect, shared | without_effect]))
    assert table.endswith("| **91.0%** | 5.0% | **1.20** | 60% | 0% |")
