"""A sweep's report: one self-contained page, and its tables and figures as files."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from catebench.benchmark.claims import evaluate_claims_by_setting
from catebench.benchmark.job_result import JobResult
from catebench.benchmark.paired import compute_mse_ratios, get_replication_unit
from catebench.benchmark.paper import get_published_mse
from catebench.benchmark.results import migrate_results
from catebench.reporting.csv import write_csv
from catebench.reporting.curves import save_learning_curves
from catebench.reporting.page import write_page
from catebench.reporting.paper_claims import VerdictGrid, build_verdict_grid, build_verdict_table
from catebench.reporting.table_export import FormattedRow, export_mse_table, format_mse_rows
from catebench.reporting.tables import ResultGroup, format_number, group_results

_MAX_FILE_STEM_LENGTH = 100


@dataclass
class SweepReport:
    """The contents of a written report.

    Parameters
    ----------
    verdicts : DataFrame
        The rows of ``verdicts.csv``. Empty if no claim could be evaluated.
    tables : dict
        The MSE tables and the verdicts, by file stem.
    paths : list of Path
        All written files.
    """

    verdicts: pd.DataFrame
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    paths: list[Path] = field(default_factory=list)


@dataclass(frozen=True)
class _GroupSection:
    group: ResultGroup
    headers: list[str]
    rows: list[FormattedRow]
    ranking: pd.DataFrame
    replication_unit: str
    root_pehe: pd.DataFrame | None
    figure_uri: str | None


@dataclass(frozen=True)
class _ClaimsSection:
    overall_grid: VerdictGrid
    dgp_grids: list[VerdictGrid]
    measures: pd.DataFrame


def write_sweep_report(
    title: str, results: pd.DataFrame, unfinished_jobs: Sequence[JobResult], directory: Path
) -> SweepReport:
    """Write ``report.html``, ``results.csv``, ``verdicts.csv``, the MSE tables and the learning curves.

    Parameters
    ----------
    title : str
        The page's title.
    results : DataFrame
        The results of all jobs, in any schema version.
    unfinished_jobs : sequence of JobResult
        The skipped and failed jobs.
    directory : Path
        An existing output directory.
    """
    results = migrate_results(results)
    report = SweepReport(build_verdict_table(evaluate_claims_by_setting(results)))
    report.paths.append(write_csv(results, directory / "results.csv"))
    group_sections = [_write_group_files(group, report, directory) for group in group_results(results)]
    claims_section = None
    if not report.verdicts.empty:
        report.tables["verdicts"] = report.verdicts
        report.paths.append(write_csv(report.verdicts, directory / "verdicts.csv"))
        claims_section = _build_claims_section(report.verdicts)
    page_path = write_page(
        "sweep.html",
        directory / "report.html",
        title,
        sections=group_sections,
        claims=claims_section,
        unfinished_jobs=unfinished_jobs,
        substitute_voter_names=list(results["data"][results["substitute_voters"]].unique()),
    )
    report.paths.append(page_path)
    return report


def build_ranking(group: ResultGroup) -> pd.DataFrame:
    """List the methods of `group` by increasing MSE, with paired intervals. All cells are formatted."""
    results = group.results
    mean_mse = group.build_mse_table()["mean"].sort_values()
    ranks = results.groupby(["seed", "experiment", "n_train"])["mse"].rank()
    columns = {group.mse_label: mean_mse.map(format_number)}
    if len(published_mse := get_published_mse(results)):
        columns["the paper's"] = published_mse.map(format_number)
    columns["mean rank"] = ranks.groupby(results["method"]).mean().map("{:.1f}".format)
    columns["over the best"] = pd.Series(compute_mse_ratios(results, mean_mse.index[0])).map(str)
    columns["over constant"] = pd.Series(compute_mse_ratios(results, "constant")).map(str)
    for name in ("coverage", "width", "observed_loss", "fit_seconds"):
        if name in results and results[name].notna().any():
            columns[name.replace("_", " ")] = results.groupby("method")[name].mean().map(format_number)
    return pd.DataFrame(columns).reindex(mean_mse.index).fillna("").rename_axis("method").reset_index()


def _write_group_files(group: ResultGroup, report: SweepReport, directory: Path) -> _GroupSection:
    """Write the table and figure of `group`, add them to `report`, and return the group's section of the page."""
    stem = re.sub(r"[^\w.]+", "_", group.name, flags=re.ASCII)[:_MAX_FILE_STEM_LENGTH].strip("_")
    if f"mse_{stem}" in report.tables:
        stem += f"_{len(report.tables) + 1}"
    table = group.build_mse_table()
    report.tables[f"mse_{stem}"] = table.reset_index().assign(table=group.caption)
    report.paths += export_mse_table(table, group.caption, directory / f"mse_{stem}")
    figure_uri = None
    if group.varies_sample_size:
        figure_path = save_learning_curves(group, directory / f"curves_{stem}.png")
        report.paths.append(figure_path)
        figure_uri = "data:image/png;base64," + base64.b64encode(figure_path.read_bytes()).decode()
    root_pehe = group.build_root_pehe_table()
    return _GroupSection(
        group=group,
        headers=list(table.columns),
        rows=format_mse_rows(table),
        ranking=build_ranking(group),
        replication_unit=get_replication_unit(group.results),
        root_pehe=None if root_pehe is None else root_pehe.map(format_number).reset_index(),
        figure_uri=figure_uri,
    )


def _build_claims_section(verdicts: pd.DataFrame) -> _ClaimsSection:
    dgp_verdicts = verdicts[~verdicts["overall"]].groupby(["data", "setting"], sort=False)
    return _ClaimsSection(
        overall_grid=build_verdict_grid(verdicts[verdicts["overall"]]),
        dgp_grids=[build_verdict_grid(subset) for _, subset in dgp_verdicts],
        measures=verdicts.drop_duplicates("claim")[["claim", "measure"]],
    )
