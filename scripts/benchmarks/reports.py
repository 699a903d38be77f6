"""What ``dgp=table`` does after its fit: the held-out findings, and the report."""

from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from matplotlib.figure import Figure

from catebench.api.cate import CATE
from catebench.api.methods import resolve_method
from catebench.config.instantiate import instantiate
from catebench.config.options import load_config_option
from catebench.runner.table_inputs import sort_by_content
from catebench.tabular.encoder import encode_table

from .timing import BenchmarkResult, get_peak_megabytes, measure_time, run_in_subprocess


def _render_minimal_figures(figure_count: int) -> None:
    for _ in range(figure_count):
        figure = Figure(layout="constrained")
        figure.subplots().plot(range(10))
        figure.savefig(BytesIO(), format="svg")


def _measure_analysis(method_name: str, experiment_count: int, row_count: int) -> list[BenchmarkResult]:
    settings = {"experiments": experiment_count, "rows": row_count, "test_rows": 1}
    data = instantiate(load_config_option("dgp", "sites") | settings, seed=0).train
    table = sort_by_content(encode_table(data.y, data.w, data.x, experiment=data.experiment))
    learner, transfer = method_name.split("-")
    fit_seconds, model = measure_time(lambda: CATE().fit_encoded(table, resolve_method(learner, transfer)))
    analysis_seconds, analysis = measure_time(model.analyze)
    with TemporaryDirectory() as directory:
        report_seconds, path = measure_time(lambda: analysis.write_report(Path(directory, "report.html")))
        figure_count = path.read_text().count("<img")
    figure_seconds, _ = measure_time(lambda: _render_minimal_figures(figure_count))
    case = f"{method_name}, {experiment_count} experiments of {row_count:,}"
    return [
        BenchmarkResult(
            f"Fit and findings: {case}",
            "the fit alone",
            fit_seconds + analysis_seconds,
            fit_seconds,
            "",
            get_peak_megabytes(),
        ),
        BenchmarkResult("Its page", f"{figure_count} bare Matplotlib figures", report_seconds, figure_seconds),
    ]


def _measure_after_warm_up(method_name: str, experiment_count: int, row_count: int) -> list[BenchmarkResult]:
    _measure_analysis(method_name, 2, 210)  # imports the libraries
    return _measure_analysis(method_name, experiment_count, row_count)


def run(quick: bool) -> Iterator[BenchmarkResult]:
    """Run the benchmarks, on one small case if `quick`."""
    cases = [("t_lm-none", 3, 300)] if quick else [("auto-auto", 5, 700), ("t-multi_head", 30, 9000)]
    for case in cases:
        yield from run_in_subprocess(_measure_after_warm_up, *case)[0]
