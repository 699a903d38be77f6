"""The terminal output of runs and sweeps."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from catebench.benchmark.job_result import JobResult, JobStatus
from catebench.core import progress
from catebench.reporting.tables import ResultGroup, build_run_table, format_number, group_results

CONSOLE = Console(highlight=False)

_MAX_PRINTED_EXPERIMENTS = 30  # with more, only their mean is printed; results.csv has them all
_STATUS_STYLES = {
    JobStatus.FINISHED: "green",
    JobStatus.CACHED: "dim",
    JobStatus.SKIPPED: "yellow",
    JobStatus.FAILED: "red",
}


def print_message(text: str, style: str = "") -> None:
    """Print `text` in a Rich `style`, without interpreting markup or inserting line breaks."""
    CONSOLE.print(Text(text, style), soft_wrap=True)


@contextmanager
def show_progress(run_name: str, enabled: bool = True) -> Iterator[None]:
    """Display the progress reports of the block as a progress bar, if `enabled` and the output is a terminal."""
    columns = [SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()]
    with Progress(*columns, console=CONSOLE, transient=True, disable=not (enabled and CONSOLE.is_terminal)) as bar:
        task_id = bar.add_task(run_name, total=None)

        def update_bar(update: progress.ProgressUpdate) -> None:
            # Rich stops the elapsed time when a task completes, which would be at the end of the first phase.
            total = update.total * 1.001 or 1
            bar.update(task_id, description=f"{run_name}: {update.phase}", completed=update.done, total=total)

        with progress.subscribe(update_bar):
            yield


def print_table(frame: pd.DataFrame, caption: str, label_column_count: int = 1) -> None:
    """Print `frame` with its first `label_column_count` columns aligned left, and the others aligned right."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for column_index, name in enumerate(frame.columns):
        is_label = column_index < label_column_count
        table.add_column(Text(str(name)), justify="left" if is_label else "right", overflow="fold")
    for row in frame.itertuples(index=False):
        table.add_row(*(Text(format_number(cell) if isinstance(cell, float) else str(cell)) for cell in row))
    print_message(f"\n{caption}", "bold")
    CONSOLE.print(table)


def print_run_header(run_name: str, data_name: str, row_count: int, experiment_count: int) -> None:
    """Print the name of a benchmark run and the size of its data set."""
    noun = "experiments" if experiment_count > 1 else "experiment"
    print_message(f"{run_name}\nData: {data_name}, {row_count:,} rows in {experiment_count} {noun}")


def print_run_results(results: pd.DataFrame, estimator_metrics: dict[str, float]) -> None:
    """Print the scores of one benchmark run, and the `estimator_metrics` of its first fit."""
    group = next(group_results(results))
    root_pehe = group.build_root_pehe_table()
    if root_pehe is None:
        _print_run_table(results, group)
    else:
        print_table(root_pehe.T.rename_axis("").reset_index(), f"{group.name} on {group.data_name}")
    metrics = estimator_metrics
    if "observed_loss" in results:
        metrics = {"observed_loss": results["observed_loss"].mean()} | metrics
    if metrics:
        caption = f"About the fit: experiment {results['experiment'].iloc[0]}"
        print_table(pd.DataFrame(metrics.items(), columns=["", "value"]), caption)


def print_job_result(job_result: JobResult) -> None:
    """Print one line with the status of a sweep's job, and its error message, mean MSE or observed loss."""
    detail = job_result.reason or ""
    if mse_values := [record["mse"] for record in job_result.results]:
        detail = f"MSE {format_number(sum(mse_values) / len(mse_values))}"
    if job_result.observed_loss is not None:
        detail = f"observed loss {format_number(job_result.observed_loss)}"
    status = Text(f"{job_result.status:9}", _STATUS_STYLES[job_result.status])
    CONSOLE.print(Text.assemble(status, f"{job_result.name}: {detail}".removesuffix(": ")), soft_wrap=True)


def print_sweep_results(results: pd.DataFrame, verdicts: pd.DataFrame) -> None:
    """Print the ranked methods of each result group, and the `verdicts` that are based on several draws."""
    for group in group_results(results):
        print_table(_build_sweep_table(group), group.caption)
    if verdicts.empty:
        return
    verdicts = verdicts[verdicts["overall"] & (verdicts["draws"] > 1)]
    for (dgp, setting, data_name), subset in verdicts.groupby(["dgp", "setting", "data"], sort=False):
        caption = f"The paper's claims: {dgp} {setting} on {data_name}, with 95% intervals"
        print_table(subset[["claim", "verdict", "value", "low", "high"]], caption, label_column_count=2)


def print_table_job_losses(job_results: Sequence[JobResult]) -> None:
    """Print the table jobs among `job_results` by increasing observed loss, if there are several."""
    rows = [(job.name, job.observed_loss) for job in job_results if job.observed_loss is not None]
    if len(rows) > 1:
        table = pd.DataFrame(rows, columns=["job", "observed_loss"]).sort_values("observed_loss", kind="stable")
        print_table(table, "Held-out loss less that of predicting zero: on the same rows, lower is better")


def print_status_counts(job_results: Sequence[JobResult]) -> None:
    """Print the number of jobs with each status."""
    counts = Counter(job_result.status for job_result in job_results)
    print_message("\n" + ", ".join(f"{count} {status}" for status, count in counts.items()))


def print_output_locations(directory: Path, mlflow_location: str) -> None:
    """Print the output `directory`, its report if it has one, and the command or URI that opens the MLflow UI."""
    print_message(f"Results: {directory}")
    if (directory / "report.html").exists():
        print_message(f"Report:  {directory / 'report.html'}")
    print_message(f"MLflow:  {mlflow_location}")


def _print_run_table(results: pd.DataFrame, group: ResultGroup) -> None:
    table = build_run_table(results).drop(columns=["data", "ate_error"])
    table[["mse", "mse_zero", "mse_constant"]] *= group.mse_factor
    method = f"{results['learner'].iloc[0]}-{results['transfer'].iloc[0]}"
    headers = {"n_train": "rows", "mse": method, "mse_zero": "zero", "mse_constant": "constant"}
    if group.varies_sample_size:
        table = table.drop(columns="experiment").groupby("n_train", as_index=False).mean()
        caption = f"{group.caption}, over {results['experiment'].nunique()} new experiments"
        print_table(table.rename(columns=headers), caption, label_column_count=0)
        return
    mean_row = {"experiment": "mean", **table.mean(numeric_only=True), "n_train": round(table["n_train"].mean())}
    if len(table) > _MAX_PRINTED_EXPERIMENTS:
        table = table.head(0)
    print_table(pd.concat([table, pd.DataFrame([mean_row])]).rename(columns=headers), group.caption)


def _build_sweep_table(group: ResultGroup) -> pd.DataFrame:
    table = group.build_mse_table()
    if not group.varies_sample_size:
        table = table[["mean"]]
    if (root_pehe := group.build_root_pehe_table()) is not None:
        table = table.join(root_pehe.filter(["root PEHE", "median", "ATE error", "coverage"]))
    sort_column = "mean"
    if "observed_loss" in group.results:  # a hyperparameter search must not be ranked by true effects
        sort_column = "observed_loss"
        table = table.join(group.mse_factor * group.results.groupby("method")["observed_loss"].mean())
    return table.sort_values(sort_column).reset_index()
