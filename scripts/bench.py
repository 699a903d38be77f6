"""Time catebench and its peers in the same run: `python scripts/bench.py [NAME ...] [--quick]`."""

import argparse
import platform
import sys
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from catebench.core.parallel import get_thread_count
from catebench.reporting.tables import format_number

if TYPE_CHECKING:  # `scripts` is importable only after `main` extends sys.path
    from scripts.benchmarks.timing import BenchmarkResult

SCRIPTS_DIRECTORY = Path(__file__).resolve().parent
TABLE_HEADER = "| Case | Peer | Ours, s | Peer, s | Ratio | Notes |\n|---|---|---:|---:|---:|---|"


def list_benchmarks() -> list[str]:
    """List the modules that define ``run(quick)``, without importing them."""
    paths = (SCRIPTS_DIRECTORY / "benchmarks").glob("*.py")
    return sorted(path.stem for path in paths if "\ndef run(quick" in path.read_text())


def print_rows(results: Iterable["BenchmarkResult"]) -> None:
    """Print each of `results` as a Markdown table row, as soon as it is available."""
    for result in results:
        notes = [result.note] if result.note else []
        if result.peak_megabytes:
            notes.append(f"{result.peak_megabytes:,.0f} MB")
        speedup = result.peer_seconds / result.ours_seconds
        numbers = map(format_number, (result.ours_seconds, result.peer_seconds, speedup))
        cells = [result.case, result.peer, *numbers, "; ".join(notes)]
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    """Run the benchmarks that the command line names."""
    names = list_benchmarks()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(names)}; default: all")
    parser.add_argument("--quick", action="store_true", help="use small sizes, as a smoke test")
    arguments = parser.parse_args()
    if unknown_names := set(arguments.names) - set(names):
        parser.error(f"{', '.join(unknown_names)} is unknown: choose from {', '.join(names)}")
    sys.path.insert(0, str(SCRIPTS_DIRECTORY.parent))
    print(f"{platform.platform()}, {get_thread_count()} threads", flush=True)
    for name in arguments.names or names:
        print(f"\n{name}\n\n{TABLE_HEADER}", flush=True)
        print_rows(import_module(f"scripts.benchmarks.{name}").run(arguments.quick))


if __name__ == "__main__":
    main()
