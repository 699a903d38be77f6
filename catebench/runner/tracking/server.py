"""The connection to MLflow: the embedded store, or the server that ``MLFLOW_TRACKING_URI`` names."""

import gc
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import BaseFileLock, FileLock

from catebench.core.errors import CatebenchError
from catebench.runner.redaction import TRACKING_URI_VARIABLE, escape_credentials, redact_credentials, redact_uri
from catebench.runner.tracking.embedded_store import (
    DATABASE_FILE_NAME,
    get_artifact_root,
    get_embedded_uri,
    prepare_embedded_store,
)

if TYPE_CHECKING:
    from mlflow import MlflowClient

_DEFAULT_EXPERIMENT_NAME = "catebench"
_MAX_REASON_LENGTH = 300


def get_server_uri() -> str | None:
    """Return ``MLFLOW_TRACKING_URI``, or None to select the embedded store."""
    return os.environ.get(TRACKING_URI_VARIABLE) or None


def get_experiment_name() -> str:
    """Return ``MLFLOW_EXPERIMENT_NAME``, or else the default name."""
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or _DEFAULT_EXPERIMENT_NAME


def get_creation_lock(output_directory: Path) -> BaseFileLock:
    """Return the interprocess lock that prevents workers from creating the same database, experiment or run twice."""
    return FileLock(output_directory / ".mlflow.lock")


@contextmanager
def translate_mlflow_errors(output_directory: Path, server_uri: str | None) -> Iterator[None]:
    """Convert any failure of the store into a one-line `CatebenchError` without credentials.

    The exception types depend on the store: they include those of database drivers and of cloud storage clients.
    """
    try:
        yield
    except Exception as error:
        root_cause: BaseException = error
        while cause := root_cause.__cause__ or root_cause.__context__:
            root_cause = cause
        message = redact_credentials(str(root_cause)).strip() or type(root_cause).__name__
        location = output_directory / DATABASE_FILE_NAME if server_uri is None else redact_uri(server_uri)
        reason = message.splitlines()[0][:_MAX_REASON_LENGTH]
        # Without the cause, whose message a traceback would print.
        raise CatebenchError(f"cannot log to MLflow at {location}: {reason}") from None


@contextmanager
def _skip_garbage_collection() -> Iterator[None]:
    """Exempt the objects that exist after the block from garbage collection, during the block too.

    MLflow's imports create many objects that live as long as the process. Scanning them is a fifth of a short run.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@cache
@_skip_garbage_collection()
def connect_to_store(output_directory: Path, server_uri: str | None) -> "MlflowClient":
    """Connect to the server at `server_uri`, or if that is None to the embedded store of `output_directory`."""
    # By default, MLflow retries an unreachable server for minutes, and prints the links of every run.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "1")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    from mlflow import MlflowClient

    for logger_name in ("mlflow", "alembic", "urllib3"):
        logging.getLogger(logger_name).setLevel(logging.CRITICAL)
    with translate_mlflow_errors(output_directory, server_uri), get_creation_lock(output_directory):
        if server_uri is not None:
            return MlflowClient(escape_credentials(server_uri))
        prepare_embedded_store(output_directory)
        return MlflowClient(get_embedded_uri(output_directory))


def get_or_create_experiment(client: "MlflowClient", output_directory: Path) -> str:
    """Return the ID of the experiment that MLflow's environment variables select. Hold the creation lock.

    A new experiment's artifacts are in `output_directory`, unless the server stores them.
    """
    if os.environ.get("MLFLOW_EXPERIMENT_ID") and not os.environ.get("MLFLOW_EXPERIMENT_NAME"):
        return client.get_experiment(os.environ["MLFLOW_EXPERIMENT_ID"]).experiment_id
    name = get_experiment_name()
    if experiment := client.get_experiment_by_name(name):
        if experiment.lifecycle_stage == "active":
            return experiment.experiment_id
        # A deleted experiment reserves its name, and only an active one can be renamed.
        client.restore_experiment(experiment.experiment_id)
        client.rename_experiment(experiment.experiment_id, f"{name} (deleted {experiment.experiment_id})")
        client.delete_experiment(experiment.experiment_id)
    has_artifact_store = client.tracking_uri.startswith(("http", "databricks"))
    tags = {"mlflow.experimentKind": "custom_model_development"}  # otherwise the UI opens on traces, not runs
    return client.create_experiment(name, None if has_artifact_store else get_artifact_root(output_directory), tags)
