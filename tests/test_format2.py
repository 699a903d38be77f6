"""Models saved in format 2 give the results that they gave when they were saved.

A missing fixture is written if CATEBENCH_UPDATE_SNAPSHOTS is set. An existing one is never rewritten.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from catebench import BART, CATE, CausalBART, load

FIXTURE_DIRECTORY = Path(__file__).parent / "format2"
NETWORK = {"hidden": [4], "steps": 20}
METHODS = {
    "constant": {"learner": "constant"},
    "t_lm-pooled": {"learner": "t_lm", "transfer": "pooled"},
    "t_rf": {"learner": "t_rf", "trees": 3},
    "terms-hierarchical": {"learner": "terms", "transfer": "hierarchical"},
    "gp-hierarchical": {"learner": "gp", "transfer": "hierarchical"},
    "auto": {"learner": "auto"},
    "y-mlrw": {"learner": "y", "transfer": "mlrw", **NETWORK},
    "t-maml": {"learner": "t", "transfer": "maml", **NETWORK},
    "dragonnet-multi_head": {"learner": "dragonnet", "transfer": "multi_head", **NETWORK},
}
NAMES = [*METHODS, "policy_tree", "policy_rows", "bart", "causal_bart"]


def read_table():
    return pd.read_csv(FIXTURE_DIRECTORY / "table.csv")


def get_covariates(table):
    return table[["age", "price", "region", "joined"]]


def fit_model(name):
    table = read_table().query("site != 'c'")
    sampler = {"trees": 5, "draws": 10, "burn_in": 10, "chains": 1}
    if name == "bart":
        return BART(**sampler).fit(table[["age"]], table["y"])
    if name == "causal_bart":
        return CausalBART(**sampler).fit(table["y"], table["w"], X=table[["age"]])
    model = CATE(**METHODS.get(name, METHODS["t_lm-pooled"]), bootstrap=2)
    model.fit(table["y"], table["w"], get_covariates(table), experiment=table["site"])
    if name.startswith("policy"):
        model.fit_policy(1.0, 50, 2 if name == "policy_tree" else None)
    return model


def compute_results(model):
    rows = read_table().head(10)
    if isinstance(model, BART):
        return {"prediction": model.predict(rows[["age"]])}
    if isinstance(model, CausalBART):
        return {"effect": model.effect(rows[["age"]])}
    X = get_covariates(rows)
    results = {
        "effects": model.effect_table(X, experiment="a")[["effect", "effect_low", "effect_high"]],
        "mean_interval": model.ate_interval(X, experiment="b"),
        "summary": model.summary()[["ate", "std_error", "ate_low", "ate_high", "p_value"]],
    }
    if (policy := model.policy_) is not None:
        results |= {"actions": policy.predict(X, experiment="a"), "curve": policy.budget_curve_}
    return {key: np.asarray(values, float) for key, values in results.items()}


@pytest.mark.parametrize("name", NAMES)
def test_model_gives_recorded_results(name):
    path = FIXTURE_DIRECTORY / f"{name}.catebench"
    if os.environ.get("CATEBENCH_UPDATE_SNAPSHOTS") and not path.exists():
        model = fit_model(name)
        model.save(path)
        np.savez(path.with_suffix(".npz"), **compute_results(model))
    actual = compute_results(load(path))
    with np.load(path.with_suffix(".npz")) as expected:
        assert set(actual) == set(expected)
        for key, values in actual.items():
            np.testing.assert_allclose(values, expected[key], rtol=1e-4, atol=1e-5, err_msg=key)


@pytest.mark.parametrize("name", ["terms-hierarchical", "y-mlrw"])
def test_model_adapts(name):
    table = read_table().query("site == 'c'")
    model = load(FIXTURE_DIRECTORY / f"{name}.catebench")
    model.adapt(table["y"], table["w"], get_covariates(table), experiment="c")
    lower, upper = model.ate_interval(experiment="c")
    assert lower < 2 < upper
    assert np.isfinite(model.effect_interval(get_covariates(table), experiment="c")).all()
