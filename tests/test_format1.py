"""Models saved in format 1 give the results of release 0.1.0. `format1/README.md` describes the fixtures."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from catebench import CATE, CatebenchError, load
from catebench.api.methods import resolve_method
from catebench.tabular.encoder import encode_table

FIXTURE_DIRECTORY = Path(__file__).parent / "format1"
MODEL_NAMES = sorted(path.stem for path in FIXTURE_DIRECTORY.glob("expected/*.json"))
PLUGIN_MODEL_NAMES = [name for name in MODEL_NAMES if "plugin" in name]
FLAT_RESULT_NAMES = sorted(path.stem for path in FIXTURE_DIRECTORY.glob("*.json"))
MLFLOW_MODEL_NAME = "terms-hierarchical-mlflow"

PREDICTION_TOLERANCE = {"rtol": 1e-5, "atol": 1e-5}
# Optimizers amplify rounding differences. Without AVX and FMA, predictions move by up to 4e-7 and adapted results by
# up to 8e-6.
ADAPTATION_TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}
SUMMARY_COLUMNS = ["n_treated", "n_control", "ate", "std_error", "ate_low", "ate_high", "p_value", "poor_overlap"]


@pytest.fixture(autouse=True)
def add_plugin_to_path(monkeypatch):
    monkeypatch.syspath_prepend(FIXTURE_DIRECTORY)


@pytest.fixture(params=["original", "resaved"])
def load_model(request, tmp_path):
    """Return a function that loads a fixture by name, directly or through a further `save` and `load`."""

    def load_fixture(name):
        trusted = read_expected(name)["trusted"]
        model = load(get_model_path(name), trusted=trusted)
        if request.param == "original":
            return model
        model.save(tmp_path / "resaved.catebench")
        return load(tmp_path / "resaved.catebench", trusted=trusted)

    return load_fixture


def get_model_path(name):
    return FIXTURE_DIRECTORY / (name if name == MLFLOW_MODEL_NAME else f"{name}.catebench")


def read_expected(name):
    return json.loads((FIXTURE_DIRECTORY / "expected" / f"{name}.json").read_text())


def decode_covariates(covariates):
    if covariates is None:
        return None
    return pd.DataFrame(covariates) if isinstance(covariates, dict) else np.array(covariates, dtype=float)


def read_inputs(dataset_name):
    """Return a dataset's covariates for prediction, and the keyword arguments of `adapt`."""
    inputs = json.loads((FIXTURE_DIRECTORY / "inputs" / f"{dataset_name}.json").read_text())
    adapt_arguments = inputs["adapt"] | {"X": decode_covariates(inputs["adapt"]["X"])}
    return decode_covariates(inputs["X"]), adapt_arguments


def get_labels(model):
    return {
        "experiments": list(model.experiments_),
        "arms": list(model.arms_),
        "control": model.control_,
        "interval_method": model.interval_method_,
    }


def compute_results(model, x, experiments):
    """Return the effects, intervals and average effects of `experiments` as arrays, by name."""
    results = {}
    summary = model.summary()
    for experiment in experiments:
        label = experiment or None  # a model fitted without labels has the one experiment ""
        for column, values in model.effect_table(x, experiment=label).items():
            results[f"{experiment}/effect_table/{column}"] = values.to_numpy()
        for _, row in summary[summary["experiment"] == experiment].iterrows():
            selection = {"experiment": label, "arm": row["arm"]}
            prefix = f"{experiment}/{row['arm']}"
            results[f"{prefix}/summary"] = row[SUMMARY_COLUMNS].to_numpy(float)
            results[f"{prefix}/ate"] = np.array([model.ate(**selection), *model.ate_interval(**selection, alpha=0.5)])
            results[f"{prefix}/effect"] = model.effect(x, **selection)
            if model.interval_method_:
                results[f"{prefix}/effect_interval"] = np.array(model.effect_interval(x, **selection, alpha=0.5))
    return results


def compute_fresh_averages(model, x, adapt_arguments):
    """Return the average effects of a new fit to the rows of `adapt_arguments`, in the encoding of `model`."""
    keywords = dict(adapt_arguments)
    columns = [keywords.pop(name) for name in ("Y", "T", "X")]
    table = encode_table(*columns, **keywords, encoder=model.encoder_)
    method = resolve_method("zero", None, "images" if model.encoder_.schema.image_shape else "table")
    fresh_model = CATE("zero", seed=model.seed, bootstrap=0).fit_encoded(table, method)
    results = compute_results(fresh_model, x, fresh_model.experiments_)
    return {name: values for name, values in results.items() if name.endswith(("/summary", "/ate"))}


def assert_results_close(actual, expected, tolerance):
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], np.array(values, dtype=float), **tolerance, err_msg=name)


def test_every_model_has_expected_results():
    stored_names = [path.stem for path in FIXTURE_DIRECTORY.glob("*.catebench")]
    assert sorted([*stored_names, MLFLOW_MODEL_NAME]) == MODEL_NAMES


@pytest.mark.parametrize("name", FLAT_RESULT_NAMES)
def test_predictions_match_results_recorded_at_save(name):
    model = load(get_model_path(name))
    x, _ = read_inputs("continuous")
    tables = [model.effect_table(x, experiment=experiment) for experiment in model.experiments_]
    actual = np.concatenate([*tables, model.summary()[["ate", "ate_low", "ate_high"]]]).ravel()
    expected = json.loads((FIXTURE_DIRECTORY / f"{name}.json").read_text())
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_predictions_match_recorded_results(name, load_model):
    expected = read_expected(name)
    x, _ = read_inputs(expected["dataset"])
    model = load_model(name)
    assert get_labels(model) == expected["labels"]
    assert_results_close(compute_results(model, x, model.experiments_), expected["results"], PREDICTION_TOLERANCE)


@pytest.mark.parametrize("name", [name for name in MODEL_NAMES if read_expected(name)["adapted_results"]])
def test_adaptation_matches_recorded_results(name, load_model, tmp_path):
    expected = read_expected(name)
    x, adapt_arguments = read_inputs(expected["dataset"])
    source_experiments = expected["labels"]["experiments"]
    new_experiments = [adapt_arguments["experiment"]]
    model = load_model(name).adapt(**adapt_arguments)
    adapted_results = compute_results(model, x, new_experiments)
    # The average effect of an added experiment is no part of the stored model.
    expected_adapted_results = expected["adapted_results"] | compute_fresh_averages(model, x, adapt_arguments)
    assert_results_close(adapted_results, expected_adapted_results, ADAPTATION_TOLERANCE)
    assert_results_close(compute_results(model, x, source_experiments), expected["results"], PREDICTION_TOLERANCE)

    model.save(tmp_path / "adapted.catebench")
    reloaded = load(tmp_path / "adapted.catebench", trusted=expected["trusted"])
    assert_results_close(compute_results(reloaded, x, new_experiments), adapted_results, PREDICTION_TOLERANCE)


@pytest.mark.parametrize("name", [name for name in MODEL_NAMES if not read_expected(name)["adapted_results"]])
def test_adaptation_raises_for_pooled_models(name, load_model):
    _, adapt_arguments = read_inputs(read_expected(name)["dataset"])
    model = load_model(name)
    with pytest.raises(CatebenchError, match="cannot adapt"):
        model.adapt(**adapt_arguments)


@pytest.mark.parametrize("name", PLUGIN_MODEL_NAMES)
def test_load_raises_for_untrusted_plugin(name):
    with pytest.raises(CatebenchError, match="format1_plugin"):
        load(get_model_path(name))


def test_mlflow_pyfunc_predicts_recorded_results():
    import mlflow.pyfunc

    expected = read_expected(MLFLOW_MODEL_NAME)
    x, _ = read_inputs(expected["dataset"])
    served_model = mlflow.pyfunc.load_model(str(get_model_path(MLFLOW_MODEL_NAME)))
    table = served_model.predict(x.assign(site="b"))  # "site" is the experiment column that the model was fitted with
    assert list(table.columns) == ["effect", "effect_low", "effect_high"]
    for column, values in table.items():
        np.testing.assert_allclose(values, expected["results"][f"b/effect_table/{column}"], **PREDICTION_TOLERANCE)
