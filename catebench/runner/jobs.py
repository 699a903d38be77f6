"""The job types: a benchmark on a DGP with known effects, and the analysis of a user's table."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from catebench.benchmark.job_result import JobResult, JobStatus
from catebench.config.options import Config, is_table_config
from catebench.core.cache import compute_digest, use_cache
from catebench.core.errors import CatebenchError
from catebench.core.registry import import_target
from catebench.reporting import console
from catebench.runner.benchmark_job import REPEAT_KEY_PREFIX, run_benchmark
from catebench.runner.dataset_cache import compute_dataset_digests, load_dataset
from catebench.runner.recording import log_learning_curve, log_run_result, write_run_result
from catebench.runner.redaction import redact_uri, redact_warnings
from catebench.runner.result_cache import MemoryCache, ResultCache
from catebench.runner.run_config import describe_changed_settings, describe_settings, format_run_name, get_result_inputs
from catebench.runner.sweep_files import SweepContext
from catebench.runner.tracking.provenance import compute_code_digest
from catebench.runner.tracking.runs import TrackedRun, Tracker
from catebench.runner.tracking.server import get_server_uri


class Job(ABC):
    """The work that one config describes. `create_job` selects the subclass.

    Parameters
    ----------
    config : dict
        The output of `validate_run_config`.
    swept_keys : sequence of str
        The keys in which the jobs of a sweep differ.
    """

    def __init__(self, config: Config, swept_keys: Sequence[str] = ()) -> None:
        self.config = config
        self.swept_keys = swept_keys

    @property
    @abstractmethod
    def name(self) -> str:
        """The name of the run, in the console and in MLflow."""

    @abstractmethod
    def run_standalone(self, directory: Path) -> None:
        """Run without the result cache as a new MLflow run, write the outputs to `directory`, and print them."""

    @abstractmethod
    def run_in_sweep(self, directory: Path, sweep: SweepContext) -> JobResult:
        """Run as a child of the MLflow run of `sweep`, and write the outputs to `directory`."""


class BenchmarkJob(Job):
    """Scores a method against the true effects of a DGP."""

    @property
    def name(self) -> str:
        """The method, the DGP, their changed settings and the seed."""
        return format_run_name(self.config, describe_changed_settings(self.config, "dgp"))

    def run_standalone(self, directory: Path) -> None:
        """Compute every repeat, and print the scores."""
        config = self.config
        with console.show_progress(self.name), use_cache(MemoryCache()):
            dataset = load_dataset(config, config["seed"])  # first, so that unavailable data creates no MLflow run
            console.print_run_header(self.name, dataset.source_name, len(dataset.train), len(dataset.labels))
            tracker = Tracker(Path(config["output_dir"]))
            with tracker.start_run(self.name, config, tags={"data": dataset.source_name}) as run:
                run_result = run_benchmark(config)
                write_run_result(run_result, directory)
                console.print_run_results(run_result.results, run_result.artifacts.metrics)
                log_run_result(run_result, directory, run)
                log_learning_curve(run_result, directory, run)
                console.print_output_locations(directory, tracker.ui_location)

    def run_in_sweep(self, directory: Path, sweep: SweepContext) -> JobResult:
        """Compute the repeats that are not in the result cache, and log them unless the MLflow run has finished."""
        config = self.config
        tracker = _connect_to_sweep(sweep)
        code_digest = compute_code_digest(config)
        cache = ResultCache(Path(sweep.output_directory), code_digest)
        # The progress bars of several worker processes would overwrite each other.
        with use_cache(cache), console.show_progress(self.name, enabled=sweep.is_launcher_process):
            run_key = compute_digest(get_result_inputs(config), compute_dataset_digests(config), code_digest)
            with cache.get_lock(run_key):
                if tracker.is_finished(run_key, sweep.parent_run_id):
                    run_result = run_benchmark(config)
                    write_run_result(run_result, directory)
                else:
                    with tracker.start_run(self.name, config, key=run_key, parent_run_id=sweep.parent_run_id) as run:
                        run_result = run_benchmark(config)
                        write_run_result(run_result, directory)
                        log_run_result(run_result, directory, run)
        has_new_repeats = any(key.startswith(REPEAT_KEY_PREFIX) for key in cache.computed_keys)
        return JobResult(
            name=self.name,
            status=JobStatus.FINISHED if has_new_repeats else JobStatus.CACHED,
            results=run_result.results.to_dict("records"),
            config=config,
            code_digest=code_digest,
            data_digests=run_result.data_digests,
        )


class TableJob(Job):
    """Analyzes a user's own experiments, by calling the function that ``dgp.job`` names. It is never cached."""

    @property
    def name(self) -> str:
        """The method and the seed. The DGP's settings, which are paths and column names, are omitted unless swept."""
        keys = [key.removeprefix("dgp.") for key in self.swept_keys if key.startswith("dgp.")]
        return format_run_name(self.config, describe_settings(self.config["dgp"], keys))

    def run_standalone(self, directory: Path) -> None:
        """Run the analysis."""
        tracker = Tracker(Path(self.config["output_dir"]))
        with tracker.start_run(self.name, self.config) as run:
            self._call_entry_point(directory, run)
            console.print_output_locations(directory, tracker.ui_location)

    def run_in_sweep(self, directory: Path, sweep: SweepContext) -> JobResult:
        """Run the analysis, which contributes no rows to the sweep's results.

        It is always a new MLflow run: the files may have changed, and MLflow cannot replace a run's metrics.
        """
        with (
            _connect_to_sweep(sweep).start_run(self.name, self.config, parent_run_id=sweep.parent_run_id) as run,
            nullcontext() if sweep.is_launcher_process else redact_warnings(self.config),
        ):
            observed_loss = self._call_entry_point(directory, run)
            if sweep.is_tuning and observed_loss is None:
                raise CatebenchError(f"there is no held-out loss to minimize: {directory / 'report.html'} says why")
        return JobResult(self.name, JobStatus.FINISHED, observed_loss=observed_loss)

    def _call_entry_point(self, directory: Path, run: TrackedRun) -> float | None:
        """Run the analysis, and return its held-out loss if it has one."""
        with console.show_progress(self.name):
            return import_target(self.config["dgp"]["job"])(self.config, directory, run, console.CONSOLE)


def create_job(config: Config, swept_keys: Sequence[str] = ()) -> Job:
    """Create the job of a validated `config`. `swept_keys` are the keys in which the jobs of its sweep differ."""
    job_class = TableJob if is_table_config(config) else BenchmarkJob
    return job_class(config, swept_keys)


def _connect_to_sweep(sweep: SweepContext) -> Tracker:
    """Connect to the experiment of `sweep`, with this process's credentials if they are for the same server."""
    own_uri = get_server_uri()
    server_uri = own_uri if own_uri is not None and redact_uri(own_uri) == sweep.server_uri else sweep.server_uri
    return Tracker(Path(sweep.output_directory), server_uri, sweep.experiment_id)
