"""Figures from the same nuisance predictions as DoubleML's, whose results are recorded."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from catebench.core.data import ExperimentData
from catebench.inference.aipw import AIPWScores
from catebench.inference.estimands import ComplierEffect, estimate_effect_on_treated, estimate_overlap_effect
from catebench.inference.estimate import estimate_mean
from catebench.inference.heterogeneity import estimate_projection
from catebench.inference.sensitivity import BiasModel, ConfoundingStrength

# From `compute_doubleml_figures`, with DoubleML 0.11.4.
DOUBLEML = {
    "att": [0.8087786, 0.0191815],
    "overlap": [0.6675034, 0.0176496],
    "late": [0.9847272, 0.0284238],
    "projection": [0.5920988, 0.6172311, -0.0144743],
    "projection_errors": [0.0168663, 0.019199, 0.0165172],
    "robustness_values": [0.2170724, 0.207698],
    "bounds": [0.4194421, 0.7716798, 0.3907874, 0.8004591],
}


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 2))
    propensity = expit(0.6 * x[:, 0] - 0.5)
    w = (rng.random(len(x)) < propensity).astype(np.int8)
    received = w * (rng.random(len(x)) < 0.6) * 1.0
    y = x[:, 0] + received * (1 + x[:, 0]) + rng.normal(size=len(x))
    means = np.column_stack([x[:, 0], x[:, 0] + 0.6 * (1 + x[:, 0])])
    weights = 1 / np.where(w, propensity, 1 - propensity)
    scores = means[:, 1] - means[:, 0] + (2 * w - 1) * weights * (y - means[np.arange(len(x)), w])
    aipw = AIPWScores(scores, propensity, *means.T, weights, np.zeros(len(x), int))
    return ExperimentData(x, w, y, np.zeros(len(x), int)), aipw, received


def test_projection_equals_doubleml(trial):
    data, aipw, _ = trial
    estimates = estimate_projection(data, aipw.scores, data.x)
    np.testing.assert_allclose([item.value for item in estimates], DOUBLEML["projection"], atol=1e-6)
    np.testing.assert_allclose([item.standard_error for item in estimates], DOUBLEML["projection_errors"], rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "estimate"), [("att", estimate_effect_on_treated), ("overlap", estimate_overlap_effect)]
)
def test_estimand_agrees_with_doubleml(trial, name, estimate):
    """The weights of each arm are normalized here, and not in DoubleML."""
    value, standard_error = DOUBLEML[name]
    result = estimate(*trial[:2])
    assert result.value == pytest.approx(value, abs=0.05 * standard_error)
    assert result.standard_error == pytest.approx(standard_error, rel=0.03)


def test_complier_effect_agrees_with_doubleml(trial):
    data, aipw, received = trial
    value, standard_error = DOUBLEML["late"]
    result = ComplierEffect(data, aipw, received, np.tile([0, 0.6], (len(data), 1)))
    assert result.value == pytest.approx(value, abs=0.05 * standard_error)
    assert np.ptp(result.get_interval()) == pytest.approx(2 * 1.96 * standard_error, rel=0.03)


def test_sensitivity_equals_doubleml(trial):
    data, aipw, _ = trial
    model = BiasModel.from_scores(estimate_mean(aipw.scores, None), data, aipw)
    values = [model.compute_robustness_value(), model.compute_robustness_value(0.05)]
    np.testing.assert_allclose(values, DOUBLEML["robustness_values"], rtol=1e-3)
    bounds = model.compute_bounds(ConfoundingStrength(0.1, 0.05))
    np.testing.assert_allclose(bounds[:2], DOUBLEML["bounds"][:2], atol=1e-6)
    np.testing.assert_allclose(bounds[2:], DOUBLEML["bounds"][2:], atol=0.01 * model.effect.standard_error)


def compute_doubleml_figures(doubleml, data, aipw, received):
    from sklearn.linear_model import LinearRegression, LogisticRegression

    def fit(model_type, treatment, learners, predictions, instrument=None, **options):
        table = doubleml.DoubleMLData.from_arrays(data.x, data.y, treatment, instrument)
        external = {"d": {name: values[:, None] for name, values in predictions.items()}}
        return model_type(table, *learners, **options).fit(external_predictions=external)

    learners = LinearRegression(), LogisticRegression()
    nuisances = {"ml_g0": aipw.control_mean, "ml_g1": aipw.treated_mean, "ml_m": aipw.propensity}
    outcome_mean = aipw.control_mean + aipw.propensity * (aipw.treated_mean - aipw.control_mean)
    uptake = {"ml_r0": np.zeros(len(data)), "ml_r1": np.full(len(data), 0.6)}
    models = {
        "att": fit(doubleml.DoubleMLIRM, data.w, learners, nuisances, score="ATTE"),
        "overlap": fit(doubleml.DoubleMLPLR, data.w, learners, {"ml_l": outcome_mean, "ml_m": aipw.propensity}),
        "late": fit(doubleml.DoubleMLIIVM, received, (*learners, LogisticRegression()), nuisances | uptake, data.w),
    }
    average = fit(doubleml.DoubleMLIRM, data.w, learners, nuisances)
    projection = average.cate(pd.DataFrame(np.column_stack([np.ones(len(data)), data.x])), cov_type="HC3").summary
    sensitivity = average.sensitivity_analysis(cf_y=0.1, cf_d=0.05).sensitivity_params
    return {name: [model.coef[0], model.se[0]] for name, model in models.items()} | {
        "projection": projection["coef"].tolist(),
        "projection_errors": projection["std err"].tolist(),
        "robustness_values": [sensitivity["rv"][0], sensitivity["rva"][0]],
        "bounds": [sensitivity[kind][side][0] for kind in ("theta", "ci") for side in ("lower", "upper")],
    }


def test_recorded_figures_equal_installed_doubleml(trial):
    for name, values in compute_doubleml_figures(pytest.importorskip("doubleml"), *trial).items():
        np.testing.assert_allclose(values, DOUBLEML[name], atol=1e-6)
