"""Sweeps: the speedup from a second worker, and the overhead of MLflow and of the report."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, NamedTuple
from unittest.mock import patch

from .timing import BenchmarkResult, measure_time, measure_train_command, run_in_subprocess


class SweepProfile(NamedTuple):
    """The wall time of a sweep, and of two of its parts."""

    logging_seconds: float  # inside MLflow, including its import and the creation of its database
    report_seconds: float
    total_seconds: float


def _record_durations(function: Callable, durations: list[float]) -> Callable:
    """Wrap `function` so that each call appends its seconds to `durations`."""

    def call_with_timer(*arguments: Any) -> Any:
        seconds, result = measure_time(lambda: function(*arguments))
        durations.append(seconds)
        return result

    return call_with_timer


def _profile_sweep(arguments: str) -> SweepProfile:
    from catebench.cli.main import main
    from catebench.reporting import sweep_report
    from catebench.runner.tracking import runs, server

    logging_durations: list[float] = []
    report_durations: list[float] = []

    @contextmanager
    def time_mlflow_call(output_directory: Path, server_uri: str | None) -> Iterator[None]:
        start_time = perf_counter()
        with server.translate_mlflow_errors(output_directory, server_uri):
            yield
        logging_durations.append(perf_counter() - start_time)

    write_report = _record_durations(sweep_report.write_sweep_report, report_durations)
    with (
        TemporaryDirectory() as output_directory,
        patch.object(runs, "translate_mlflow_errors", time_mlflow_call),  # it encloses every call of the client
        patch.object(runs, "connect_to_store", _record_durations(server.connect_to_store, logging_durations)),
        patch.object(sweep_report, "write_sweep_report", write_report),
        redirect_stdout(StringIO()),
    ):
        sys.argv[1:] = [*arguments.split(), f"output_dir={output_directory}"]
        total_seconds, _ = measure_time(main)
    return SweepProfile(sum(logging_durations), sum(report_durations), total_seconds)


def _profile_sweep_on_one_thread(arguments: str) -> SweepProfile:
    with patch.dict("os.environ", OMP_NUM_THREADS="1"):
        return _profile_sweep(arguments)


def run(quick: bool) -> Iterator[BenchmarkResult]:
    """Yield the results for two workers, logging and the report, from a small sweep if `quick`."""
    arguments = "-m dgp=sites learner=t,y" if quick else "preset=table1 repeats=2"
    parallel_arguments = f"{arguments} hydra/launcher=joblib hydra.launcher.n_jobs=2"
    parallel_seconds, peak_megabytes = measure_train_command(parallel_arguments, OMP_NUM_THREADS="2")
    profile, _ = run_in_subprocess(_profile_sweep_on_one_thread, arguments)
    serial_seconds = profile.total_seconds
    case = f"`{arguments}`, two workers"
    yield BenchmarkResult(case, "one worker", parallel_seconds, serial_seconds, "one thread per worker", peak_megabytes)
    for component, seconds in (("logging", profile.logging_seconds), ("the report", profile.report_seconds)):
        note = f"{seconds / serial_seconds:.1%}"
        yield BenchmarkResult(f"of one worker's time, {component}", "the whole sweep", seconds, serial_seconds, note)
