"""Users' tables: reading a file, the average effect, and the batched bootstrap."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from catebench.api.cate import CATE
from catebench.config.options import load_config_option
from catebench.runner.table_inputs import read_table_input

from .timing import BenchmarkResult, get_peak_megabytes, measure_time, run_in_subprocess


def _time_read(path: Path) -> float:
    dgp = load_config_option("dgp", "table") | {"path": str(path), "outcome": "y", "treatment": "w", "covariates": "x*"}
    return measure_time(lambda: read_table_input(dgp), 3)[0]


def _benchmark_read(row_count: int) -> BenchmarkResult:
    from sklearn.preprocessing import StandardScaler

    def read_with_pandas() -> np.ndarray:
        return StandardScaler().fit_transform(pd.get_dummies(pd.read_csv(path).filter(like="x")))

    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(row_count, 18)).round(4)).add_prefix("x")
    table["x18"] = rng.choice(list("abcdef"), row_count)
    table["x19"] = rng.choice(["yes", "no"], row_count)
    table["w"] = rng.integers(2, size=row_count)
    table["y"] = rng.normal(size=row_count)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        table.to_csv(path, index=False)
        seconds, megabytes = run_in_subprocess(_time_read, path)
        reference_seconds, _ = measure_time(read_with_pandas, 3)
    case = f"read, check and code a CSV of {row_count:,} x 22"
    return BenchmarkResult(case, "pandas and StandardScaler", seconds, reference_seconds, "", megabytes)


def _simulate_confounded(row_count: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return outcomes, treatments and covariates with an average effect of 1."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 10))
    confounder = np.cos(2 * x[:, 0]) + np.maximum(x[:, 1], x[:, 2]) - np.where(x[:, 3] > 1, 1, 0)
    w = (rng.random(row_count) < expit(confounder - 0.5)).astype(int)
    return confounder + w * (1 + x[:, 4]) + rng.normal(size=row_count), w, x


def _estimate_ate_with_catebench(y: np.ndarray, w: np.ndarray, x: np.ndarray) -> float:
    return CATE("zero").fit(y, w, x).ate()


def _estimate_ate_with_econml(y: np.ndarray, w: np.ndarray, x: np.ndarray) -> float:
    from econml.dr import LinearDRLearner
    from lightgbm import LGBMClassifier, LGBMRegressor

    tree_params: dict[str, Any] = {"num_leaves": 8, "verbose": -1}
    model = LinearDRLearner(
        model_propensity=LGBMClassifier(**tree_params),
        model_regression=LGBMRegressor(**tree_params),
        cv=5,
        random_state=0,
    )
    return float(model.fit(y, w, W=x).ate())


def _measure_ate(estimate_ate: Callable[..., float], row_count: int, repeat_count: int) -> tuple[float, float]:
    """Return the seconds per estimate, and the root mean squared error."""
    estimate_ate(*_simulate_confounded(1000, 0))  # imports the libraries
    seconds, estimates = measure_time(
        lambda: [estimate_ate(*_simulate_confounded(row_count, seed)) for seed in range(repeat_count)]
    )
    return seconds / repeat_count, np.sqrt(np.mean((np.array(estimates) - 1) ** 2))


def _benchmark_ate(row_count: int, repeat_count: int) -> BenchmarkResult:
    (seconds, rmse), megabytes = run_in_subprocess(_measure_ate, _estimate_ate_with_catebench, row_count, repeat_count)
    reference_seconds, reference_rmse = _measure_ate(_estimate_ate_with_econml, row_count, repeat_count)
    case = f"average effect, {row_count:,} confounded rows"
    note = f"RMSE {rmse:.3f} against {reference_rmse:.3f}"
    return BenchmarkResult(case, "EconML LinearDRLearner, LightGBM", seconds, reference_seconds, note, megabytes)


def _benchmark_bootstrap(replicate_count: int) -> BenchmarkResult:
    y, w, x = _simulate_confounded(1000, 0)
    model = CATE("t", bootstrap=replicate_count).fit(y, w, x)
    seconds, _ = measure_time(lambda: model.effect_interval(x))
    megabytes = get_peak_megabytes()
    resamples = np.random.default_rng(0).integers(len(y), size=(replicate_count, len(y)))
    sequential_seconds, _ = measure_time(
        lambda: [CATE("t").fit(y[indices], w[indices], x[indices]).effect(x) for indices in resamples]
    )
    case = f"{replicate_count} bootstrap refits of a neural T-learner"
    return BenchmarkResult(case, "the same, in turn", seconds, sequential_seconds, "", megabytes)


def run(quick: bool) -> list[BenchmarkResult]:
    """Run the benchmarks, on small cases if `quick`."""
    if quick:
        return [_benchmark_read(20_000), _benchmark_ate(2000, 1), run_in_subprocess(_benchmark_bootstrap, 2)[0]]
    return [
        _benchmark_read(3000),
        _benchmark_read(500_000),
        _benchmark_ate(1000, 50),
        _benchmark_ate(20_000, 30),
        run_in_subprocess(_benchmark_bootstrap, 20)[0],
    ]
