"""MLflow runs, logged in batches and by explicit run ID."""

import json
import re
import shlex
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd
import yaml

from catebench.benchmark.results import SCHEMA_VERSION
from catebench.config.options import Config
from catebench.core.errors import CatebenchError
from catebench.runner.redaction import format_error, redact_uri
from catebench.runner.run_config import flatten_config, get_result_inputs
from catebench.runner.tracking.provenance import get_git_commit, get_library_versions
from catebench.runner.tracking.server import (
    connect_to_store,
    get_creation_lock,
    get_or_create_experiment,
    get_server_uri,
    translate_mlflow_errors,
)

if TYPE_CHECKING:
    from mlflow.entities import Run

_KEY_TAG = "catebench.key"
_PARENT_TAG = "mlflow.parentRunId"
# Within MLflow's limits.
_MAX_NAME_LENGTH = 240
_MAX_RUN_NAME_LENGTH = 250
_MAX_VALUE_LENGTH = 5_000
_MAX_LISTED_TABLES = 100


class MetricPoint(NamedTuple):
    """The value of a metric at one step."""

    name: str
    step: int
    value: float


def sanitize_name(name: str) -> str:
    """Convert `name` to a valid MLflow key, which has a restricted character set and must not be a relative path."""
    segments = [re.sub(r"[^\w\-. ]", "_", segment).strip(". ") for segment in name[:_MAX_NAME_LENGTH].split("/")]
    return "/".join(segment for segment in segments if segment) or "_"


class TrackedRun:
    """An open MLflow run. Logging is idempotent, so an interrupted run can be resumed.

    A failure of the store does not interrupt the job, which still writes its files. Later calls then do nothing, and
    `Tracker.start_run` raises the error when the job has ended.

    Parameters
    ----------
    tracker : Tracker
        The connection.
    mlflow_run : mlflow.entities.Run
        The run to log to.

    Attributes
    ----------
    client : MlflowClient
        The tracker's client.
    run_id : str
        The run ID.
    error : CatebenchError or None
        The first failure of the store.
    """

    def __init__(self, tracker: "Tracker", mlflow_run: "Run") -> None:
        self.client = tracker.client
        self.run_id: str = mlflow_run.info.run_id
        self.error: CatebenchError | None = None
        self._tracker = tracker
        self._start_time = mlflow_run.info.start_time
        self._table_entries: list[dict[str, str]] = []

    def log_params(self, values: dict[str, Any]) -> None:
        """Log `values` as parameters."""
        from mlflow.entities import Param

        self._log_batch(params=[Param(sanitize_name(name), _format_value(value)) for name, value in values.items()])

    def set_tags(self, values: dict[str, Any]) -> None:
        """Set `values` as tags."""
        from mlflow.entities import RunTag

        self._log_batch(tags=[RunTag(sanitize_name(name), _format_value(value)) for name, value in values.items()])

    def log_metrics(self, values: dict[str, float]) -> None:
        """Log `values` as metrics at step 0."""
        self.log_curves(MetricPoint(name, 0, value) for name, value in values.items())

    def log_curves(self, points: Iterable[MetricPoint]) -> None:
        """Log `points` as metrics. Of several with the same name and step, only the first is logged."""
        from mlflow.entities import Metric

        values: dict[tuple[str, int], float] = {}
        for point in points:
            values.setdefault((sanitize_name(point.name), int(point.step)), float(point.value))
        # With a fixed timestamp, MLflow stores a point that is logged twice only once.
        self._log_batch(metrics=[Metric(name, value, self._start_time, step) for (name, step), value in values.items()])

    def log_text(self, content: str, file_name: str) -> None:
        """Log `content` as the artifact `file_name`."""
        self._call_client(self.client.log_text, content, file_name)

    def log_table(self, frame: pd.DataFrame, name: str) -> None:
        """Log `frame` as the table `name`, in the format of MLflow's ``log_table``, but replacing and not appending."""
        file_name = f"{name.removesuffix('.json')}.json"
        self.log_text(frame.to_json(orient="split", index=False), file_name)
        self._table_entries.append({"path": file_name, "type": "table"})
        listed_tables = json.dumps(self._table_entries[:_MAX_LISTED_TABLES])
        self._call_client(self.client.set_tag, "mlflow.loggedArtifacts", listed_tables)

    def log_files(self, *paths: Path) -> None:
        """Log the files at `paths` as artifacts."""
        for path in paths:
            self._call_client(self.client.log_artifact, str(path))

    def log_directory(self, directory: Path, name: str) -> None:
        """Log the contents of `directory` as the artifact directory `name`."""
        self._call_client(self.client.log_artifacts, str(directory), name)

    def raise_for_error(self) -> None:
        """Raise `error`, if there is one."""
        if self.error is not None:
            raise self.error

    def _log_batch(self, **entities: Any) -> None:
        self._call_client(self.client.log_batch, **entities)

    def _call_client(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> None:
        if self.error is not None:
            return
        try:
            with self._tracker.translate_errors():
                method(self.run_id, *arguments, **keywords)
        except CatebenchError as error:
            self.error = error


class Tracker:
    """A connection to an MLflow experiment.

    Parameters
    ----------
    output_directory : Path
        The config's ``output_dir``.
    server_uri : str, optional
        The tracking URI. Defaults to ``MLFLOW_TRACKING_URI``, or else to the embedded store in `output_directory`.
    experiment_id : str, optional
        Defaults to the experiment that MLflow's environment variables select, or else to ``catebench``.
    """

    def __init__(self, output_directory: Path, server_uri: str | None = None, experiment_id: str | None = None) -> None:
        self.output_directory = output_directory.expanduser().resolve()
        self.server_uri = server_uri or get_server_uri()
        self.client = connect_to_store(self.output_directory, self.server_uri)
        if experiment_id is None:
            with self.translate_errors(), get_creation_lock(self.output_directory):
                experiment_id = get_or_create_experiment(self.client, self.output_directory)
        self.experiment_id = experiment_id

    def translate_errors(self) -> AbstractContextManager[None]:
        """Return a context in which a failure of the store becomes a `CatebenchError` without credentials."""
        return translate_mlflow_errors(self.output_directory, self.server_uri)

    @property
    def ui_location(self) -> str:
        """The server's URI, or the command that serves the UI of the embedded store."""
        if self.server_uri is not None:
            return redact_uri(self.server_uri)
        if self.output_directory == Path("outputs").resolve():
            return "catebench ui (or make ui)"
        return f"catebench ui {shlex.quote(str(self.output_directory))}"

    def is_finished(self, key: str, parent_run_id: str | None = None) -> bool:
        """Return whether the run with `key` and `parent_run_id` exists and has finished."""
        with self.translate_errors():
            mlflow_run = self._find_run(key, parent_run_id)
        return mlflow_run is not None and mlflow_run.info.status == "FINISHED"

    @contextmanager
    def start_run(
        self,
        name: str,
        config: Config,
        tags: dict[str, str] | None = None,
        key: str | None = None,
        parent_run_id: str | None = None,
    ) -> Iterator[TrackedRun]:
        """Yield an open run, and end it as finished, failed or killed according to how the block exits.

        Parameters
        ----------
        name : str
            The run name.
        config : dict
            Logged as parameters, and as the artifact ``config.yaml``.
        tags : dict, optional
            Tags of a new run, in addition to its provenance and ``schema_version``.
        key : str, optional
            If a run with this key and the same parent exists, it is resumed.
        parent_run_id : str, optional
            The ID of the sweep's run.
        """
        with self.translate_errors(), get_creation_lock(self.output_directory):
            mlflow_run = None if key is None else self._find_run(key, parent_run_id)
            if mlflow_run is None:
                tags = _build_standard_tags(key, parent_run_id) | (tags or {})
                run_name = name[:_MAX_RUN_NAME_LENGTH]
                mlflow_run = self.client.create_run(self.experiment_id, tags=tags, run_name=run_name)
            else:
                self.client.update_run(mlflow_run.info.run_id, "RUNNING")
        run = TrackedRun(self, mlflow_run)
        try:
            run.log_params(flatten_config(get_result_inputs(config)))
            run.log_text(yaml.safe_dump(config, sort_keys=False, allow_unicode=True), "config.yaml")
            run.raise_for_error()
            yield run
            run.raise_for_error()
        except BaseException as error:
            with suppress(CatebenchError), self.translate_errors():  # a logging error must not mask the original error
                self._terminate_run(run.run_id, "FAILED" if isinstance(error, Exception) else "KILLED")
                self.client.set_tag(run.run_id, "error", _format_value(format_error(error, config)))
            raise
        if "error" in mlflow_run.data.tags:
            with self.translate_errors():
                self.client.delete_tag(run.run_id, "error")
        self._terminate_run(run.run_id, "FINISHED")

    def terminate_child_runs(self, parent_run: TrackedRun) -> None:
        """Mark the open child runs of `parent_run`, whose workers have terminated abnormally, as killed."""
        query = f"tags.`{_PARENT_TAG}` = '{parent_run.run_id}' and attributes.status = 'RUNNING'"
        try:
            with self.translate_errors():
                child_runs = self.client.search_runs([self.experiment_id], query)
            for child_run in child_runs:
                self._terminate_run(child_run.info.run_id, "KILLED")
        except CatebenchError as error:  # the sweep still writes its report
            parent_run.error = error

    def _find_run(self, key: str, parent_run_id: str | None) -> "Run | None":
        query = f"tags.`{_KEY_TAG}` = '{_qualify_key(key, parent_run_id)}'"
        matches = self.client.search_runs([self.experiment_id], query)
        return matches[0] if matches else None

    def _terminate_run(self, run_id: str, status: str) -> None:
        with self.translate_errors():
            self.client.set_terminated(run_id, status, int(time.time() * 1000))


def _format_value(value: Any) -> str:
    return str(value)[:_MAX_VALUE_LENGTH]


def _qualify_key(key: str, parent_run_id: str | None) -> str:
    return key + (parent_run_id or "")


def _build_standard_tags(key: str | None, parent_run_id: str | None) -> dict[str, str]:
    tags = {
        "mlflow.source.name": "catebench",
        "mlflow.source.git.commit": get_git_commit(),
        "schema_version": str(SCHEMA_VERSION),
        _PARENT_TAG: parent_run_id,
        _KEY_TAG: None if key is None else _qualify_key(key, parent_run_id),
        **{f"version.{name}": version for name, version in get_library_versions().items()},
    }
    return {name: value for name, value in tags.items() if value}
