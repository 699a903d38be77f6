import os
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from train_command import ForkedProcess

ROOT = Path(__file__).resolve().parents[2]
HILLSTROM_PATH = Path(os.environ.get("CATEBENCH_DATA", "")).resolve() / "hillstrom" / "hillstrom.csv"


@pytest.fixture
def run_page(tmp_path, monkeypatch):
    """Return a function that runs the code blocks of a page, and returns the commands' output."""
    monkeypatch.chdir(tmp_path)

    def run_blocks(name):
        namespace = {}
        outputs = []
        for language, block in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / name).read_text(), re.DOTALL):
            if language == "python":
                exec(block, namespace)
            elif language == "sh":
                process = ForkedProcess(shlex.split(block.replace("\\\n", " "))[1:], tmp_path, dict(os.environ), None)
                stdout, stderr = process.communicate()
                assert (process.returncode, stderr) == (0, "")
                outputs.append(stdout)
            else:
                assert all(line in outputs[-1] for line in block.splitlines()), outputs[-1]
        return " ".join(" ".join(outputs).split())

    return run_blocks


def test_tutorial_produces_documented_output(run_page):
    run_page("tutorial.md")
    customers = pd.read_csv("customers.csv")
    offers = pd.read_csv("offers.csv")
    true_effect = np.where(customers["channel"] == "web", 7, 1) - 0.3 * (customers["age"] - 45)
    assert offers["customer"].equals(customers["customer"])
    assert ((offers["effect"] - true_effect) ** 2).mean() < 0.1 * true_effect.var()


def simulate_hillstrom(row_count):
    rng = np.random.default_rng(0)
    womens = rng.integers(2, size=row_count)
    segment = rng.choice(["No E-Mail", "Mens E-Mail", "Womens E-Mail"], row_count)
    effect = 0.1 * (segment == "Mens E-Mail") + 0.3 * womens * (segment == "Womens E-Mail")
    columns = {
        "recency": rng.integers(1, 13, row_count),
        "history": rng.uniform(30, 900, row_count).round(2),
        "mens": np.where(womens, rng.random(row_count) < 0.5, 1),
        "womens": womens,
        "zip_code": rng.choice(["Rural", "Urban"], row_count),
        "newbie": rng.integers(2, size=row_count),
        "channel": rng.choice(["Phone", "Web"], row_count),
        "segment": segment,
        "visit": (rng.random(row_count) < 0.1 + effect).astype(int),
    }
    return pd.DataFrame(columns).assign(conversion=0, spend=0)


@pytest.mark.parametrize("source", ["simulated", "public"])
def test_mailing_list_stays_within_budget(run_page, source):
    if source == "public" and not HILLSTROM_PATH.exists():
        pytest.skip("CATEBENCH_DATA lacks Hillstrom's file")
    table = simulate_hillstrom(8000) if source == "simulated" else pd.read_csv(HILLSTROM_PATH)
    table.to_csv("hillstrom.csv", index=False)
    assert "where womens is 1" in run_page("mailing-list.md")
    assert 0 < (pd.read_csv("campaign/effects.csv")["action"] != "No E-Mail").sum() <= 16_000
    mailing_list = pd.read_csv("mailing_list.csv")
    assert 1400 < len(mailing_list) <= 1500
    assert table["womens"][mailing_list["customer"]].mean() > 0.9


def test_decisions_page_runs(run_page, capsys):
    run_page("decisions.md")
    assert "region = south" in capsys.readouterr().out
