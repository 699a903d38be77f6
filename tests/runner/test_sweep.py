import resource
import signal
import socket
import time
import zipfile
from collections import Counter
from functools import partial
from importlib.util import find_spec

import pandas as pd
import pytest
import yaml
from initializers import fork_joblib_workers

from catebench.runner.benchmark_job import REPEAT_KEY_PREFIX

BASE_ARGUMENTS = ["-m", "dgp=sites", "protocol.sizes=[200]", "protocol.targets=2", "learner=constant,t_lm"]
EIGHT_JOB_SWEEP = [*BASE_ARGUMENTS, "seed=range(4)"]
FOUR_JOB_SWEEP = [*BASE_ARGUMENTS, "seed=range(2)"]
NEURAL_SWEEP = [
    *("-m", "dgp=sites", "protocol.sizes=[200]", "learner=t,y", "transfer=mlrw"),
    *("network.steps=20", "transfer.meta_steps=5"),
]
TABLE_ARGUMENTS = [
    *("dgp=table", "dgp.outcome=spend", "dgp.treatment=group", "dgp.control=nothing", "dgp.covariates=[age]"),
    *("dgp.intervals=false", "learner=t_lm"),
]
CELL_CANARY = "canary-cell"
LAUNCHER_ARGUMENTS = {
    "joblib": ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"],
    "submitit": ["hydra/launcher=submitit_local"],
    "ray": [
        "hydra/launcher=ray",
        "hydra.launcher.ray.init.address=local",
        "+hydra.launcher.ray.init.num_cpus=2",
        "+hydra.launcher.ray.init.include_dashboard=false",
        "+hydra.launcher.ray.init._node_ip_address=127.0.0.1",
    ],
}
FAILING_PLUGIN_SOURCE = """
import os
from catebench.estimators.baselines import ConstantEffect

class FailingEstimator(ConstantEffect):
    def fit(self, data):
        if os.environ.get("INJECT_FAILURE") and self.seed == 1:
            raise RuntimeError("injected failure")
        return super().fit(data)
"""


def read_deterministic_results(train):
    return train.read_results().drop(columns="fit_seconds")


def find_canary(canary, *directories):
    """Return the files under `directories` that contain `canary`, in a compressed member too."""
    paths = [path for directory in directories for path in directory.rglob("*") if path.is_file()]
    matches = [path for path in paths if canary.encode() in path.read_bytes()]
    for path in filter(zipfile.is_zipfile, paths):
        with zipfile.ZipFile(path) as archive:
            matches += [path for name in archive.namelist() if canary.encode() in archive.read(name)]
    return matches


def assert_finished_run_tree(train, job_count, uri=None, experiment_name="catebench"):
    """Assert that there is one finished parent run, with exactly one finished child per job, and return the parent."""
    runs = train.search_runs(uri, experiment_name)
    (parent,) = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    children = [run for run in runs if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
    assert len(runs) - 1 == len({run.info.run_name for run in children}) == job_count
    assert {run.info.status for run in runs} == {"FINISHED"}
    assert all(len(train.client.get_metric_history(run.info.run_id, "mse")) == 1 for run in children)
    return parent


@pytest.fixture(scope="module")
def reference_sweep(make_train_command):
    train = make_train_command()
    train(*EIGHT_JOB_SWEEP)
    return train


@pytest.fixture(scope="module")
def expected_results(reference_sweep):
    return read_deterministic_results(reference_sweep)


def test_parent_run_has_report_artifacts(reference_sweep):
    parent = assert_finished_run_tree(reference_sweep, 8)
    names = {artifact.path for artifact in reference_sweep.client.list_artifacts(parent.info.run_id)}
    assert {"report.html", "results.csv"} < names
    assert {"json", "csv", "md", "tex", "png"} < {name.split(".")[-1] for name in names}


def test_repeated_sweep_adds_no_run(reference_sweep, expected_results):
    stdout, _ = reference_sweep(*EIGHT_JOB_SWEEP)
    assert "8 stored" in stdout
    assert read_deterministic_results(reference_sweep).equals(expected_results)
    assert_finished_run_tree(reference_sweep, 8)


def test_sweep_resumes_after_repeated_kills(train, expected_results):
    def wait_for_database_creation(process):
        while not list(train.output_directory.glob("**/mlflow.db")) and process.poll() is None:
            time.sleep(0.01)

    def wait_for_jobs(job_count, delay_seconds, process):
        for _ in range(job_count):
            process.stdout.readline()
        time.sleep(delay_seconds)

    job_waits = [partial(wait_for_jobs, *arguments) for arguments in ((1, 0), (3, 0.2), (5, 0.3), (8, 0.1))]
    for wait in (wait_for_database_creation, *job_waits):
        process = train.start(*EIGHT_JOB_SWEEP, fork=wait is not wait_for_database_creation)
        wait(process)
        process.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL
    stdout, _ = train(*EIGHT_JOB_SWEEP)
    assert "8 stored" in stdout
    assert read_deterministic_results(train).equals(expected_results)
    assert_finished_run_tree(train, 8)


def test_parallel_workers_share_empty_output_directory(train, expected_results):
    launcher_arguments = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=8"]
    _, stderr = train(*EIGHT_JOB_SWEEP, *launcher_arguments, initializer=fork_joblib_workers)
    assert stderr == ""
    assert read_deterministic_results(train).equals(expected_results)
    assert_finished_run_tree(train, 8)


def test_write_error_preserves_finished_jobs(train, expected_results):
    train(*FOUR_JOB_SWEEP)
    limit_file_size = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (2048, 2048))
    _, stderr = train(*EIGHT_JOB_SWEEP, status=1, initializer=limit_file_size)
    (error_line,) = stderr.splitlines()
    assert error_line.startswith("error: ")
    stdout, _ = train(*EIGHT_JOB_SWEEP)
    assert "4 stored, 4 finished" in stdout
    assert read_deterministic_results(train).equals(expected_results)


def test_unreachable_server_error_omits_password(train):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{non_listening_socket.getsockname()[1]}"
        _, stderr = train(*EIGHT_JOB_SWEEP, status=1, env={"MLFLOW_TRACKING_URI": f"http://me:secret@{address}"})
    (error_line,) = stderr.splitlines()
    assert f"cannot log to MLflow at http://{address}" in error_line
    assert "secret" not in error_line


def test_sweep_reruns_only_failed_or_outdated_jobs(train, tmp_path):
    plugin_path = tmp_path / "failing_plugin.py"
    plugin_path.write_text(FAILING_PLUGIN_SOURCE)
    arguments = ["-m", "dgp=sites", "learner=constant", "+learner._target_=failing_plugin.FailingEstimator"]
    arguments += ["seed=1,2", "transfer=none,warm"]
    environment = {"PYTHONPATH": str(tmp_path)}

    stdout, stderr = train(*arguments, status=1, env=environment | {"INJECT_FAILURE": "1"})
    assert "1 failed, 2 skipped, 1 finished" in stdout
    assert "does not work with" in stdout
    assert "injected failure" in stderr
    assert Counter(run.info.status for run in train.search_runs()) == {"FAILED": 2, "FINISHED": 1}

    stdout, _ = train(*arguments, env=environment)
    assert "1 finished, 2 skipped, 1 stored" in stdout
    assert_finished_run_tree(train, 2)

    plugin_path.write_text(FAILING_PLUGIN_SOURCE + "# changed\n")
    stdout, _ = train(*arguments, env=environment)
    assert "2 finished" in stdout


@pytest.fixture(scope="module")
def neural_sweep(make_train_command):
    train = make_train_command()
    train(*NEURAL_SWEEP, env={"OMP_NUM_THREADS": "2"})
    return train


def test_jobs_share_one_pretraining(neural_sweep):
    entry_names = [path.name for path in neural_sweep.output_directory.glob("store/*/*.npz")]
    repeat_count = sum(name.startswith(REPEAT_KEY_PREFIX) for name in entry_names)
    assert repeat_count == 2
    assert len(entry_names) - repeat_count == 1


@pytest.mark.parametrize("launcher", LAUNCHER_ARGUMENTS)
def test_launcher_gives_identical_results_on_shared_server(launcher, neural_sweep, train, gateway, tmp_path):
    if not find_spec(launcher):
        pytest.skip(f"needs {launcher}")
    # Keeps Ray on loopback. Without this file it queries cloud metadata addresses, even with telemetry disabled.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    environment = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "HOME": str(tmp_path)}
    environment |= {"MLFLOW_TRACKING_URI": gateway.uri_with_credentials, "MLFLOW_EXPERIMENT_NAME": launcher}
    stdout, _ = train(*NEURAL_SWEEP, *LAUNCHER_ARGUMENTS[launcher], env=environment)
    assert "2 finished" in stdout
    expected = read_deterministic_results(neural_sweep)
    pd.testing.assert_frame_equal(read_deterministic_results(train), expected, check_exact=True)
    assert not (train.output_directory / "mlflow.db").exists()
    assert_finished_run_tree(train, 2, gateway.server_uri, launcher)
    assert not find_canary(gateway.canary, train.output_directory, gateway.server_directory)


def test_server_failure_preserves_finished_jobs(train, gateway):
    environment = {"MLFLOW_TRACKING_URI": gateway.uri_with_credentials, "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
    process = train.start(*FOUR_JOB_SWEEP, env=environment)
    assert process.stdout.readline().startswith("finished")
    gateway.stop()
    _, stderr = process.communicate()
    (error_line,) = stderr.splitlines()
    assert process.returncode == 1
    assert "cannot log to MLflow" in error_line
    stdout, _ = train(*FOUR_JOB_SWEEP)
    assert stdout.startswith("stored")


@pytest.mark.parametrize("flags", [[], ["-m"]])
def test_refused_upload_reveals_no_password(train, gateway, shops, flags):
    shops.to_csv(train.output_directory.parent / "shops.csv", index=False)
    gateway.refused_path = "/model/"
    environment = {"MLFLOW_TRACKING_URI": gateway.uri_with_credentials, "MLFLOW_EXPERIMENT_NAME": f"refused {flags}"}
    stdout, stderr = train(*flags, *TABLE_ARGUMENTS, "dgp.path=shops.csv", status=1, env=environment)
    (error_line,) = stderr.splitlines()
    assert "cannot log to MLflow" in error_line
    assert "403" in error_line
    assert gateway.canary not in stdout + stderr
    assert not find_canary(gateway.canary, train.output_directory, gateway.server_directory)
    runs = train.search_runs(gateway.server_uri, environment["MLFLOW_EXPERIMENT_NAME"])
    assert {(run.info.status, "403" in run.data.tags["error"]) for run in runs} == {("FAILED", True)}
    assert len(list(train.run_directory.glob("**/effects.csv"))) == 1


def test_table_sweep_records_no_cell(train, shops):
    directory = train.output_directory.parent
    shops["notes"] = shops["customer"] = CELL_CANARY + shops["customer"]
    shops.to_csv(directory / "valid.csv", index=False)
    shops.assign(age=[CELL_CANARY, *shops["age"][1:]]).to_csv(directory / "text.csv", index=False)
    shops.assign(group=shops["group"] + CELL_CANARY).to_csv(directory / "labels.csv", index=False)
    shops.to_csv(directory / "headless.csv", index=False, header=False)
    (directory / "ragged.csv").write_text((directory / "valid.csv").read_text() + f"{CELL_CANARY},1\n")
    paths = "dgp.path=valid.csv,text.csv,labels.csv,headless.csv,ragged.csv"
    stdout, stderr = train("-m", *TABLE_ARGUMENTS, paths, "dgp.cluster=customer", status=1)
    assert "1 finished, 4 failed" in stdout
    assert f"nothing{CELL_CANARY}" in stdout
    assert CELL_CANARY not in stderr
    assert not find_canary(CELL_CANARY, train.output_directory)
    errors = {run.info.run_name: run.data.tags.get("error") for run in train.search_runs()}
    assert "column 'age'" in errors["t_lm-none on table path=text.csv seed=0"]
    assert "row 1 of" in errors["t_lm-none on table path=text.csv seed=0"]


def test_table_sweep_logs_metrics_of_changed_file(train, shops):
    expected = []
    for shift in (5, -5):
        table = shops.assign(spend=shops["spend"] + shift * (shops["group"] == "coupon"))
        table.to_csv(train.output_directory.parent / "shops.csv", index=False)
        train("-m", *TABLE_ARGUMENTS, "dgp.path=shops.csv")
        expected.append(table.groupby("group")["spend"].mean().diff().mul(-1).iloc[1])
    runs = sorted(train.search_runs(), key=lambda run: run.info.start_time)
    assert [run.data.metrics["ate"] for run in runs[1:]] == pytest.approx(expected, abs=0.5)


@pytest.mark.skipif(not find_spec("optuna"), reason="needs the optuna extra")
def test_optuna_minimizes_observed_loss(train):
    arguments = ["-m", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=3", "hydra.sweeper.sampler.seed=0"]
    arguments += ["dgp=sites", "protocol.targets=2", "protocol.sizes=[300]"]
    arguments += ["learner=t_rf", "learner.trees=10", "learner.min_leaf=range(2,60)"]
    _, stderr = train(*arguments, status=1)
    assert "holdout=0.2" in stderr

    train(*arguments, "holdout=0.2")
    optimum = yaml.safe_load((train.run_directory / "optimization_results.yaml").read_text())
    losses = train.read_results().groupby("variant")["observed_loss"].mean()
    assert optimum["best_value"] == pytest.approx(losses.min())
    assert f"min_leaf={optimum['best_params']['learner.min_leaf']}" in losses.idxmin().split()


@pytest.mark.skipif(not find_spec("optuna"), reason="needs the optuna extra")
def test_optuna_minimizes_held_out_loss_of_table(train, shops):
    shops.to_csv(train.output_directory.parent / "shops.csv", index=False)
    arguments = ["-m", "hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", "hydra.sweeper.n_trials=2"]
    train(*arguments, *TABLE_ARGUMENTS[:-1], "dgp.path=shops.csv", "learner=constant,t_lm")
    optimum = yaml.safe_load((train.run_directory / "optimization_results.yaml").read_text())
    losses = {run.data.params.get("learner"): run.data.metrics.get("observed_loss") for run in train.search_runs()}
    assert optimum["best_params"] == {"learner": "t_lm"}  # the effect is linear in age
    assert optimum["best_value"] == pytest.approx(losses["t_lm"])

    train(*arguments, *TABLE_ARGUMENTS, "dgp.path=missing.csv,absent.csv", status=1)
    assert not (train.run_directory / "optimization_results.yaml").exists()
