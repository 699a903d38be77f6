"""The adapter between Hydra and the runner. It contains every workaround for Hydra's behavior.

No numerical library is imported before the config's values are validated, so ``--help`` and a typo return quickly.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from catebench.cli.overrides import insert_first_sweep_values, list_swept_keys, quote_labels, remove_shadowed_overrides
from catebench.cli.usage import CONFIG_GROUPS, ROW_SYNTAX, format_usage
from catebench.config.instantiate import METADATA_KEYS
from catebench.config.options import CONFIG_DIRECTORY, LABEL_MAPPING_KEYS, Config, is_table_config, list_options
from catebench.config.validation import validate_sections
from catebench.core.errors import CatebenchError
from catebench.runner.run_config import validate_run_config

_HELP_FLAGS = {"-h", "--help"}
_MULTIRUN_FLAGS = {"-m", "--multirun"}
_OPTUNA_RESULTS_FILE_NAME = "optimization_results.yaml"

# Hydra does not call `on_multirun_end` after an exception, so `main` exits the context that the callback enters.
_sweep_stack = ExitStack()


def main(arguments: list[str]) -> None:
    """Run the single run or the sweep that the command-line `arguments` describe, or print the help."""
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises its errors, instead of printing them and exiting
    # Hydra's parser rejects a flag between two overrides.
    arguments = sorted(arguments, key=lambda argument: argument not in _MULTIRUN_FLAGS)
    if _HELP_FLAGS.intersection(arguments):
        # Hydra's own help spends most of its time listing groups that this help omits.
        print(format_usage())
        arguments = ["--cfg", "job", *(item for item in arguments if item not in _HELP_FLAGS | _MULTIRUN_FLAGS)]
    register_extensions(arguments)
    if data_directory := os.environ.get("CATEBENCH_DATA"):  # a job may have another working directory
        os.environ["CATEBENCH_DATA"] = _make_absolute(data_directory)
    try:
        sys.argv[1:] = insert_first_sweep_values(quote_labels(arguments))  # `hydra.main` has no parameter for them
        with _sweep_stack, _unwrap_errors():
            hydra.main(str(CONFIG_DIRECTORY), "train", version_base="1.3")(run_task)()
    except (HydraException, OmegaConfBaseException) as error:
        raise CatebenchError(_format_hydra_error(error)) from error


def run_task(config: DictConfig) -> float | None:
    """Run one job, as Hydra's task function.

    Returns
    -------
    float or None
        In a sweep, the objective that a sweeper minimizes: the observed loss, never a score against true effects.
    """
    hydra_config = HydraConfig.get()
    directory = Path(hydra_config.runtime.output_dir)
    job_config = to_dict(config)
    if os.getcwd() != hydra_config.runtime.cwd:  # as with `hydra.job.chdir=true`
        _resolve_paths(job_config, hydra_config.runtime.cwd)
    if hydra_config.mode == RunMode.MULTIRUN:
        from catebench.runner.sweep_job import run_sweep_job

        overrides = " ".join(hydra_config.overrides.task)
        sweep_directory = Path(hydra_config.runtime.cwd, hydra_config.sweep.dir)
        return run_sweep_job(job_config, directory, sweep_directory, overrides).mean_observed_loss
    from catebench.runner.jobs import create_job

    with _wrap_errors():
        create_job(validate_run_config(job_config)).run_standalone(directory)
    return None


class StartupCallback(Callback):
    """Validates the config before Hydra creates an output directory, and starts a sweep's tracking."""

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        """Validate the `config` of a single run."""
        with _wrap_errors():
            validate_run_config(_get_job_config(config))

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        """Validate the values that all jobs share, and start the sweep, or exit after replaying a finished one."""
        with _wrap_errors():
            job_config = _get_job_config(config)
            hydra_config = config.hydra
            validate_sections(job_config)
            # The sweeper reads this list after the callback.
            overrides = remove_shadowed_overrides(OmegaConf.to_container(hydra_config.overrides.task))  # type: ignore[arg-type]
            hydra_config.overrides.task = overrides
            is_tuning = "optuna" in hydra_config.sweeper._target_
            if is_tuning and not job_config["holdout"] and not is_table_config(job_config):
                raise CatebenchError("tuning needs a score that reads no true effect: add holdout=0.2")
            from catebench.runner.sweep import Sweep

            if "n_jobs" in hydra_config.launcher:
                _limit_threads_per_worker(hydra_config.launcher.n_jobs)
            sweeper_config = OmegaConf.to_yaml(hydra_config.sweeper)
            directory = Path(hydra_config.sweep.dir).absolute()
            sweep = Sweep(job_config, overrides, sweeper_config, directory)
            if _can_replay(hydra_config) and sweep.replay_if_finished():
                raise SystemExit  # a callback has no other way to cancel the jobs
            optimum_path = directory / _OPTUNA_RESULTS_FILE_NAME if is_tuning else None
            _sweep_stack.enter_context(sweep.track_jobs(list_swept_keys(overrides), optimum_path))


def register_extensions(arguments: list[str]) -> None:
    """Register what ``configs/train.yaml`` needs: its resolver, and the ``row`` options that `arguments` use."""
    # The cache fixes each path in the launcher, because a worker may have another working directory.
    OmegaConf.register_new_resolver("absolute", _make_absolute, use_cache=True, replace=True)
    for row in _find_row_names(arguments):
        learner, transfer = row.split("-", 1)
        node = {"defaults": [{"override /learner": learner}, {"override /transfer": transfer}]}
        ConfigStore.instance().store(row, node, group="row", package="_global_")


def to_dict(config: DictConfig) -> Config:
    """Convert `config` to nested dicts, with its interpolations resolved and its mappings by label keyed by text."""
    container = cast(Config, OmegaConf.to_container(config, resolve=True))
    if isinstance(container.get("dgp"), dict) and is_table_config(container):
        dgp = container["dgp"]
        for key in LABEL_MAPPING_KEYS:
            pairs = list(dgp[key].items()) if isinstance(dgp.get(key), dict) else dgp.get(key)
            # `quote_labels` passes a mapping as a list of pairs.
            if isinstance(pairs, list) and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
                dgp[key] = {str(label): value for label, value in pairs}
    return container


def _make_absolute(path: Any, directory: str = "") -> str:
    return os.path.abspath(os.path.join(directory, os.path.expanduser(str(path))))


def _resolve_paths(config: Config, directory: str) -> None:
    """Make the paths in `config` absolute, in place. They are relative to `directory`, where the command was typed."""
    config["output_dir"] = _make_absolute(config["output_dir"], directory)
    dgp = config["dgp"]
    if isinstance(dgp.get("path"), list):
        dgp["path"] = [_make_absolute(path, directory) for path in dgp["path"]]
    elif dgp.get("path"):
        dgp["path"] = _make_absolute(dgp["path"], directory)
    if "voters" in dgp and os.path.isfile(voter_path := _make_absolute(dgp["voters"], directory)):
        dgp["voters"] = voter_path
    if checkpoint_directory := config["trainer"].get("checkpoint_directory"):
        config["trainer"]["checkpoint_directory"] = _make_absolute(checkpoint_directory, directory)


def _get_job_config(config: DictConfig) -> Config:
    return to_dict(OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"]))


def _find_row_names(arguments: list[str]) -> set[str]:
    """Find the pairs that `arguments` or a preset name. Registering every possible pair would slow each start."""
    texts = [argument for argument in arguments if argument.startswith("row=")]
    if any(argument.startswith("preset=") for argument in arguments):
        texts += [path.read_text(encoding="utf-8") for path in (CONFIG_DIRECTORY / "preset").glob("*.yaml")]
    return {row for text in texts for row in re.findall(r"\w+-\w+", text)} - set(list_options("row"))


def _can_replay(hydra_config: DictConfig) -> bool:
    # A user's config directory may have changed in options that only the composition of the jobs' configs reads.
    has_only_shipped_configs = all(
        source.provider in ("hydra", "schema") or source.path == str(CONFIG_DIRECTORY)
        for source in hydra_config.runtime.config_sources
    )
    return has_only_shipped_configs and "BasicSweeper" in hydra_config.sweeper._target_


def _limit_threads_per_worker(n_jobs: int) -> None:
    from joblib import effective_n_jobs

    from catebench.core.parallel import get_thread_count

    os.environ["OMP_NUM_THREADS"] = str(max(1, get_thread_count() // effective_n_jobs(n_jobs)))


class _WrappedError(BaseException):
    """Bypasses Hydra's handlers, which add lines to a job's error and turn a callback's error into a warning."""


@contextmanager
def _wrap_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _WrappedError from error


@contextmanager
def _unwrap_errors() -> Iterator[None]:
    try:
        yield
    except _WrappedError as wrapper:
        raise wrapper.__cause__ or wrapper from None


def _format_hydra_error(error: Exception) -> str:
    """Convert an error of Hydra or OmegaConf to one line that names the key and the valid choices."""
    if isinstance(error, MissingConfigException) and "/" in (error.missing_cfg_file or ""):
        group, name = str(error.missing_cfg_file).rsplit("/", 1)
        options = ROW_SYNTAX if group == "row" else ", ".join(error.options or [])
        return f"{group}={name} is unknown: choose from {options}"
    message = str(error)
    if match := re.match(r"Could not override '([^']+)'", message):
        return _describe_unknown_key(match[1], getattr(error.__cause__, "parent_node", None))
    if match := re.match(r"Ambiguous value for argument '([^']+)'", message):
        return f"{match[1]} has several values: add -m to sweep them, or write a list as [a,b]"
    if override := getattr(error, "override", None):
        return f"cannot read {override!r}: write key=value, and quote a value that contains spaces or punctuation"
    return " ".join(message.split("\n    full_key")[0].split())


def _describe_unknown_key(key: str, parent_node: DictConfig | None) -> str:
    if key == "row":
        return f"row is not valid: expected {ROW_SYNTAX}"
    valid_keys = {str(name) for name in parent_node or ()} - METADATA_KEYS - {"hydra"}
    is_top_level = "." not in key or {"dgp", "learner"} <= valid_keys
    if is_top_level:
        valid_keys |= {*CONFIG_GROUPS, "row"}
    advice = f"choose from {', '.join(sorted(valid_keys))}" if valid_keys else "that section has none"
    return f"{key} is not a setting: {advice}"
