"""`catebench score` and `catebench adapt`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from catebench import CATE, CatebenchError, load
from catebench.cli import adapt, score


@pytest.fixture
def saved_model(shops, tmp_path, monkeypatch):
    """Save a model of all shops but "new" as `model`, and that shop as `new.csv`, in a new working directory."""
    monkeypatch.chdir(tmp_path)
    sources = shops[shops["shop"] != "new"]
    model = CATE("t_lm", bootstrap=3)
    model.fit(
        sources["spend"], sources["group"], sources[["age", "channel"]], experiment=sources["shop"], control="nothing"
    )
    model.save("model")
    shops[shops["shop"] == "new"].to_csv("new.csv", index=False, sep=";", decimal=",")
    return model


def test_score_matches_model_on_unseen_categories(saved_model, shops, capsys):
    table = shops[150:250].iloc[:, ::-1].assign(channel="post")
    table.to_excel("rows.xlsx", index=False)
    score.main(["model", "rows.xlsx", "--id", "customer", "--alpha", "0.2"])
    with pytest.warns(UserWarning, match="unseen"):
        expected = saved_model.effect_table(table, experiment=table["shop"], alpha=0.2)
    np.testing.assert_allclose(pd.read_csv("effects.csv")[expected.columns], expected)
    assert "note: column 'channel' has unseen categories in 100 rows: 'post'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("output_arguments", "message"),
    [([], "exists"), (["-o", "new.csv"], "one of the inputs"), (["-o", "model"], "inputs")],
)
def test_score_refuses_to_overwrite(saved_model, output_arguments, message):
    Path("effects.csv").write_text("earlier output")
    with pytest.raises(CatebenchError, match=message):
        score.main(["model", "new.csv", "--experiment", "a", *output_arguments])
    assert Path("effects.csv").read_text() == "earlier output"


def test_score_rejects_unknown_experiment(saved_model):
    with pytest.raises(CatebenchError, match="experiment 'new' is unknown"):
        score.main(["model", "new.csv"])


def test_adapt_adds_experiment(saved_model, shops):
    adapt.main(["model", "new.csv", "-o", "adapted", "--propensity", "0.5"])
    score.main(["adapted", "new.csv"])
    target = shops[shops["shop"] == "new"]
    target_only = CATE("t_lm").fit(target["spend"], target["group"], target[["age", "channel"]], control="nothing")
    np.testing.assert_allclose(pd.read_csv("effects.csv")["effect"], target_only.effect(target), atol=1e-4)


def test_adapt_drops_missing_outcomes_only_on_request(saved_model, shops, capsys):
    target = shops[shops["shop"] == "new"].reset_index(drop=True)
    target.assign(spend=target["spend"].mask(target.index < 4)).to_csv("new.csv", index=False)
    with pytest.raises(CatebenchError, match="--missing drop"):
        adapt.main(["model", "new.csv", "-o", "adapted"])
    adapt.main(["model", "new.csv", "-o", "adapted", "--missing", "drop"])
    assert "note: rows without a treatment or an outcome were dropped" in capsys.readouterr().err
    assert load("adapted").summary(experiment="new")[["n_treated", "n_control"]].sum(axis=None) == len(target) - 4
