"""The files through which a sweep's launcher and its workers, which may run on other machines, communicate."""

import json
import os
import platform
from dataclasses import asdict, dataclass
from pathlib import Path

from catebench.benchmark.job_result import JobResult
from catebench.core.files import write_file

_CONTEXT_FILE_NAME = "sweep.json"  # in the sweep's directory
_JOB_RESULT_FILE_NAME = "cell.json"  # in each job's directory


@dataclass(frozen=True)
class SweepContext:
    """What a worker needs to know about its sweep.

    Parameters
    ----------
    output_directory : str
        The absolute path of the config's ``output_dir``.
    server_uri : str or None
        The launcher's ``MLFLOW_TRACKING_URI``, without credentials. A worker takes those from its own environment.
    experiment_id : str
        The ID of the MLflow experiment.
    parent_run_id : str
        The ID of the sweep's MLflow run.
    launcher_id : str
        The result of `get_process_id` in the launcher.
    swept_keys : list of str
        The keys to which the command line gives several values.
    is_tuning : bool
        Whether the sweeper minimizes the jobs' observed loss.
    """

    output_directory: str
    server_uri: str | None
    experiment_id: str
    parent_run_id: str
    launcher_id: str
    swept_keys: list[str]
    is_tuning: bool

    @property
    def is_launcher_process(self) -> bool:
        """Whether the current process is the launcher, whose output goes to the user's terminal."""
        return self.launcher_id == get_process_id()


def get_process_id() -> str:
    """Return an identifier of the current process that is unique across hosts."""
    return f"{platform.node()} {os.getpid()}"


def write_sweep_context(context: SweepContext, sweep_directory: Path) -> None:
    """Write `context` to `sweep_directory`."""
    write_file(sweep_directory / _CONTEXT_FILE_NAME, json.dumps(asdict(context)))


def read_sweep_context(sweep_directory: Path) -> SweepContext:
    """Read the context in `sweep_directory`."""
    return SweepContext(**json.loads((sweep_directory / _CONTEXT_FILE_NAME).read_text()))


def write_job_result(job_result: JobResult, job_directory: Path) -> None:
    """Write `job_result` to `job_directory`."""
    write_file(job_directory / _JOB_RESULT_FILE_NAME, json.dumps(job_result.to_dict()))


def read_job_results(sweep_directory: Path) -> list[JobResult]:
    """Read the results of all jobs under `sweep_directory`, in the order of the job numbers."""
    paths = sweep_directory.rglob(_JOB_RESULT_FILE_NAME)
    numerically_sorted_paths = sorted(paths, key=lambda path: (len(str(path)), str(path)))
    return [JobResult.from_dict(json.loads(path.read_text())) for path in numerically_sorted_paths]


def delete_job_results(sweep_directory: Path) -> None:
    """Delete the files that `read_job_results` would read."""
    for path in list(sweep_directory.rglob(_JOB_RESULT_FILE_NAME)):
        path.unlink()
