"""BART against dbarts and compiled bartz: one chain of 200 trees on one core, on Friedman's function in 25 columns.

Our time is that of the shortest chain, of 1, 1.5, 2, 4 or 8 times the peer's sweeps, whose test error is no worse.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from catebench.trees.bart.diagnostics import compute_effective_sample_size

from . import bart_fits
from .timing import BenchmarkResult, run_in_subprocess

SWEEPS_BY_ROW_COUNT = {747: 1000, 10_000: 500, 100_000: 150}  # burn-in sweeps; as many draws are stored
SWEEP_FACTORS = (1, 1.5, 2, 4, 8)
TEST_ROW_COUNT = 200


class Measurement(NamedTuple):
    """The cost and the accuracy of one fit."""

    seconds: float
    peak_megabytes: float
    rmse: float
    ess_per_second: float


def simulate_friedman(row_count: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return covariates of shape (row_count, 25), outcomes and true means from Friedman's function."""
    rng = np.random.default_rng([seed, row_count])
    x = rng.random((row_count, 25))
    mean = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]
    return x, mean + rng.normal(size=row_count), mean


@cache
def measure_fit(implementation: str, row_count: int, sweep_count: int) -> Measurement:
    """Measure one fit of `implementation`, with `sweep_count` burn-in sweeps and as many draws."""
    x, y, _ = simulate_friedman(row_count, 0)
    x_test, _, true_mean = simulate_friedman(TEST_ROW_COUNT, 1)
    # A direct child process would inherit this process's peak memory.
    result, _ = run_in_subprocess(bart_fits.run_fit, implementation, x, y, x_test, sweep_count)
    ess = np.median([compute_effective_sample_size(draws[None]) for draws in result.draws.T])
    rmse = np.sqrt(np.mean((result.draws.mean(axis=0) - true_mean) ** 2))
    return Measurement(result.seconds, result.peak_megabytes, rmse, float(ess / result.seconds))


def run(quick: bool) -> list[BenchmarkResult]:
    """Compare with each installed peer, on the smallest data set only if `quick`."""
    peers = [peer for peer in ("dbarts", "bartz") if bart_fits.is_installed(peer)]
    cases = list(SWEEPS_BY_ROW_COUNT.items())
    results = []
    for row_count, sweep_count in cases[:1] if quick else cases:
        measurement = measure_fit("catebench", row_count, sweep_count)
        if not peers:
            results.append(_make_result(row_count, measurement, "install dbarts (R) or bartz to compare"))
        results += [_compare_with_peer(peer, row_count, sweep_count) for peer in peers]
    if not quick:
        results.append(_make_result(10**6, measure_fit("catebench", 10**6, 50), "100 sweeps"))
    return results


def _compare_with_peer(peer: str, row_count: int, sweep_count: int) -> BenchmarkResult:
    equal_sweeps = measure_fit("catebench", row_count, sweep_count)
    reference = measure_fit(peer, row_count, sweep_count)
    for sweep_factor in SWEEP_FACTORS:
        equal_error = measure_fit("catebench", row_count, int(sweep_factor * sweep_count))
        if equal_error.rmse <= reference.rmse:
            break
    note = (
        f"RMSE {equal_error.rmse:.3f} in {sweep_factor}x the sweeps, peer {reference.rmse:.3f}; in the same sweeps "
        f"{equal_sweeps.seconds:.2f} s, RMSE {equal_sweeps.rmse:.3f}, ESS/s {equal_sweeps.ess_per_second:.3g}, "
        f"peer {reference.ess_per_second:.3g}"
    )
    return _make_result(row_count, equal_error, note, peer, reference.seconds)


def _make_result(
    row_count: int, measurement: Measurement, note: str, peer: str = "none", peer_seconds: float = float("nan")
) -> BenchmarkResult:
    return BenchmarkResult(
        f"BART, {row_count:,} rows", peer, measurement.seconds, peer_seconds, note, measurement.peak_megabytes
    )
