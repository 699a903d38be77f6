"""The launcher's side of a sweep: one MLflow parent run with a child run per job, and one report."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd

from catebench.benchmark.job_result import JobResult, JobStatus
from catebench.config.options import Config
from catebench.core.cache import compute_digest, use_cache
from catebench.core.errors import CatebenchError
from catebench.core.files import write_file
from catebench.reporting import console
from catebench.reporting.csv import write_csv
from catebench.runner.dataset_cache import compute_dataset_digests
from catebench.runner.redaction import redact_uri
from catebench.runner.result_cache import ResultCache
from catebench.runner.run_config import get_result_inputs
from catebench.runner.sweep_files import (
    SweepContext,
    delete_job_results,
    get_process_id,
    read_job_results,
    write_sweep_context,
)
from catebench.runner.tracking.provenance import compute_code_digest
from catebench.runner.tracking.runs import TrackedRun, Tracker


class Sweep:
    """A sweep. The same command on the same code has the same key, and therefore resumes the same MLflow run.

    Parameters
    ----------
    config : dict
        The config without the swept overrides.
    overrides : list of str
        The command-line overrides.
    sweeper_config : str
        The serialized config of Hydra's sweeper.
    directory : Path
        The sweep's output directory.
    """

    def __init__(self, config: Config, overrides: list[str], sweeper_config: str, directory: Path) -> None:
        overrides = [override for override in overrides if not override.startswith("output_dir=")]
        code_digest = compute_code_digest(config)
        self._title = " ".join(overrides) or "sweep"
        self._directory = directory
        self._tracker = Tracker(Path(config["output_dir"]))
        self._key = compute_digest(get_result_inputs(config), sorted(overrides), sweeper_config, code_digest)
        self._cache = ResultCache(self._tracker.output_directory, code_digest)
        self._manifest_path = self._cache.directory / f"sweep-{self._key}.json"

    @contextmanager
    def track_jobs(self, swept_keys: list[str], optimum_path: Path | None = None) -> Iterator[None]:
        """Keep the parent run open while the block runs the jobs, and then report their results.

        Parameters
        ----------
        swept_keys : list of str
            The keys to which the command line gives several values.
        optimum_path : Path, optional
            The file in which a sweeper that minimizes the observed loss names the best job.
        """
        tracker = self._tracker
        with tracker.start_run(self._title, {"command": self._title}, key=self._key) as parent_run:
            delete_job_results(self._directory)  # an earlier sweep may have used the same `hydra.sweep.dir`
            context = SweepContext(
                output_directory=str(tracker.output_directory),
                server_uri=None if tracker.server_uri is None else redact_uri(tracker.server_uri),
                experiment_id=tracker.experiment_id,
                parent_run_id=parent_run.run_id,
                launcher_id=get_process_id(),
                swept_keys=swept_keys,
                is_tuning=optimum_path is not None,
            )
            write_sweep_context(context, self._directory)
            try:
                yield
            finally:
                tracker.terminate_child_runs(parent_run)
            job_results = read_job_results(self._directory)
            if optimum_path is not None and not any(math.isfinite(job.mean_observed_loss) for job in job_results):
                optimum_path.unlink(missing_ok=True)  # it names the first job
            self._report(job_results, parent_run)
            write_file(self._manifest_path, json.dumps([job_result.to_dict() for job_result in job_results]))

    def replay_if_finished(self) -> bool:
        """Report the sweep again if it has finished on the current data and code, and return whether it has.

        This skips Hydra's composition of every job's config, which is nearly all the cost of a fully cached sweep.
        """
        if not (self._manifest_path.exists() and self._tracker.is_finished(self._key)):
            return False
        job_results = [JobResult.from_dict(values) for values in json.loads(self._manifest_path.read_text())]
        with use_cache(self._cache):
            if not all(map(_is_up_to_date, job_results)):
                return False
        job_results = [replace(result, status=JobStatus.CACHED) if result.results else result for result in job_results]
        for job_index, job_result in enumerate(job_results):
            job_directory = self._directory / str(job_index)
            job_directory.mkdir(parents=True, exist_ok=True)
            if job_result.results:
                write_csv(pd.DataFrame(job_result.results), job_directory / "results.csv")
            console.print_job_result(job_result)
        self._report(job_results, parent_run=None)
        return True

    def _report(self, job_results: list[JobResult], parent_run: TrackedRun | None) -> None:
        """Write, print and log the results. Raise `CatebenchError` if a job failed or all were skipped."""
        from catebench.reporting.sweep_report import write_sweep_report

        results = pd.DataFrame([record for job_result in job_results for record in job_result.results])
        if not results.empty:
            unfinished_jobs = [job_result for job_result in job_results if job_result.reason is not None]
            report = write_sweep_report(self._title, results, unfinished_jobs, self._directory)
            console.print_sweep_results(results, report.verdicts)
            if parent_run is not None:
                for name, table in report.tables.items():
                    parent_run.log_table(table, name)
                parent_run.set_tags({"data": "; ".join(results["data"].unique())})
                parent_run.log_files(*report.paths)
        console.print_table_job_losses(job_results)
        console.print_status_counts(job_results)
        console.print_output_locations(self._directory, self._tracker.ui_location)
        if failures := [job_result for job_result in job_results if job_result.status is JobStatus.FAILED]:
            raise CatebenchError(
                f"{len(failures)} of {len(job_results)} jobs failed; {failures[0].name}: {failures[0].reason}"
            )
        if all(job_result.status is JobStatus.SKIPPED for job_result in job_results):
            raise CatebenchError("every job was skipped")


def _is_up_to_date(job_result: JobResult) -> bool:
    if job_result.status is JobStatus.SKIPPED:
        return True
    return (
        job_result.config is not None
        and job_result.code_digest == compute_code_digest(job_result.config)
        and job_result.data_digests == compute_dataset_digests(job_result.config)
    )
