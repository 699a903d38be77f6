"""Measurement of wall time and peak memory, and the record of a benchmark result."""

import os
import resource
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
TRAIN_SCRIPT = str(Path(__file__).resolve().parents[2] / "train.py")


class BenchmarkResult(NamedTuple):
    """The result of one benchmark case, which is one row of the printed table."""

    case: str
    peer: str
    ours_seconds: float
    peer_seconds: float
    note: str = ""
    peak_megabytes: float | None = None  # the peak memory of our whole process


class ResourceUsage(NamedTuple):
    """The wall time and peak memory of a process."""

    seconds: float
    peak_megabytes: float


def measure_time(function: Callable[[], T], repeat_count: int = 1) -> tuple[float, T]:
    """Call `function` `repeat_count` times, and return the minimum wall time in seconds and the last result."""
    durations = []
    for _ in range(repeat_count):
        start_time = perf_counter()
        result = function()
        durations.append(perf_counter() - start_time)
    return min(durations), result


def run_in_subprocess(function: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    """Call `function` in a new process. Return its result and the peak megabytes of that process or its children."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        return pool.submit(_call_with_peak_memory, function, *arguments).result()


def _call_with_peak_memory(function: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    return function(*arguments), get_peak_megabytes()


def get_peak_megabytes() -> float:
    """Return the peak resident megabytes of this process or its largest child.

    The peak never decreases, so call this in a new process, and before running the peer.
    """
    max_rss = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return max_rss / (1e6 if sys.platform == "darwin" else 1e3)


def time_python_command(arguments: list[str], repeat_count: int = 1, check: bool = True, **environment: str) -> float:
    """Return the minimum seconds of ``python ARGUMENTS`` over `repeat_count` runs, with added `environment`."""
    command = [sys.executable, *arguments]
    variables = os.environ | environment
    return measure_time(lambda: subprocess.run(command, capture_output=True, check=check, env=variables), repeat_count)[
        0
    ]


def _time_train_command(arguments: str, environment: dict[str, str]) -> float:
    with TemporaryDirectory() as output_directory:
        command = [TRAIN_SCRIPT, *arguments.split(), f"output_dir={output_directory}"]
        return time_python_command(command, repeat_count=1, check=True, **environment)


def measure_train_command(arguments: str, **environment: str) -> ResourceUsage:
    """Measure ``python train.py ARGUMENTS`` with an empty output directory and added `environment` variables."""
    return ResourceUsage(*run_in_subprocess(_time_train_command, arguments, environment))
