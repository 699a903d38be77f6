import csv
import io
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

import catebench
from catebench.runner.table_job import run_table_job
from catebench.runner.tracking.runs import Tracker

SCRIPT_LABEL = "<script>alert(1)</script>"
FORMULA_LABEL = "=HYPERLINK(A1)"
PATH_LABEL = "../a/b\\[bold]"
JAPANESE_LABEL = "東京 $x^$"

# The tests of the job's outputs share one run, which is too slow to repeat and needs function-scoped fixtures.
_JOB_CACHE = {}


def run_job(config, directory):
    tracker = Tracker(directory / "store")
    console = Console(file=io.StringIO(), width=200)
    with tracker.start_run("table", config) as run:
        loss = run_table_job(config, directory, run, console)
    return SimpleNamespace(
        directory=directory, client=tracker.client, run_id=run.run_id, stdout=console.file.getvalue(), loss=loss
    )


@pytest.fixture
def job(shops, make_table_config, tmp_path_factory):
    """Run the job on a table whose labels and headers contain markup, and return the run with that `table`."""
    if "job" not in _JOB_CACHE:
        labels = {"a": SCRIPT_LABEL, "b": FORMULA_LABEL, "c": PATH_LABEL, "new": JAPANESE_LABEL}
        shops["shop"] = shops["shop"].map(labels)
        arm_labels = np.resize([SCRIPT_LABEL, PATH_LABEL], len(shops))
        shops["group"] = shops["group"].mask(shops["group"] == "coupon", arm_labels)
        shops.loc[3, ["age", "channel"]] = None
        table = shops.rename(columns={"age": "<img src=x>", "spend": "<b>spend</b>"})
        config = make_table_config(table, outcome="<b>spend</b>", covariates=["<img src=x>", "channel"], id="customer")
        _JOB_CACHE["job"] = run_job(config, tmp_path_factory.mktemp("job"))
        _JOB_CACHE["job"].table = table
    return _JOB_CACHE["job"]


@pytest.fixture
def effects(job):
    return pd.read_csv(job.directory / "effects.csv", dtype={"customer": str})


def test_effects_file_has_row_keys(job, effects):
    assert effects["row"].tolist() == list(range(1, len(job.table) + 1))
    assert effects["customer"].tolist() == job.table["customer"].tolist()


def test_saved_model_reproduces_effects_file(job, effects):
    model = catebench.load(job.directory / "model")
    expected = model.effect(job.table, experiment=job.table["shop"], arm=SCRIPT_LABEL)
    np.testing.assert_allclose(effects[f"effect[{SCRIPT_LABEL}]"], expected)


def test_logged_model_reproduces_effects_file(job, effects, tmp_path):
    import mlflow

    model = mlflow.pyfunc.load_model(job.client.download_artifacts(job.run_id, "model", str(tmp_path)))
    np.testing.assert_allclose(model.predict(job.table), effects.loc[:, :"action"].iloc[:, 3:-1])


@pytest.mark.parametrize("file_name", ["effects.csv", "scores.csv", "results.csv"])
def test_csv_file_escapes_only_formulas(job, file_name):
    lines = (job.directory / file_name).read_text("utf-8-sig").splitlines()
    cells = {cell for row in csv.reader(lines) for cell in row}
    assert {SCRIPT_LABEL, f"'{FORMULA_LABEL}", PATH_LABEL, JAPANESE_LABEL} <= cells
    assert FORMULA_LABEL not in cells


def test_logged_table_preserves_labels(job):
    logged = json.loads(Path(job.client.download_artifacts(job.run_id, "average_effects.json")).read_text())
    column_index = logged["columns"].index("experiment")
    assert {row[column_index] for row in logged["data"]} == set(job.table["shop"])


def test_metrics_number_the_treatments(job):
    assert "arm2/ate" in job.client.get_run(job.run_id).data.metrics


def test_job_returns_held_out_loss(job):
    scores = pd.read_csv(job.directory / "scores.csv")
    gains = scores.loc[scores["experiment"].isna() & (scores["score"] == "gain_over_zero"), "value"]
    assert job.loss == pytest.approx(-gains.mean())
    assert job.client.get_run(job.run_id).data.metrics["observed_loss"] == pytest.approx(job.loss)


def test_ensemble_job_writes_member_weights(job, shops, make_table_config, tmp_path):
    config = make_table_config(shops[shops["shop"] >= "c"], learner="auto", covariates="age", folds=2, target="new")
    config["learner"]["members"] = [{"learner": "terms", "transfer": "hierarchical"}, {"learner": "terms"}]
    run_job(config, tmp_path)
    weights = pd.read_csv(tmp_path / "weights.csv", index_col=["arm", "experiment"])
    assert weights.index.tolist() == [("coupon", "c"), ("coupon", "new")]
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    assert not (job.directory / "weights.csv").exists()


def test_blank_row_is_flagged_as_extrapolated(job, effects):
    assert effects.index[effects["extrapolated"] == 1].tolist() == [3]
    assert "effects.csv flags 1 of 630 rows" in job.stdout


def test_effects_file_is_not_logged(job):
    assert "effects.csv" not in [artifact.path for artifact in job.client.list_artifacts(job.run_id)]


def test_console_preserves_labels(job):
    assert f"{PATH_LABEL} against nothing" in job.stdout


def test_report_escapes_labels(job):
    page = (job.directory / "report.html").read_text("utf-8")
    assert not any(markup in page for markup in ("<script", "<b>", "<img src=x"))
    assert "&lt;script&gt;" in page
    assert JAPANESE_LABEL in page


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_report_renders_in_browser(shops, make_table_config, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    run_job(make_table_config(shops, transfer="pooled", target="a"), tmp_path)
    with playwright.sync_playwright() as browsers:
        page = browsers.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((tmp_path / "report.html").as_uri())
        questions = ["Is there an effect?", "Does it vary?", "Did transfer help?", "Whom to treat?"]
        assert page.locator(".answer h3").all_inner_texts() == questions
        assert page.locator(".headline").bounding_box()["y"] < 200
        assert page.locator("#details").bounding_box()["y"] > page.viewport_size["height"]
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4


@pytest.mark.parametrize("max_depth", [2, None])
def test_actions_follow_cost_column_within_budget(make_table_config, tmp_path, max_depth):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.integers(20, 80, 900), "w": rng.integers(2, size=900)})
    table["price"] = np.where(table["age"] > 50, 9.0, 1.0)
    table["y"] = 4 * table["w"] + rng.normal(size=900)
    config = make_table_config(table)
    settings = {"outcome": "y", "treatment": "w", "covariates": ["age"], "experiment": None, "control": None, "id": []}
    config["dgp"] |= settings | {"cost": "price", "budget": 300, "max_depth": max_depth}
    run_job(config, tmp_path)
    effects = pd.read_csv(tmp_path / "effects.csv")
    assert 280 < table["price"] @ effects["action"] <= 300
    assert not effects["action"][table["age"] > 50].any()
    residuals = table["y"] - np.where(table["w"], effects["treated_mean"], effects["control_mean"])
    assert np.corrcoef(effects["score"], (2 * table["w"] - 1) * residuals)[0, 1] > 0.99
