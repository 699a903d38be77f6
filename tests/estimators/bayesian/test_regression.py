from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from catebench.api.methods import resolve_method
from catebench.core.data import ExperimentData
from catebench.core.errors import CatebenchError
from catebench.estimators.bayesian.inducing_points import evaluate_eigenfunctions
from catebench.estimators.bayesian.kernels import compute_rbf_kernel
from catebench.persistence.nodes import decode_node, encode_node

QUICK_SETTINGS = {"gp": {"inducing": 40, "steps": 10}, "terms": {}, "index": {}, "bayes_net": {"steps": 60}}


def build_estimator(learner, transfer="hierarchical", **overrides):
    return resolve_method(learner, transfer, **QUICK_SETTINGS[learner] | overrides).build_estimator(0)


def simulate_randomized(row_count, sample_outcomes, column_count=3, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, column_count)).astype(np.float32)
    w = (np.arange(row_count) % 2).astype(np.int8)
    return ExperimentData(x, w, sample_outcomes(x.astype(float), w, rng), np.zeros(row_count, int))


def compute_mse(estimator, data, true_effect):
    return np.mean((estimator.effect(data.x, data.experiment) - true_effect) ** 2)


def fit_effects(learner, data):
    return build_estimator(learner, "none").fit(data).effect(data.x, data.experiment)


@pytest.fixture(scope="module", params=QUICK_SETTINGS)
def source_fit(request, simulate):
    sources, true_effect = simulate(sizes=(200,) * 4)
    return build_estimator(request.param).fit(sources), sources, true_effect


@pytest.fixture(scope="module")
def small_target_fit(source_fit, simulate):
    """Adapt a decoded copy of `source_fit` to 16 rows."""
    target, true_effect = simulate(sizes=(16,), seed=1)
    return decode_node(encode_node(source_fit[0])).adapt(target), target, true_effect


def test_hierarchical_fit_recovers_effect(source_fit):
    assert compute_mse(*source_fit) < 0.01


def test_adapt_outperforms_target_only_fit(small_target_fit):
    adapted, target, true_effect = small_target_fit
    target_only_mse = compute_mse(build_estimator("index", "none").fit(target), target, true_effect)
    assert compute_mse(adapted, target, true_effect) < min(0.02, target_only_mse / 2)


def test_adapted_intervals_cover_effect(small_target_fit):
    adapted, target, true_effect = small_target_fit
    lower, upper = adapted.effect_interval(target.x, target.experiment, 0.05)
    assert ((lower < true_effect) & (true_effect < upper)).mean() > 0.85


def test_adapt_recovers_reversed_effect(simulate):
    fitted = build_estimator("terms").fit(simulate(sizes=(300,) * 6)[0])
    target, true_effect = simulate(sizes=(150,), seed=1, sign=-1)
    assert compute_mse(fitted.adapt(target), target, true_effect) < 0.03


def test_adapt_ignores_other_targets(simulate):
    fitted = build_estimator("terms").fit(simulate()[0])
    targets, _ = simulate(sizes=(30, 50), seed=1)
    second = targets.select_experiment(1)
    actual = fitted.adapt(targets).effect(second.x, second.experiment + 1)
    assert np.array_equal(actual, fitted.adapt(second).effect(second.x, second.experiment))


def compute_success_probability(x, w):
    return expit(2 * x[:, 0] - 2 + 1.5 * w)


def sample_binary_outcomes(x, w, rng):
    return (rng.random(len(w)) < compute_success_probability(x, w)).astype(float)


def test_binary_effect_is_risk_difference():
    errors = []
    for seed in range(10):  # the error varies by a factor of ten between draws
        data = simulate_randomized(6000, sample_binary_outcomes, seed=seed)
        true_effect = compute_success_probability(data.x, 1) - compute_success_probability(data.x, 0)
        errors.append(compute_mse(build_estimator("terms").fit(data), data, true_effect))
    assert np.mean(errors) < 0.001


def test_binary_fit_rejects_continuous_target():
    data = simulate_randomized(200, sample_binary_outcomes)
    with pytest.raises(CatebenchError, match="0/1 outcome"):
        build_estimator("terms").fit(data).adapt(replace(data, y=data.y * 2))


def test_auto_noise_downweights_symmetric_outliers():
    def sample_outcomes(x, w, rng):
        return w * x[:, 0] + rng.normal(size=len(w)) * np.where(rng.random(len(w)) < 0.1, 30, 0.5)

    data = simulate_randomized(800, sample_outcomes)
    assert compute_mse(build_estimator("terms", "none", noise="auto").fit(data), data, data.x[:, 0]) < 0.03
    assert compute_mse(build_estimator("terms", "none", noise="gaussian").fit(data), data, data.x[:, 0]) > 0.2


@pytest.mark.parametrize("learner", ["terms", "index", "gp"])
def test_skewed_outcome_preserves_mean_without_spurious_subgroups(learner):
    def sample_outcomes(x, w, rng):
        has_purchase = rng.random(len(w)) < 0.02 + 0.04 * w
        return np.where(has_purchase, rng.lognormal(2.5, 1, len(w)), 0)

    data = simulate_randomized(2000, sample_outcomes)
    effect = fit_effects(learner, data)
    assert effect.mean() == pytest.approx(data.y[data.w == 1].mean() - data.y[data.w == 0].mean(), rel=0.25)
    assert effect.std() < 0.6


def test_interval_width_depends_on_cluster_count():
    original = simulate_randomized(200, lambda x, w, rng: w + rng.normal(size=200))
    cluster = np.arange(2000) // 10
    duplicated = replace(original[cluster], cluster=cluster)

    def compute_mean_width(data):
        lower, upper = build_estimator("index", "none").fit(data).effect_interval(original.x, original.experiment, 0.05)
        return (upper - lower).mean()

    assert compute_mean_width(duplicated) == pytest.approx(compute_mean_width(original), rel=0.2)


def test_known_propensity_corrects_for_unobserved_strata():
    propensity = np.repeat([0.2, 0.8], 1000)
    w = (np.random.default_rng(0).random(2000) < propensity).astype(np.int8)
    data = simulate_randomized(2000, lambda x, _, rng: w + 5 * propensity + rng.normal(size=2000))
    assert fit_effects("terms", replace(data, w=w, propensity=propensity)).mean() == pytest.approx(1, abs=0.15)


@settings(max_examples=5)
@given(scale=st.sampled_from([1e-6, -3.0, 1e9]), shift=st.sampled_from([0.0, 1e3]))
def test_effect_is_equivariant_to_units(scale, shift):
    data = simulate_randomized(150, lambda x, w, rng: x[:, 0] + w * x[:, 1] + rng.normal(size=150))
    rescaled = replace(data, x=data.x * np.float32([1024, 1, 2**-20]), y=scale * (data.y + shift))
    assert np.allclose(fit_effects("terms", rescaled) / scale, fit_effects("terms", data), atol=1e-4)


def test_terms_recover_threshold_interaction_among_many_columns():
    def compute_effect(x):
        return np.where((x[:, 70] > 0.3) & (x[:, 140] < 0.5), 2.0, 0.0)

    data = simulate_randomized(
        3000, lambda x, w, rng: np.sin(x[:, 1]) + w * compute_effect(x) + rng.normal(size=3000), column_count=150
    )
    assert compute_mse(build_estimator("terms", "none").fit(data), data, compute_effect(data.x)) < 0.04


def test_index_recovers_single_index_effect():
    def compute_effect(x):
        return np.exp(x[:, :6].sum(axis=1) / 4)

    data = simulate_randomized(600, lambda x, w, rng: w * compute_effect(x) + rng.normal(0, 0.3, 600), column_count=12)
    assert compute_mse(build_estimator("index", "none").fit(data), data, compute_effect(data.x)) < 0.02


@pytest.fixture(scope="module")
def sine_data():
    return simulate_randomized(200, lambda x, w, rng: np.sin(2 * x[:, 0]) * w + rng.normal(0, 0.2, 200))


@pytest.fixture(scope="module")
def exact_gp(sine_data):
    return build_estimator("gp", exact=True).fit(sine_data)


@pytest.fixture(scope="module")
def sparse_gp(sine_data):
    return build_estimator("gp", inducing=100).fit(sine_data)


def test_exact_gp_features_reproduce_kernel(exact_gp, sine_data):
    z = exact_gp._preprocess(sine_data.x)
    basis = exact_gp.processes_[1]
    features = evaluate_eigenfunctions(basis, z)
    points = z * basis["inverse_length_scales"]
    assert np.allclose(features @ features.T, compute_rbf_kernel(points, points), atol=2e-4)


def test_sparse_gp_approximates_exact_gp(sparse_gp, exact_gp, sine_data):
    assert compute_mse(sparse_gp, sine_data, exact_gp.effect(sine_data.x, sine_data.experiment)) < 1e-3


def test_sparse_gp_recovers_smooth_effect(sparse_gp, sine_data):
    assert compute_mse(sparse_gp, sine_data, np.sin(2 * sine_data.x[:, 0])) < 0.02


def test_sparse_gp_stores_no_covariates(sparse_gp, sine_data):
    basis = sparse_gp.processes_[1]
    training_points = sparse_gp._preprocess(sine_data.x) * basis["inverse_length_scales"]
    assert not np.isin(basis["inducing_points"], training_points).any()


def test_exact_gp_rejects_too_many_rows(sine_data):
    with pytest.raises(CatebenchError, match="at most 2,000 rows"):
        build_estimator("gp", exact=True).fit(sine_data[np.arange(2001) % 200])


@pytest.mark.parametrize(
    ("learner", "transfer"), [("bayes_net", "none"), ("bayes_net", "hierarchical"), ("auto", "auto")]
)
def test_adapt_recovers_effects_of_image_classes(learner, transfer):
    rng = np.random.default_rng(0)
    class_images = rng.random((4, 1, 14, 14))

    def simulate_images(row_count):
        labels = rng.integers(4, size=row_count)
        w = (np.arange(row_count) % 2).astype(np.int8)
        effect = rng.normal(0, 2, 4)[labels]
        x = (class_images[labels] + rng.normal(0, 0.1, (row_count, 1, 14, 14))).astype(np.float32)
        y = 3.0 * labels + w * effect + rng.normal(0, 0.3, row_count)
        return ExperimentData(x, w, y, np.zeros(row_count, int)), effect

    member = {"learner": "bayes_net", "transfer": "hierarchical", "inputs": "images", "settings": {"steps": 40}}
    overrides = {"members": [member]} if learner == "auto" else member["settings"]
    method = resolve_method(learner, transfer, "images", **overrides)
    target, true_effect = simulate_images(120)
    sources = ExperimentData.concatenate([simulate_images(200)[0] for _ in range(3)])
    adapted = method.build_estimator(0).pretrain(sources).adapt(target)
    assert compute_mse(adapted, target, true_effect) < 0.1
