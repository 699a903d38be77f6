import gzip
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from catebench.cli.ui import find_experiment_id
from catebench.core.errors import CatebenchError
from catebench.runner.tracking import embedded_store, provenance
from catebench.runner.tracking.runs import Tracker, sanitize_name


@given(st.text() | st.sampled_from(["../x", "a//b", "/", "a/./b", "=SUM(1)", "東京/<b>"]))
def test_sanitized_name_is_valid_in_mlflow(label):
    from mlflow.utils.validation import _validate_metric_name

    assert _validate_metric_name(sanitize_name(label)) is None


@pytest.fixture(scope="module")
def original_directory(tmp_path_factory):
    """Return an output directory with one run, which has the artifact ``note.txt``."""
    directory = tmp_path_factory.mktemp("store") / "a b%20c?d#é"
    log_note(directory)
    return directory


@pytest.fixture
def output_directory(original_directory, tmp_path):
    return shutil.copytree(original_directory, tmp_path / "copy")


def log_note(output_directory):
    with Tracker(output_directory).start_run("run", {}) as run:
        run.log_text("text", "note.txt")
    return run.run_id


def list_run_ids(tracker):
    return {run.info.run_id for run in tracker.client.search_runs([tracker.experiment_id])}


def test_store_accepts_special_characters_in_path(original_directory):
    assert list(original_directory.parent.iterdir()) == [original_directory]
    assert (original_directory / "mlflow.db").is_file()
    assert len(list(original_directory.glob("artifacts/*/artifacts/note.txt"))) == 1


def test_copied_store_uses_only_its_own_artifacts(original_directory, output_directory):
    (note_path,) = output_directory.glob("artifacts/*/artifacts/note.txt")
    note_path.rename(note_path.with_name("renamed.txt"))
    tracker = Tracker(output_directory)
    (run_id,) = list_run_ids(tracker)
    assert "renamed.txt" in [artifact.path for artifact in tracker.client.list_artifacts(run_id)]
    assert (output_directory / "artifacts" / log_note(output_directory) / "artifacts" / "note.txt").is_file()
    assert len(list((original_directory / "artifacts").iterdir())) == 1


def test_database_of_release_0_1_0_takes_new_runs(tmp_path):
    archive_path = Path(__file__).parents[1] / "format1" / "outputs" / "mlflow.db.gz"
    (tmp_path / "mlflow.db").write_bytes(gzip.decompress(archive_path.read_bytes()))
    tracker = Tracker(tmp_path)
    runs = tracker.client.search_runs([tracker.experiment_id])
    assert len(runs) == 6
    assert sum("mse" in run.data.metrics for run in runs) == 4
    assert all(run.info.artifact_uri.startswith(tmp_path.as_uri()) for run in runs)
    run_id = log_note(tmp_path)
    assert list_run_ids(tracker) == {run_id, *(run.info.run_id for run in runs)}
    assert (tmp_path / "artifacts" / run_id / "artifacts" / "note.txt").is_file()


def test_deleted_experiment_keeps_its_runs_deleted(output_directory):
    tracker = Tracker(output_directory)
    (deleted_run_id,) = list_run_ids(tracker)
    tracker.client.delete_run(deleted_run_id)
    tracker.client.delete_experiment(tracker.experiment_id)
    new_run_id = log_note(output_directory)
    assert list_run_ids(Tracker(output_directory)) == {new_run_id}
    assert tracker.client.get_run(deleted_run_id).info.lifecycle_stage == "deleted"


def test_environment_selects_experiment(output_directory, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "pricing")
    run_id = log_note(output_directory)
    client = Tracker(output_directory).client
    experiment_id = client.get_experiment_by_name("pricing").experiment_id
    assert client.get_run(run_id).info.experiment_id == experiment_id == find_experiment_id(output_directory)
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", experiment_id)
    assert client.get_run(log_note(output_directory)).info.experiment_id == experiment_id


def test_transactions_use_documented_lock_timeout(output_directory):
    with Tracker(output_directory).client._tracking_client.store.ManagedSessionMaker() as session:
        connection = session.connection().connection.driver_connection
        assert connection.execute("PRAGMA busy_timeout").fetchone() == (120_000,)


def test_locked_database_fails_run_only_after_job_has_ended(output_directory, monkeypatch):
    monkeypatch.setattr(embedded_store, "LOCK_TIMEOUT_SECONDS", 0.01)
    tracker = Tracker(output_directory)
    with (
        closing(sqlite3.connect(output_directory / "mlflow.db")) as connection,
        pytest.raises(CatebenchError, match=r"mlflow\.db: database is locked"),
        tracker.start_run("run", {}) as run,
    ):
        connection.execute("BEGIN EXCLUSIVE")
        run.log_metrics({"ate": 1.0})
        connection.rollback()
        (output_directory / "effects.csv").touch()
    assert (output_directory / "effects.csv").exists()
    assert tracker.client.get_run(run.run_id).info.status == "FAILED"


def test_labels_with_same_mlflow_key_are_logged(output_directory):
    propensity = {"10%": 0.2, "10$": 0.3, "name": 0.1}
    tracker = Tracker(output_directory)
    with tracker.start_run("run", {"dgp": {"propensity": propensity}}) as run:
        pass
    assert tracker.client.get_run(run.run_id).data.params == {"dgp.propensity": str(propensity)}


def test_stochtree_version_changes_code_digest(monkeypatch):
    monkeypatch.setattr(provenance, "get_library_versions", provenance.get_library_versions.__wrapped__)
    digests = set()
    for versions in ({"stochtree": "1"}, {"stochtree": "2"}):
        monkeypatch.setattr(provenance, "version", versions.get)
        digests.add(provenance.compute_code_digest({}))
    assert len(digests) == 2


def test_network_factory_source_changes_code_digest(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("_compute_package_digest", "_compute_files_digest"):
        monkeypatch.setattr(provenance, name, getattr(provenance, name).__wrapped__)
    digests = set()
    for source in ("WIDTH = 1", "WIDTH = 2"):
        (tmp_path / "my_networks.py").write_text(source)
        digests.add(provenance.compute_code_digest({"network": {"factory": "my_networks.make_network"}}))
    assert len(digests) == 2
