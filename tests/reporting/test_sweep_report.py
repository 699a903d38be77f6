import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from catebench.benchmark.results import SCHEMA_VERSION
from catebench.reporting.sweep_report import write_sweep_report
from catebench.reporting.table_export import export_mse_table

ROOT = Path(__file__).resolve().parents[2]


def test_exported_tables_mark_column_minimum_with_labels_escaped(tmp_path):
    table = pd.DataFrame({"a_1": [0.5, 0.25], "b|2": [1.0, 12.345]}, index=pd.Index(["=x", "50% <i>"], name="method"))
    csv, markdown, latex = (path.read_text() for path in export_mse_table(table, "r=0.5 & more", tmp_path / "t_0.5"))
    assert csv.splitlines()[1].startswith("'=x,0.5,1.0")
    assert markdown.splitlines()[2:] == [
        r"| method | a\_1 | b\|2 |",
        "| --- | ---: | ---: |",
        "| =x | 0.500 | **1.00** |",
        r"| 50% \<i\> | **0.250** | 12.3 |",
    ]
    assert r"50\% $<$i$>$ & \textbf{0.250} & 12.3 \\" in latex
    assert r"r=0.5 \& more" in latex


def test_report_reproduces_table_from_v1_results(tmp_path):
    (v1_directory,) = (ROOT / "tests" / "format1" / "outputs" / "sweeps").iterdir()
    (table_path,) = v1_directory.glob("mse_*.csv")
    write_sweep_report("v1", pd.read_csv(v1_directory / "results.csv"), [], tmp_path)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / table_path.name), pd.read_csv(table_path))
    assert set(pd.read_csv(tmp_path / "results.csv")["schema_version"]) == {SCHEMA_VERSION}
    assert (tmp_path / "report.html").is_file()


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        loopback_only = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-background-networking"]
        browser = driver.chromium.launch(executable_path=chromium, args=loopback_only)
        page = browser.new_page(viewport={"width": 1500, "height": 1000})
        page.set_default_timeout(120_000)
        page.route(lambda url: not url.startswith(("file:", "http://127.0.0.1")), lambda route: route.abort())
        yield page


@pytest.fixture(scope="module")
def gotv_sweep(make_train_command):
    train = make_train_command()
    arguments = ["-m", "dgp=gotv_lm", "dgp.fraction=0.06", "row=t_lm-none,x-none,y-none", "network.steps=10"]
    train(*arguments, "protocol=all_experiments,new_experiment")
    return train


def test_report_renders_in_browser_without_requests(gotv_sweep, page):
    mse = gotv_sweep.read_results().query("learner == 't_lm' and protocol == 'all_experiments'")["mse"]
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto((gotv_sweep.run_directory / "report.html").as_uri())
    assert [url for url in requested_urls if not url.startswith("data:")] == [page.url]
    assert "not the paper's voters" in page.inner_text(".notice")
    assert "undecided" in page.locator(".verdicts tr", has_text="Y beats X").first.inner_text()
    table = page.locator("table.mse").first
    assert table.locator("td.best").count() >= 18  # 17 experiments and their mean
    cells = table.locator("tr", has_text="t_lm").locator("td").all_inner_texts()
    assert [float(cell) for cell in cells[1:-1]] == pytest.approx(100 * mse.to_numpy(), rel=0.01)
    assert "16.9" in page.locator("table", has_text="the paper's").locator("tr", has_text="t_lm").inner_text()
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True]


def test_mlflow_ui_renders_sweep_artifacts(gotv_sweep, run_server, page):
    (parent,) = [run.info for run in gotv_sweep.search_runs() if "mlflow.parentRunId" not in run.data.tags]
    command = [sys.executable, str(ROOT / "train.py"), "ui", str(gotv_sweep.output_directory)]
    with run_server(command, env=os.environ, stdout=subprocess.PIPE, text=True) as (address, server):
        page.goto(server.stdout.readline().split()[-1])
        page.get_by_text(parent.run_name[:20]).first.wait_for()
        page.goto(f"{address}/#/experiments/{parent.experiment_id}/runs/{parent.run_id}/artifacts")
        page.get_by_text("mse_gotv_lm_fraction_0.06_relatedness_1.json").first.click()
        page.get_by_text("t_lm", exact=True).first.wait_for()
        page.get_by_text(next(gotv_sweep.run_directory.glob("curves_*.png")).name).first.click()
        page.wait_for_function("[...document.images].some(image => image.naturalWidth > 600)")
