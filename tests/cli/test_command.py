import json
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pytest
from initializers import announce_training

import catebench
from catebench.benchmark.results import SCHEMA_VERSION
from catebench.config.instantiate import instantiate
from catebench.config.options import load_config_option

ROOT = Path(__file__).resolve().parents[2]
MNIST_ARGUMENTS = [
    *("learner=y", "transfer=mlrw", "dgp=mnist", "dgp.images=5k", "dgp.experiments=4", "dgp.rows=300"),
    *("protocol.sizes=[100,300]", "protocol.targets=2", "network.steps=10", "transfer.meta_steps=4"),
]
SLOW_MODULES = {"torch", "mlflow", "pandas", "numba"}


class CompletedRun(NamedTuple):
    command: Any
    stdout: str
    stderr: str


class ImportTrace(NamedTuple):
    exit_status: int
    modules: set[str]
    error_lines: list[str]


@pytest.fixture(scope="module")
def mnist_run(make_train_command):
    train = make_train_command()
    return CompletedRun(train, *train(*MNIST_ARGUMENTS, fork=False))


def trace_imports(arguments, directory):
    command = [sys.executable, "-X", "importtime", ROOT / "train.py", *arguments.split()]
    process = subprocess.run(command, capture_output=True, text=True, cwd=directory)
    lines = process.stderr.splitlines()
    modules = {line.rsplit("|", 1)[1].strip() for line in lines if line.startswith("import time:")}
    return ImportTrace(process.returncode, modules, [line for line in lines if not line.startswith("import time:")])


def test_run_prints_locations_without_warnings(mnist_run):
    assert mnist_run.stderr == ""
    assert "5k MNIST" in mnist_run.stdout
    assert str(mnist_run.command.run_directory) in mnist_run.stdout


def test_run_prints_mean_scores_per_size(mnist_run):
    lines = [line.split() for line in mnist_run.stdout.splitlines()]
    assert ["rows", "y-mlrw", "zero", "constant"] in lines
    printed_row = next(line for line in lines if line[:1] == ["300"])
    expected = mnist_run.command.read_results().query("n_train == 300")[["mse", "mse_zero", "mse_constant"]].mean()
    np.testing.assert_allclose(np.array(printed_row[1:], float), expected, rtol=0.01)


def test_run_writes_only_to_output_directory(mnist_run):
    assert [path.name for path in mnist_run.command.output_directory.parent.iterdir()] == ["outputs"]


def test_results_have_one_row_per_target_sample(mnist_run):
    results = mnist_run.command.read_results()
    expected = [[f"task {number}", size] for number in (3, 4) for size in (100, 300)]
    assert results[["experiment", "n_train"]].to_numpy().tolist() == expected
    assert {"dgp", "learner", "transfer", "seed", "mse_zero", "ate_error", "coverage", "fit_seconds"} <= set(results)


def test_results_identify_run(mnist_run):
    results = mnist_run.command.read_results()
    assert results["data"].str.startswith("5k").all()
    assert results["variant"].str.contains("adapt=slow").all()
    assert not results["paper_form"].any()
    assert set(results["schema_version"]) == {SCHEMA_VERSION}


def test_mlflow_run_records_config(mnist_run):
    (run,) = mnist_run.command.search_runs()
    assert run.info.status == "FINISHED"
    assert run.info.run_name.startswith("y-mlrw")
    assert run.data.params["learner"] == "y"
    assert run.data.params["network.steps"] == "10"


def test_mlflow_run_records_provenance(mnist_run):
    (run,) = mnist_run.command.search_runs()
    tags = run.data.tags
    assert tags["data"].startswith("5k")
    assert tags["data_digest"]
    assert tags["version.torch"]
    assert tags["schema_version"] == str(SCHEMA_VERSION)
    assert ("mlflow.source.git.commit" in tags) == (ROOT / ".git").exists()


def test_mlflow_run_records_curves(mnist_run):
    (run,) = mnist_run.command.search_runs()
    client = mnist_run.command.client
    assert len(client.get_metric_history(run.info.run_id, "loss/mu0 mu1 tau")) > 2
    curve = {point.step: point.value for point in client.get_metric_history(run.info.run_id, "mse_by_rows")}
    assert curve == pytest.approx(mnist_run.command.read_results().groupby("n_train")["mse"].mean().to_dict())


def test_mlflow_run_records_artifacts(mnist_run):
    (run,) = mnist_run.command.search_runs()
    client = mnist_run.command.client
    artifact_names = {artifact.path for artifact in client.list_artifacts(run.info.run_id)}
    assert {"config.yaml", "learning_curve.png", "results.csv"} < artifact_names
    table = client.load_table(run.info.experiment_id, "mse_table.json", [run.info.run_id])
    np.testing.assert_allclose(table["mse"], mnist_run.command.read_results()["mse"], atol=1e-8)


def test_command_scores_same_effects_as_python(train):
    train("learner=t_lm", "dgp=sites", "protocol=all_experiments", "seed=0")
    dataset = instantiate(load_config_option("dgp", "sites"), seed=0)
    data = dataset.train
    model = catebench.CATE("t_lm").fit(data.y, data.w, X=data.x, experiment=data.experiment)
    effect = model.effect(dataset.test.x, experiment=dataset.test.experiment)
    expected = pd.Series((effect - dataset.test.effect) ** 2).groupby(dataset.test.experiment).mean()
    np.testing.assert_allclose(train.read_results()["mse"], expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "expected_phrases"),
    [
        ("learner=yy", ["learner=yy", "t_rf"]),
        ("lerner=y", ["lerner", "learner"]),
        ("network.stepz=3", ["network.stepz", "steps"]),
        ("network.steps=0", ["network.steps=0", "integer >= 1"]),
        ("dgp=gotv_lm dgp.relatedness=2", ["dgp.relatedness=2", "<= 1"]),
        ("dgp=gotv_lm dgp.voters=michgan", ["dgp.voters", "synthetic, michigan"]),
        ("-m learner=s,t dgp.images=all", ["dgp.images=all", "auto, full, 5k"]),
        ("learner=s,t", ["add -m"]),
    ],
)
def test_invalid_argument_prints_one_line_before_slow_imports(tmp_path, arguments, expected_phrases):
    trace = trace_imports(arguments, tmp_path)
    (error_line,) = trace.error_lines
    assert trace.exit_status == 1
    assert all(phrase in error_line for phrase in expected_phrases)
    assert not trace.modules & SLOW_MODULES
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def incompatible_pair_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("incompatible")
    return trace_imports("learner=t_rf transfer=mlrw dgp=gotv_lm", directory), directory


def test_incompatible_pair_prints_one_line(incompatible_pair_run):
    trace, directory = incompatible_pair_run
    (error_line,) = trace.error_lines
    assert trace.exit_status == 1
    assert "transfer=mlrw" in error_line
    assert "none, pooled" in error_line
    assert "mlflow" not in trace.modules
    assert not list(directory.iterdir())


def test_incompatible_pair_is_rejected_before_slow_imports(incompatible_pair_run):
    trace, _ = incompatible_pair_run
    assert not trace.modules & SLOW_MODULES


@pytest.mark.parametrize("arguments", ["--help", "learner=yy", "network.steps=0"])
def test_startup_does_not_import_numpy(tmp_path, arguments):
    modules = trace_imports(arguments, tmp_path).modules
    assert "hydra" in modules
    assert not modules & {"numpy", *SLOW_MODULES}


def test_baseline_run_imports_no_other_learner_dependency(tmp_path):
    trace = trace_imports("learner=constant dgp=sites", tmp_path)
    assert trace.exit_status == 0
    assert trace.error_lines == []
    assert "mlflow" in trace.modules
    assert not trace.modules & {"torch", "numba", "catebench.trees.bart"}


def test_telemetry_is_disabled_before_mlflow_import():
    script = "import catebench, os, sys; print(os.environ['MLFLOW_DISABLE_TELEMETRY'], 'mlflow' in sys.modules)"
    stdout = subprocess.check_output([sys.executable, "-c", script], env={"PYTHONPATH": str(ROOT)}, text=True)
    assert stdout.split() == ["true", "False"]


def test_diverged_fit_fails_run_without_results(train):
    _, stderr = train("learner=t", "dgp=sites", "network.learning_rate=1e9", "network.steps=20", status=1)
    (run,) = train.search_runs()
    (error_line,) = stderr.splitlines()
    assert "diverged" in error_line
    assert run.info.status == "FAILED"
    assert "mse" not in run.data.metrics
    assert not list(train.output_directory.rglob("results.csv"))


def test_interrupt_during_training_marks_run_killed(train):
    arguments = ["learner=t", "dgp=sites", "network.steps=1000000", "network.early_stopping=false"]
    process = train.start(*arguments, initializer=announce_training)
    assert "training\n" in process.stdout
    process.send_signal(signal.SIGINT)
    _, stderr = process.communicate(timeout=120)
    assert process.returncode == 130
    assert stderr.strip() == "interrupted"
    assert [run.info.status for run in train.search_runs()] == ["KILLED"]


def test_sweep_runs_example_plugins(train):
    plugin_directory = ROOT / "examples" / "plugin"
    arguments = ["-m", "learner=gain", "transfer=none,pool_then_tune", "dgp=waves", "network.steps=200"]
    train("--config-dir", str(plugin_directory / "conf"), *arguments, env={"PYTHONPATH": str(plugin_directory)})
    means = train.read_results().groupby("transfer")[["mse", "mse_zero"]].mean()
    assert means["mse"]["pool_then_tune"] < means["mse"]["none"] < means["mse_zero"]["none"]
    assert json.loads((train.run_directory / "1" / "cell.json").read_text())["status"] == "finished"


def test_sweep_runs_table_jobs(train, shops):
    shops.to_csv(train.output_directory.parent / "shops.csv", index=False)
    columns = ["dgp.outcome=spend", "dgp.treatment=group", "dgp.control=nothing", "dgp.covariates=[age]"]
    stdout, _ = train("-m", "dgp=table", "dgp.path=shops.csv", *columns, "dgp.intervals=false", "learner=t_lm")
    assert "1 finished" in stdout
    assert (train.run_directory / "0" / "report.html").is_file()
    assert "t_lm-none on table seed=0" in [run.info.run_name for run in train.search_runs()]


def test_ihdp_preset_accepts_suggested_overrides(train):
    train("preset=ihdp", "dgp.surface=b", "dgp.realisations=2", "learner=t_lm")
    assert list(train.read_results()["dgp"]) == ["ihdp"] * 2


def test_help_lists_selected_settings_without_running(train):
    stdout, _ = train("-m", "learner=bart", "--help")
    assert "catebench score --help" in stdout
    assert "sf_reptile" in stdout
    assert "burn_in:" in stdout
    assert not train.output_directory.exists()
