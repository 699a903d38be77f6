"""The worker's side of a sweep: one job, in whichever process the launcher assigns it to."""

from dataclasses import replace
from pathlib import Path

from catebench.benchmark.job_result import JobResult, JobStatus
from catebench.config.options import Config
from catebench.core.errors import CatebenchError, IncompatibleConfigError
from catebench.core.files import write_file
from catebench.reporting import console
from catebench.runner.jobs import create_job
from catebench.runner.redaction import format_error, format_traceback
from catebench.runner.run_config import validate_run_config
from catebench.runner.sweep_files import read_sweep_context, write_job_result


def run_sweep_job(config: Config, directory: Path, sweep_directory: Path, overrides: str) -> JobResult:
    """Run one job of a sweep. An exception becomes the job's status, so that the other jobs still run.

    Parameters
    ----------
    config : dict
        The job's composed config, not yet validated.
    directory, sweep_directory : Path
        The output directories of the job and of the sweep.
    overrides : str
        The job's command-line overrides, which serve as its name if `config` is invalid.
    """
    sweep = read_sweep_context(sweep_directory)
    name = overrides
    job_config: Config = {}  # an error in the config precedes the reading of any table, and needs no redaction
    try:
        job = create_job(validate_run_config(config), sweep.swept_keys)
        name = job.name
        job_config = job.config
        job_result = job.run_in_sweep(directory, sweep)
        printed_result = job_result
    except Exception as error:
        reason = format_error(error, job_config)
        if not isinstance(error, CatebenchError | OSError):
            reason += f" (see {write_file(directory / 'error.txt', format_traceback(error, job_config))})"
        status = JobStatus.SKIPPED if isinstance(error, IncompatibleConfigError) else JobStatus.FAILED
        job_result = JobResult(name, status, reason)
        # Only the user's terminal shows a table's contents. Launchers write their workers' output to log files.
        shows_contents = sweep.is_launcher_process and isinstance(error, CatebenchError)
        printed_result = replace(job_result, reason=str(error)) if shows_contents else job_result
    console.print_job_result(printed_result)
    write_job_result(job_result, directory)
    return job_result
