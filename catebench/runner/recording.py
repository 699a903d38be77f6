"""Storage of a benchmark run's result in its output directory and in MLflow."""

from pathlib import Path

import pandas as pd

from catebench.core.files import write_file
from catebench.reporting.csv import write_csv
from catebench.reporting.tables import build_run_table, group_results
from catebench.runner.benchmark_job import RunResult
from catebench.runner.tracking.runs import MetricPoint, TrackedRun

_LOGGED_SCORES = ["mse", "mse_zero", "mse_constant", "ate_error", "coverage", "width", "observed_loss"]


def write_run_result(run_result: RunResult, directory: Path) -> None:
    """Write ``results.csv`` and the estimator's artifacts to `directory`."""
    write_csv(run_result.results, directory / "results.csv")
    for name, content in run_result.artifacts.files.items():
        write_file(directory / name, content)


def log_run_result(run_result: RunResult, directory: Path, run: TrackedRun) -> None:
    """Log `run_result` to `run`, with the files that `write_run_result` wrote to `directory`."""
    results = run_result.results
    run.set_tags({"data": results["data"].iloc[0], "data_digest": " ".join(run_result.data_digests)})
    mean_scores = results[[name for name in _LOGGED_SCORES if name in results]].mean().dropna().to_dict()
    run.log_metrics(mean_scores | run_result.artifacts.metrics | {"fit_seconds": results["fit_seconds"].sum()})
    run.log_curves([*run_result.curves, *_build_mse_curves(results)])
    run.log_table(build_run_table(results), "mse_table")
    run.log_files(*(directory / name for name in ("results.csv", *run_result.artifacts.files)))


def log_learning_curve(run_result: RunResult, directory: Path, run: TrackedRun) -> None:
    """Plot the learning curve of `run_result` to `directory`, and log the figure to `run`."""
    from catebench.reporting.curves import save_learning_curves

    run.log_files(save_learning_curves(next(group_results(run_result.results)), directory / "learning_curve.png"))


def _build_mse_curves(results: pd.DataFrame) -> list[MetricPoint]:
    """Return MSE curves whose step is the number of training rows."""
    # Distinct labels may sanitize to the same metric name, so each name includes the experiment's number.
    numbers = results.groupby("experiment", sort=False).ngroup() + 1
    names = [
        f"mse_by_experiment/{number:02} {label}" for number, label in zip(numbers, results["experiment"], strict=True)
    ]
    points = results.assign(name=names)
    if results["protocol"].iloc[0] != "all_experiments":
        points = pd.concat([points, results.assign(name="mse_by_rows")])
    mean_mse = points.groupby(["name", "n_train"])["mse"].mean()
    return [MetricPoint(name, row_count, mse) for (name, row_count), mse in mean_mse.items()]
