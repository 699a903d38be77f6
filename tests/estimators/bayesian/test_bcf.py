from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, ndtr

from catebench.api.methods import resolve_method
from catebench.core.data import ExperimentData
from catebench.core.errors import CatebenchError
from catebench.core.tags import SamplesEffects
from catebench.persistence.archive import read_model, write_model

FAST_SETTINGS = {"burn_in": 150, "draws": 100, "thin": 1}
X_TEST = np.random.default_rng(9).normal(size=(400, 4)).astype(np.float32)
ALTERNATING_EXPERIMENTS = np.arange(len(X_TEST)) % 2


def compute_step_effect(x):
    return np.where((x[:, 1] > 0) & (x[:, 2] > -0.5), 1.5, 0.0)


def compute_negated_step_effect(x):
    return -compute_step_effect(x)


def simulate_experiment(
    seed, row_count, compute_effect=compute_step_effect, is_binary=False, intercept=0.0, confounding=0.0
):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 4)).astype(np.float32)
    w = (rng.random(row_count) < expit(confounding * x[:, 0])).astype(np.int8)
    y = intercept + np.tanh(x[:, 0]) + w * compute_effect(x) + rng.normal(size=row_count)
    if is_binary:
        y = (y > 0).astype(float)
    return ExperimentData(x, w, y, np.zeros(row_count, np.int32))


def fit_estimator(transfer, *experiments, learner="bcf"):
    estimator = resolve_method(learner, transfer, **FAST_SETTINGS).build_estimator(0)
    return estimator.fit(ExperimentData.concatenate(experiments))


def predict_effect(estimator, experiment_index):
    return estimator.effect(X_TEST, np.full(len(X_TEST), experiment_index))


def predict_interval(estimator, experiment_index):
    return estimator.effect_interval(X_TEST, np.full(len(X_TEST), experiment_index), 0.05)


def compute_mse(estimator, experiment_index, expected):
    return np.mean((predict_effect(estimator, experiment_index) - expected) ** 2)


def compute_coverage(estimator, experiment_index, expected):
    lower, upper = predict_interval(estimator, experiment_index)
    return np.mean((lower <= expected) & (expected <= upper))


@pytest.mark.parametrize("is_binary", [False, True])
def test_related_sources_reduce_error_on_small_target(is_binary):
    expected = compute_step_effect(X_TEST)
    if is_binary:
        baseline = np.tanh(X_TEST[:, 0])
        expected = ndtr(baseline + expected) - ndtr(baseline)
    sources = [simulate_experiment(seed, 800, is_binary=is_binary, intercept=0.2 * (seed - 2)) for seed in range(5)]
    target = simulate_experiment(10, 120, is_binary=is_binary)
    no_transfer_mse = compute_mse(fit_estimator("none", target), 0, expected)
    refitted = fit_estimator("hierarchical", *sources, target)
    adapted = fit_estimator("hierarchical", *sources).adapt(target)
    for estimator, experiment_index in ((refitted, 5), (adapted, 0)):
        assert compute_mse(estimator, experiment_index, expected) < 0.5 * no_transfer_mse
        assert compute_coverage(estimator, experiment_index, expected) > 0.85


def test_dissimilar_target_is_not_shrunk_to_sources():
    sources = [simulate_experiment(seed, 600) for seed in range(4)]
    target = simulate_experiment(10, 600, compute_negated_step_effect, intercept=50)
    expected = compute_negated_step_effect(X_TEST)
    pooled_mse = compute_mse(fit_estimator("pooled", *sources, replace(target, y=target.y - 50)), 4, expected)
    assert compute_mse(fit_estimator("hierarchical", *sources, target), 4, expected) < 0.25 * pooled_mse
    assert compute_mse(fit_estimator("hierarchical", *sources).adapt(target), 0, expected) < 0.25 * pooled_mse


def test_confounding_does_not_bias_null_effect():
    estimators = [
        fit_estimator("none", simulate_experiment(seed, 1500, lambda x: 0, confounding=2)) for seed in range(10)
    ]
    average_effect = np.mean([predict_effect(estimator, 0) for estimator in estimators])
    assert average_effect == pytest.approx(0, abs=0.06)  # the raw difference is 0.8
    assert np.mean([compute_coverage(estimator, 0, 0) for estimator in estimators]) > 0.95


def test_effect_is_invariant_to_interleaving_experiments():
    experiments = [simulate_experiment(0, 90), simulate_experiment(1, 90, compute_negated_step_effect)]
    data = ExperimentData.concatenate(experiments)
    interleaved_data = data[np.arange(180).reshape(2, 90).T.ravel()]
    np.testing.assert_allclose(
        fit_estimator("hierarchical", data).effect(X_TEST, ALTERNATING_EXPERIMENTS),
        fit_estimator("hierarchical", interleaved_data).effect(X_TEST, ALTERNATING_EXPERIMENTS),
        atol=1e-4,
    )


def test_affine_outcome_transform_scales_effect():
    experiments = [simulate_experiment(seed, 100) for seed in range(2)]
    transformed_experiments = [replace(data, y=0.05 + 1e-3 * data.y) for data in experiments]
    np.testing.assert_allclose(
        1e3 * fit_estimator("hierarchical", *transformed_experiments).effect(X_TEST, ALTERNATING_EXPERIMENTS),
        fit_estimator("hierarchical", *experiments).effect(X_TEST, ALTERNATING_EXPERIMENTS),
        atol=1e-3,
    )


def test_hierarchical_fit_accepts_degenerate_experiments():
    regular = replace(simulate_experiment(0, 600), cluster=np.arange(600))
    single_row = replace(simulate_experiment(1, 1), cluster=np.arange(1))
    clustered_controls = replace(simulate_experiment(2, 30), w=np.zeros(30, np.int8), cluster=np.arange(30) // 3)
    constant_outcome = replace(simulate_experiment(3, 30), y=np.full(30, 0.1), cluster=np.arange(30))
    estimator = fit_estimator("hierarchical", regular, single_row, clustered_controls, constant_outcome)
    expected = compute_step_effect(X_TEST)
    assert compute_mse(estimator, 0, expected) < 0.5 * expected.var()
    assert compute_mse(estimator, 3, 0) < 0.01
    widths = [np.diff(predict_interval(estimator, experiment_index), axis=0).mean() for experiment_index in range(3)]
    assert min(widths[1:]) > widths[0]


@pytest.mark.parametrize("is_binary", [False, True])
def test_sample_effects_uses_experiment_of_each_row(is_binary):
    estimator = fit_estimator(
        "hierarchical",
        simulate_experiment(0, 90, is_binary=is_binary),
        simulate_experiment(1, 90, compute_negated_step_effect, is_binary=is_binary),
    )
    assert isinstance(estimator, SamplesEffects)
    draws = estimator.sample_effects(X_TEST, ALTERNATING_EXPERIMENTS)
    assert draws.shape == (200, len(X_TEST))
    for experiment_index in (0, 1):
        mask = experiment_index == ALTERNATING_EXPERIMENTS
        assert draws[:, mask].mean(axis=0) == pytest.approx(predict_effect(estimator, experiment_index)[mask])


@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize(("learner", "transfer"), [("bart", "none"), ("bcf", "pooled"), ("bcf", "hierarchical")])
def test_storage_round_trip_preserves_predictions(learner, transfer, is_binary, tmp_path):
    experiments = [simulate_experiment(seed, 60, is_binary=is_binary, confounding=1) for seed in range(3)]
    if is_binary:
        experiments = [replace(data, propensity=expit(data.x[:, 0]).astype(float)) for data in experiments]
    *sources, target = experiments
    estimator = fit_estimator(transfer, *sources, learner=learner)
    write_model(estimator, tmp_path / "model")
    loaded = read_model(tmp_path / "model")
    np.testing.assert_array_equal(
        loaded.effect_interval(X_TEST, ALTERNATING_EXPERIMENTS, 0.1),
        estimator.effect_interval(X_TEST, ALTERNATING_EXPERIMENTS, 0.1),
    )
    if estimator.get_tags().supports_adapt:
        expected = predict_effect(estimator.adapt(target), 0)
        np.testing.assert_array_equal(predict_effect(loaded.adapt(target), 0), expected)


def test_fit_rejects_data_without_treated_rows():
    data = replace(simulate_experiment(0, 40, is_binary=True), w=np.zeros(40, np.int8))
    with pytest.raises(CatebenchError, match="without treated rows"):
        fit_estimator("none", data)


def test_adapt_rejects_continuous_target_after_binary_sources():
    estimator = fit_estimator("hierarchical", simulate_experiment(0, 40, is_binary=True))
    with pytest.raises(CatebenchError, match="the new one's is not"):
        estimator.adapt(simulate_experiment(1, 40))


def test_adapt_rejects_sources_with_constant_outcome():
    data = simulate_experiment(0, 40, is_binary=True)
    estimator = fit_estimator("hierarchical", replace(data, y=np.full(40, 2.0)))
    with pytest.raises(CatebenchError, match="never varied"):
        estimator.adapt(data)
