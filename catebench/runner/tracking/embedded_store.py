"""The default MLflow store: an SQLite database and the runs' artifacts, both in ``output_dir``."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

if TYPE_CHECKING:
    from sqlalchemy import Engine

DATABASE_FILE_NAME = "mlflow.db"
LOCK_TIMEOUT_SECONDS = 120  # how long a statement waits for another connection's lock

_DEFAULT_EXPERIMENT_SUFFIX = "/0"  # MLflow appends that experiment's ID to the artifact root
_LOCATION_COLUMNS = {"experiments": "artifact_location", "runs": "artifact_uri"}


def get_embedded_uri(output_directory: Path) -> str:
    """Return the tracking URI of the database in `output_directory`."""
    from sqlalchemy import URL

    # SQLite's own URI syntax, because SQLAlchemy's versions differ in how they escape "%" and "?" in a path.
    database = "file:" + quote(os.fsencode(output_directory / DATABASE_FILE_NAME), safe="")
    return URL.create("sqlite", database=database, query={"uri": "true"}).render_as_string()


def get_artifact_root(output_directory: Path) -> str:
    """Return the URI of the directory that contains the runs' artifacts."""
    return (output_directory / "artifacts").as_uri()


def prepare_embedded_store(output_directory: Path) -> None:
    """Create the database in `output_directory`, or adopt one that was moved there. Hold the creation lock."""
    if not (output_directory / DATABASE_FILE_NAME).exists():
        create_database(output_directory)
    _relocate_artifacts(output_directory)
    _set_lock_timeout(_open_engine(output_directory, get_artifact_root(output_directory)))


def create_database(output_directory: Path) -> None:
    """Create the database atomically, because one whose migrations were interrupted can never be opened."""
    staging_directory = output_directory / ".mlflow-new"
    shutil.rmtree(staging_directory, ignore_errors=True)
    staging_directory.mkdir()
    _open_engine(staging_directory, get_artifact_root(output_directory)).dispose()
    os.replace(staging_directory / DATABASE_FILE_NAME, output_directory / DATABASE_FILE_NAME)
    shutil.rmtree(staging_directory)


def _open_engine(directory: Path, artifact_root: str) -> "Engine":
    """Return the engine that all of this process's MLflow clients of the database in `directory` share."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    return SqlAlchemyStore(get_embedded_uri(directory), artifact_root).engine


def _relocate_artifacts(output_directory: Path) -> None:
    """Point the absolute artifact locations at `output_directory`. MLflow has no call that changes them."""
    new_root = get_artifact_root(output_directory)
    connection = sqlite3.connect(output_directory / DATABASE_FILE_NAME, timeout=LOCK_TIMEOUT_SECONDS)
    with closing(connection), connection:
        rows = connection.execute("SELECT artifact_location FROM experiments WHERE experiment_id = 0").fetchall()
        for (default_location,) in rows:
            old_root = default_location.removesuffix(_DEFAULT_EXPERIMENT_SUFFIX)
            if old_root == new_root or not (old_root.startswith("file:") and old_root.endswith("/artifacts")):
                continue  # in the second case, another program created the database
            for table, column in _LOCATION_COLUMNS.items():
                connection.execute(
                    f"UPDATE {table} SET {column} = :new_root || substr({column}, length(:old_root) + 1) "
                    f"WHERE instr({column} || '/', :old_root || '/') = 1",
                    {"old_root": old_root, "new_root": new_root},
                )


def _set_lock_timeout(engine: "Engine") -> None:
    """Override the 20 seconds that MLflow sets at the start of each transaction, whatever the URI's ``timeout``."""
    from sqlalchemy import event

    def replace_timeout(statement: str, parameters: Any, **_: Any) -> tuple[str, Any]:
        if statement.startswith("PRAGMA busy_timeout"):
            statement = f"PRAGMA busy_timeout = {round(1000 * LOCK_TIMEOUT_SECONDS)}"
        return statement, parameters

    event.listen(engine, "before_cursor_execute", replace_timeout, retval=True, named=True)
