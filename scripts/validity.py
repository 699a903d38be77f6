"""Simulate the validity of the average effect, and print the tables of docs/validity.md.

Run it from the repository root as ``python -m scripts.validity``. Each finished cell is appended to the results file,
and a later run with the same file skips it.
"""

import argparse
import json
from pathlib import Path

import pandas as pd

from catebench.core.blas import limit_blas_threads
from scripts.validity_suite import decisions, tables
from scripts.validity_suite.cells import list_cells
from scripts.validity_suite.methods import METHODS
from scripts.validity_suite.simulation import simulate_cell, simulate_null_reports


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a JSON Lines file, which is created or extended")
    parser.add_argument(
        "--method",
        choices=[*METHODS, "report", "decisions"],
        default="catebench",
        help="grf needs Rscript with that package on the PATH; report analyzes null data with t_lm; "
        "decisions covers policies, estimands and subgroups",
    )
    parser.add_argument("--draws", type=int, default=400, help="per cell and hypothesis; 0 only prints the tables")
    parser.add_argument("--levels", nargs="+", default=[], help="only the cells with all of these, such as rare 95/5")
    parser.add_argument("--full-factorial", action="store_true", help="all 336 cells")
    return parser.parse_args()


def read_records(path: Path) -> list[dict]:
    """Read the results so far."""
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def run_missing_cells(arguments: argparse.Namespace) -> None:
    """Simulate the selected cells that the results file lacks."""
    records = read_records(arguments.results)
    seeds = range(arguments.draws)
    hypotheses = {"catebench": (True, False), "report": (False,)}.get(arguments.method, (True,))
    for cell in list_cells(arguments.full_factorial):
        for has_effect in hypotheses:
            key = cell._asdict() | {"method": arguments.method, "has_effect": has_effect}
            if not set(arguments.levels) <= set(cell) or any(key.items() <= record.items() for record in records):
                continue
            if arguments.method == "report":
                metrics = simulate_null_reports(cell, seeds)
            else:
                metrics = simulate_cell(cell, arguments.method, seeds, has_effect)
            with arguments.results.open("a") as file:
                print(json.dumps(key | metrics), file=file)


def run_missing_decision_designs(arguments: argparse.Namespace) -> None:
    """Simulate the designs of ``--method decisions`` that the results file lacks."""
    finished = {record["design"] for record in read_records(arguments.results) if record["method"] == "decisions"}
    for design in decisions.DESIGNS:
        if design not in finished and set(arguments.levels) <= {design}:
            coverage = decisions.simulate_coverage(design, arguments.draws)
            with arguments.results.open("a") as file:
                print(json.dumps({"method": "decisions", "design": design, "intervals": coverage}), file=file)


def main() -> None:
    """Run the simulations, then print a table for each kind of result."""
    arguments = parse_arguments()
    if arguments.draws:
        with limit_blas_threads():
            (run_missing_decision_designs if arguments.method == "decisions" else run_missing_cells)(arguments)
    records = read_records(arguments.results)
    if coverage := {record["design"]: record["intervals"] for record in records if record["method"] == "decisions"}:
        print(pd.DataFrame(coverage).round(3).to_string(), end="\n\n")
    results = pd.DataFrame([record for record in records if record["method"] != "decisions"])
    methods = set(results.get("method", ()))
    if "catebench" in methods:
        print(tables.format_cell_table(results), end="\n\n")
    if methods - {"catebench", "report"}:
        print(tables.format_method_table(results), end="\n\n")
    if "report" in methods:
        print(tables.format_report_table(results))


if __name__ == "__main__":
    main()
