"""The Python interface, and the contract that every method keeps through it."""

import json
import os
import subprocess
import sys
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from catebench import CATE, CatebenchError, load
from catebench.config.options import list_options
from catebench.core import registry
from catebench.persistence.nodes import encode_node, is_node

NESTED_KEYS_PATH = Path(__file__).parent.parent / "persistence" / "nested_keys.json"
EXTERNAL_LEARNERS = {"econml", "econml_x", "stochtree"}
NON_NEURAL_TRANSFERS = {"none", "auto", "hierarchical", "indicators"}
METHODS = [
    *(
        f"{name}-none"
        for name in registry.list_names("learner")
        if name not in {*EXTERNAL_LEARNERS, "auto", "bayes_net"}
    ),
    *(f"t-{name}" for name in list_options("transfer") if name not in NON_NEURAL_TRANSFERS),
    "auto-auto",
    "bayes_net-hierarchical",
    "bcf-hierarchical",
    "dr-mlrw",
    "gp-hierarchical",
    "t_lm-pooled",
]


def simulate_arguments(row_count, sites, seed=0):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame({"age": rng.normal(50, 10, row_count), "town": rng.choice(["x", "y", "z"], row_count)})
    w = np.arange(row_count) % 2
    y = x["age"] / 10 + w * (2 + 2 * (x["town"] == "x")) + rng.normal(size=row_count)
    experiment = np.repeat(sites, row_count // len(sites))
    return {"Y": y, "T": w, "X": x.mask(rng.random(x.shape) < 0.05), "experiment": experiment}


SOURCES = simulate_arguments(120, ["a", "b"])
TARGET = simulate_arguments(40, ["new"], seed=1)
X_NEW = pd.DataFrame({"town": ["x", "y", None, "z"], "age": [35, np.nan, 50, 62]})


@pytest.fixture(scope="session")
def make_model(get_quick_settings):
    def make(method):
        learner, transfer = method.split("-")
        return CATE(learner, transfer, bootstrap=2, **get_quick_settings(learner, transfer))

    return make


@pytest.fixture(scope="session")
def fit_method(make_model):
    @cache
    def fit(method):
        model = make_model(method).fit(**SOURCES)
        return model.adapt(**TARGET) if model.estimator_.get_tags().supports_adapt else model

    return fit


def collect_results(model):
    """Return the effects, their intervals and the average effects as one list."""
    tables = [model.effect_table(X_NEW, experiment=name) for name in model.experiments_]
    return np.concatenate([*tables, model.summary()[["ate", "ate_low", "ate_high"]]], axis=None).tolist()


def iter_nested_keys(value, path=""):
    """Yield the path of every key of the plain dicts within nodes' states."""
    if is_node(value):
        for key, item in (value["state"] | value["children"]).items():
            if key not in ("role_weights", "column_roles"):  # keyed by the user's names
                yield from iter_nested_keys(item, f"{value['type']} v{value['version']} {key}")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from iter_nested_keys(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from iter_nested_keys(item, path)


@pytest.mark.parametrize("method", METHODS)
def test_intervals_are_nested(method, fit_method):
    model = fit_method(method)
    effect = model.effect(X_NEW, experiment="b")
    lower, upper = model.effect_interval(X_NEW, experiment="b")
    inner_lower, inner_upper = model.effect_interval(X_NEW, experiment="b", alpha=0.5)
    assert model.interval_method_ in ("posterior", "bootstrap")
    assert ((lower <= inner_lower) & (inner_upper <= upper) & (lower <= effect) & (effect <= upper)).all()
    assert (lower < upper).all()
    assert model.ate_interval(experiment="b") == fit_method("zero-none").ate_interval(experiment="b")


@pytest.mark.parametrize("method", METHODS)
def test_effect_is_scale_equivariant(method, make_model, fit_method):
    def rescale_age(x):
        return x.assign(age=x["age"] * 1000)

    scaled = make_model(method).fit(**SOURCES | {"Y": SOURCES["Y"] * 1e6, "X": rescale_age(SOURCES["X"])})
    expected = fit_method(method).effect(X_NEW, experiment="a")
    np.testing.assert_allclose(scaled.effect(rescale_age(X_NEW), experiment="a") / 1e6, expected, rtol=1e-9)


def test_saved_results_match_in_new_process(tmp_path, fit_method):
    for method in METHODS:
        fit_method(method).save(tmp_path / method)
    process = subprocess.run([sys.executable, __file__, tmp_path], capture_output=True, text=True, check=True)
    results = json.loads(process.stdout)
    for method in METHODS:
        np.testing.assert_allclose(results[method], collect_results(fit_method(method)), rtol=1e-9, err_msg=method)


def test_nested_stored_keys_match_snapshot(fit_method):
    """Set CATEBENCH_UPDATE_SNAPSHOTS=1 to record the keys of a new type or version."""
    keys = sorted({key for method in METHODS for key in iter_nested_keys(encode_node(fit_method(method)))})
    if os.environ.get("CATEBENCH_UPDATE_SNAPSHOTS"):
        NESTED_KEYS_PATH.write_text(json.dumps(keys, indent=0) + "\n")
    assert keys == json.loads(NESTED_KEYS_PATH.read_text())


@pytest.mark.parametrize("method", METHODS)
def test_loaded_model_adapts_like_original(method, tmp_path, fit_method):
    fit_method(method).save(tmp_path / "model")
    model = load(tmp_path / "model")
    if "new" in model.experiments_:
        model.adapt(**TARGET | {"experiment": "again"})
        actual, expected = (model.effect_table(X_NEW, experiment=name) for name in ("again", "new"))
        np.testing.assert_allclose(actual, expected, rtol=1e-6)
    else:
        with pytest.raises(CatebenchError, match="needs the earlier experiments' rows"):
            model.adapt(**TARGET)


@pytest.mark.parametrize("method", ["t_rf-none", "t-mlrw_paper", "gp-hierarchical"])
def test_loaded_model_refits_with_saved_settings(method, tmp_path, fit_method):
    fit_method(method).save(tmp_path / "model")
    refitted = clone(load(tmp_path / "model")).fit(**SOURCES)
    np.testing.assert_array_equal(*(model.effect(X_NEW, experiment="a") for model in (refitted, fit_method(method))))


@pytest.mark.parametrize("method", METHODS)
def test_saved_model_holds_no_training_column(method, tmp_path, fit_method):
    model = fit_method(method)
    model.save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        arrays = [np.load(archive.open(name)).ravel() for name in archive.namelist() if name.endswith(".npy")]
    stored_values = np.concatenate([[0], *arrays]).astype(np.float32)
    data = model.contrasts_[0].data
    assert np.isin(data.y.astype(np.float32), stored_values).mean() < 0.1
    assert np.isin(data.x[:, 0], stored_values).mean() < 0.9  # a tree may split at an observed value


def test_check_is_fitted(fit_method):
    check_is_fitted(fit_method("t_lm-none"))
    with pytest.raises(NotFittedError):
        check_is_fitted(clone(fit_method("t_lm-none")))


def test_linear_learner_matches_least_squares():
    rng = np.random.default_rng(0)
    x = rng.normal(100, 5, (80, 3))
    w = np.arange(80) % 2
    y = rng.normal(size=80)
    design = np.column_stack([x, np.ones(80)])
    coefficients = [np.linalg.lstsq(design[w == arm], y[w == arm])[0] for arm in (0, 1)]
    model = CATE("t_lm").fit(y, w, X=x)
    np.testing.assert_allclose(model.effect(x), design @ (coefficients[1] - coefficients[0]), atol=1e-5)
    assert model.ate(x) == pytest.approx(model.effect(x).mean())
    assert model.effect(x[:0]).shape == (0,)


def test_experiment_label_per_row(fit_method):
    model = fit_method("t_lm-none")
    expected = [model.effect(X_NEW, experiment=name)[i] for i, name in enumerate(["b", "new", "a", "b"])]
    np.testing.assert_allclose(model.effect(X_NEW, experiment=["B", "new", " a", "b"]), expected)


def test_several_arms_are_named_contrasts():
    arm = np.array(list("oAB" * 20 + "oB" * 20))
    site = [1] * 60 + [2] * 40
    model = CATE("constant").fit((arm == "A") + 5.0 * (arm == "B"), arm, experiment=site, control="o")
    assert (model.ate(experiment=1, arm="A"), model.ate(experiment=2, arm="B")) == pytest.approx((1, 5))
    assert model.effect_table(None, experiment=2).isna().iloc[0].tolist() == [True] * 3 + [False] * 4
    with pytest.raises(CatebenchError, match="pass arm=, one of 'A', 'B'"):
        model.ate(experiment=1)
    with pytest.raises(CatebenchError, match="experiment '2' has an empty arm"):
        model.effect(experiment=2, arm="A")


def test_image_model_round_trip(tmp_path):
    images = np.random.default_rng(0).random((40, 1, 28, 28))
    model = CATE("t", steps=3, bootstrap=0).fit(images.mean(axis=(1, 2, 3)), np.arange(40) % 2, X=images)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").effect(images), model.effect(images))
    with pytest.raises(CatebenchError, match="images of shape"):
        model.effect(images[..., :20])


def test_fit_copies_its_inputs():
    x = np.random.default_rng(0).normal(size=(60, 2)).astype(np.float32)
    w = np.arange(60, dtype=np.int8) % 2
    y = x[:, 0] * w + x[:, 1] ** 2
    x_copy = x.copy()
    first, second = (CATE("t_lm").fit(y, w, x) for _ in range(2))
    expected = first.ate(), first.effect_table(x_copy).to_numpy().tolist()
    x[:] = w[:] = y[:] = 0
    assert (second.ate(), second.effect_table(x_copy).to_numpy().tolist()) == expected


def test_clone_with_set_params():
    cloned = clone(CATE("t", hidden=[3], seed=4)).set_params(steps=7, seed=5)
    assert cloned.get_params() == {
        "learner": "t",
        "transfer": None,
        "seed": 5,
        "bootstrap": 20,
        "hidden": [3],
        "steps": 7,
    }


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.effect(X_NEW), "name one of 'a', 'b', 'new'"),
        (lambda model: model.ate(experiment="c"), "experiment 'c' is unknown"),
        (lambda model: model.effect(X_NEW[["age"]], experiment="a"), "no column 'town'"),
        (lambda model: model.effect_interval(X_NEW, experiment="a", alpha=95), "alpha=95"),
        (lambda model: model.adapt(**TARGET), "already has experiment 'new'"),
        (lambda _: CATE("t_lm").effect(X_NEW), "not fitted"),
        (lambda _: CATE("t_lm", steps=3).fit(**SOURCES), "no setting 'steps'"),
        (lambda _: CATE("t_lm", seed=-1).fit(**SOURCES), "seed=-1"),
        (lambda _: CATE("t_lm", bootstrap=0).fit(**TARGET).effect_interval(X_NEW), "bootstrap=0"),
        (lambda _: load("nowhere"), "no saved model at nowhere"),
    ],
)
def test_invalid_call_raises(call, message, fit_method):
    with pytest.raises(CatebenchError, match=message):
        call(fit_method("t_lm-none"))


if __name__ == "__main__":
    print(json.dumps({path.name: collect_results(load(path)) for path in Path(sys.argv[1]).iterdir()}))
