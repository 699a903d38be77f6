"""One BART fit by catebench or a peer, in a new process on one core.

    python bart_fits.py catebench|bartz DIRECTORY COLUMN_COUNT SWEEP_COUNT
    Rscript bart_dbarts.R DIRECTORY COLUMN_COUNT SWEEP_COUNT

Each reads the float64 files ``x``, ``y`` and ``x_test``, and runs one chain of 200 trees with SWEEP_COUNT burn-in
sweeps and as many draws. It writes the float64 file ``output``: the seconds to fit and predict, its peak megabytes
(0 if unknown), then the draws in the shape (draw_count, test_row_count).
"""

import os
import resource
import shutil
import subprocess
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import NamedTuple

import numpy as np


class FitResult(NamedTuple):
    """The contents of the file ``output``."""

    seconds: float
    peak_megabytes: float
    draws: np.ndarray  # of shape (draw_count, test_row_count)


def is_installed(implementation: str) -> bool:
    """Return whether `implementation`, a Python package or R's ``"dbarts"``, is installed."""
    if implementation != "dbarts":
        return find_spec(implementation) is not None
    command = ["Rscript", "-e", "library(dbarts)"]
    return bool(shutil.which("Rscript")) and subprocess.run(command, capture_output=True).returncode == 0


def run_fit(implementation: str, x: np.ndarray, y: np.ndarray, x_test: np.ndarray, sweep_count: int) -> FitResult:
    """Fit `x` and `y` in a subprocess, and predict `x_test`.

    Parameters
    ----------
    implementation : {"catebench", "bartz", "dbarts"}
        The BART package.
    x, y, x_test : ndarray
        Of shapes (row_count, column_count), (row_count,) and (test_row_count, column_count).
    sweep_count : int
        The number of burn-in sweeps, and of draws.
    """
    script_path = Path(__file__)
    if implementation == "dbarts":
        command = ["Rscript", str(script_path.with_name("bart_dbarts.R"))]
    else:
        command = [sys.executable, str(script_path), implementation]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with TemporaryDirectory() as directory:
        for name, values in (("x", x), ("y", y), ("x_test", x_test)):
            np.asarray(values, np.float64).tofile(Path(directory, name))
        subprocess.run([*command, directory, str(x.shape[1]), str(sweep_count)], check=True, env=environment)
        output = np.fromfile(Path(directory, "output"))
    return FitResult(output[0], output[1], output[2:].reshape(sweep_count, len(x_test)))


def _prepare_catebench(x: np.ndarray, y: np.ndarray, x_test: np.ndarray, sweep_count: int) -> Callable[[], np.ndarray]:
    from catebench import BART

    BART(burn_in=0, draws=1).fit(x[:50], y[:50])  # warm-up: loads the compiled code
    return lambda: BART(burn_in=sweep_count, draws=sweep_count).fit(x, y).predict_draws(x_test)


def _prepare_bartz(x: np.ndarray, y: np.ndarray, x_test: np.ndarray, sweep_count: int) -> Callable[[], np.ndarray]:
    from bartz.BART import gbart

    def fit_predict() -> np.ndarray:
        model = gbart(x, y, x_test=x_test, ntree=200, nskip=sweep_count, ndpost=sweep_count, printevery=None)
        return np.asarray(model.yhat_test)

    fit_predict()  # warm-up: JAX compiles for these exact shapes
    return fit_predict


def _main(implementation: str, directory: str, column_count: str, sweep_count: str) -> None:
    if hasattr(os, "sched_setaffinity"):  # JAX has no setting that limits it to one thread
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    x = np.fromfile(Path(directory, "x")).reshape(-1, int(column_count))
    y = np.fromfile(Path(directory, "y"))
    x_test = np.fromfile(Path(directory, "x_test")).reshape(-1, int(column_count))
    prepare_fit = {"catebench": _prepare_catebench, "bartz": _prepare_bartz}[implementation]
    fit_predict = prepare_fit(x, y, x_test, int(sweep_count))
    start_time = perf_counter()
    draws = fit_predict()
    seconds = perf_counter() - start_time
    rss_units_per_megabyte = 1e6 if sys.platform == "darwin" else 1e3
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / rss_units_per_megabyte
    np.append([seconds, peak_megabytes], draws).tofile(Path(directory, "output"))


if __name__ == "__main__":
    _main(*sys.argv[1:])
