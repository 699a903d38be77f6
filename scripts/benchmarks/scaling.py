"""How time and memory scale with ten times the rows, experiments or repeats."""

from collections.abc import Iterator
from functools import partial

from catebench.api.methods import resolve_method
from catebench.config.instantiate import instantiate
from catebench.config.options import load_config_option

from .timing import BenchmarkResult, ResourceUsage, measure_time, measure_train_command, run_in_subprocess

METHODS = [("t", "multi_head"), ("y", "none"), ("t_rf", "none"), ("terms", "hierarchical"), ("bcf", "hierarchical")]
BASE_EXPERIMENT_COUNT = 5


def _time_fit(method: tuple[str, str], experiment_count: int, row_count: int) -> float:
    settings = {"experiments": experiment_count, "rows": row_count, "test_rows": 1}
    data = instantiate(load_config_option("dgp", "sites") | settings, seed=0).train
    resolve_method(*method).build_estimator(0).fit(data[data.experiment < 2][::20])  # imports the libraries
    return measure_time(partial(resolve_method(*method).build_estimator(0).fit, data))[0]


def _measure_fit(method: tuple[str, str], experiment_count: int, row_count: int) -> ResourceUsage:
    return ResourceUsage(*run_in_subprocess(_time_fit, method, experiment_count, row_count))


def _compare_usage(case: str, scaled: ResourceUsage, base: ResourceUsage) -> BenchmarkResult:
    time_ratio = scaled.seconds / base.seconds
    memory_ratio = scaled.peak_megabytes / base.peak_megabytes
    note = f"{time_ratio:.1f}x the time, {memory_ratio:.1f}x the memory"
    return BenchmarkResult(case, "a tenth of it", scaled.seconds, base.seconds, note, scaled.peak_megabytes)


def run(quick: bool) -> Iterator[BenchmarkResult]:
    """Yield one result per method and scaled dimension, or one method on small data if `quick`."""
    base_row_count = 400 if quick else 2000
    scaled_sizes = [(BASE_EXPERIMENT_COUNT, 10 * base_row_count), (10 * BASE_EXPERIMENT_COUNT, base_row_count)]
    for method in METHODS[:1] if quick else METHODS:
        base_usage = _measure_fit(method, BASE_EXPERIMENT_COUNT, base_row_count)
        for experiment_count, row_count in scaled_sizes:
            case = f"{'-'.join(method)}, {experiment_count} experiments of {row_count:,}"
            yield _compare_usage(case, _measure_fit(method, experiment_count, row_count), base_usage)
    arguments = f"learner=t transfer=multi_head dgp=sites dgp.rows={base_row_count}"
    scaled_usage = measure_train_command(f"{arguments} repeats=20")
    base_usage = measure_train_command(f"{arguments} repeats=2")
    yield _compare_usage(f"`{arguments} repeats=20`", scaled_usage, base_usage)
