"""The linear T-learner and the constant effect."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from catebench.api.methods import resolve_method


def estimate_effects(learner, data, transfer="none"):
    return resolve_method(learner, transfer).build_estimator(0).fit(data).effect(data.x, data.experiment)


def predict_arms_with_sklearn(data):
    x = data.x.astype(float)
    return [LinearRegression().fit(x[data.w == arm], data.y[data.w == arm]).predict(x) for arm in (0, 1)]


@pytest.mark.parametrize("transfer", ["none", "pooled"])
def test_t_lm_recovers_effect_for_any_thread_count(simulate, monkeypatch, transfer):
    data, true_effects = simulate(sizes=(2500, 2000), sign=-1)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    effects = estimate_effects("t_lm", data, transfer)
    assert np.mean((effects - true_effects) ** 2) < true_effects.var() / 2
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    np.testing.assert_array_equal(estimate_effects("t_lm", data, transfer), effects)


def test_t_lm_matches_least_squares_per_arm(simulate):
    data, _ = simulate(sizes=(200,))
    control, treated = predict_arms_with_sklearn(data)
    np.testing.assert_allclose(estimate_effects("t_lm", data), treated - control, atol=1e-8)


def test_t_lm_clips_probabilities_of_binary_outcome(simulate):
    data, _ = simulate(sizes=(14,), columns=5)
    data = replace(data, y=(data.y > 0).astype(float))
    control, treated = predict_arms_with_sklearn(data)
    assert np.abs(treated - control).max() > 1
    np.testing.assert_allclose(estimate_effects("t_lm", data), treated.clip(0, 1) - control.clip(0, 1), atol=1e-6)


def test_constant_is_difference_of_means_without_propensities(simulate):
    data, _ = simulate(sizes=(40_000,))
    difference = data.y[data.w == 1].mean() - data.y[data.w == 0].mean()
    assert difference > 1.25  # confounded: the true effect is 1
    assert estimate_effects("constant", data)[0] == pytest.approx(difference)


def test_constant_removes_confounding_with_known_propensities(simulate):
    data, _ = simulate(sizes=(40_000,))
    data = replace(data, propensity=0.5 + 0.15 * np.tanh(data.x[:, 0]))
    assert estimate_effects("constant", data)[0] == pytest.approx(1, abs=0.04)
