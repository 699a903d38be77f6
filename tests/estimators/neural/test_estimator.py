"""Every neural learner with every transfer method, on simulated data with known effects."""

import dataclasses

import numpy as np
import pytest
import torch

from catebench.api.methods import resolve_method
from catebench.core.data import ExperimentData
from catebench.core.errors import CatebenchError, DivergedError, IncompatibleConfigError
from catebench.estimators.neural import stages

LEARNERS = ["s", "t", "x", "r", "y", "dr"]
REPTILE_TRANSFERS = ["sf_reptile", "mlrw"]
TRANSFERS = ["none", "pooled", "warm", "frozen", "multi_head", "joint", *REPTILE_TRANSFERS]


def build_estimator(learner, transfer, seed=0, input_type="table", **settings):
    defaults = {"steps": 150, "hidden": [24, 24], "accelerator": "cpu"}
    if transfer in REPTILE_TRANSFERS:
        defaults["meta_steps"] = 40
    return resolve_method(learner, transfer, input_type, **defaults | settings).build_estimator(seed)


def predict_effects(estimator, data):
    return estimator.effect(data.x, data.experiment)


def fit_predict_effects(estimator, data):
    return predict_effects(estimator.fit(data), data)


def compute_mse(effects, true_effects):
    return np.mean((effects - true_effects) ** 2)


@pytest.mark.parametrize("transfer", TRANSFERS)
@pytest.mark.parametrize("learner", LEARNERS)
def test_method_recovers_signed_effect(simulate, learner, transfer):
    sign = (-1) ** (LEARNERS.index(learner) + TRANSFERS.index(transfer))
    data, true_effects = simulate(sizes=(900, 700, 800), sign=sign)
    estimator = build_estimator(learner, transfer).fit(data)
    assert compute_mse(predict_effects(estimator, data), true_effects) < true_effects.var() / 2
    if estimator.get_tags().supports_adapt:
        target, true_effects = simulate(sizes=(800,), seed=1, sign=sign)
        assert compute_mse(predict_effects(estimator.adapt(target), target), true_effects) < true_effects.var() / 2


@pytest.mark.parametrize("transfer", ["warm", "multi_head", "sf_reptile", "mlrw"])
def test_transfer_lowers_error_on_small_related_experiment(simulate, transfer):
    sources, _ = simulate(sizes=(1500, 1500, 1500), columns=8, noise=1)
    targets, true_effects = simulate(sizes=(60,) * 8, columns=8, noise=1, seed=1)

    def compute_adapted_mse(estimator):
        return compute_mse(predict_effects(estimator.pretrain(sources).adapt(targets), targets), true_effects)

    settings = {"meta_steps": 60} if transfer in REPTILE_TRANSFERS else {}
    transfer_mse = compute_adapted_mse(build_estimator("t", transfer, **settings))
    assert transfer_mse < compute_adapted_mse(build_estimator("t", "none"))


@pytest.mark.parametrize("frozen_count", [1, 2])
def test_only_frozen_layers_keep_source_weights(simulate, frozen_count):
    fitted = build_estimator("t", "frozen", layers=frozen_count).fit(simulate()[0])
    adapted = fitted.adapt(simulate(seed=1)[0])
    # Experiment 0 of the fit is the source, and so starts from another experiment.
    for estimator, experiment_indices in ((fitted, [1, 2]), (adapted, [0, 1, 2])):
        for role_index, role_name in enumerate(("mu0", "mu1")):
            layer_pairs = zip(fitted.pretrained_weights_[0], estimator.role_weights_[role_name], strict=True)
            for layer_index, (source_layer, layer) in enumerate(layer_pairs):
                for experiment_index in experiment_indices:
                    member_layer = layer.expand(1, 3, -1, -1)[0, experiment_index]
                    assert torch.equal(member_layer, source_layer[role_index, 0]) == (layer_index < frozen_count)


def test_warm_start_uses_largest_other_experiment(simulate):
    data, _ = simulate(sizes=(200, 900, 600))
    data = dataclasses.replace(data, y=data.w * np.array([0.0, 1.0, -1.0])[data.experiment])
    estimator = build_estimator("t", "warm")
    estimator.transfer.finetune = lambda targets, initial_weights: initial_weights
    effects = fit_predict_effects(estimator, data)
    mean_effects = np.bincount(data.experiment, effects) / np.bincount(data.experiment)
    np.testing.assert_allclose(mean_effects, [1, -1, 1], atol=0.05)


@pytest.mark.parametrize("learner", ["t", "y", "dr"])
def test_fit_without_transfer_ignores_other_experiments(simulate, learner):
    data, _ = simulate(sizes=(300, 40, 2000))
    expected = fit_predict_effects(build_estimator(learner, "none"), data)[data.experiment_rows[0]]
    actual = fit_predict_effects(build_estimator(learner, "none"), data.select_experiment(0))
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_adapt_ignores_other_targets(simulate):
    pretrained = build_estimator("x", "mlrw").pretrain(simulate()[0])
    targets, _ = simulate(seed=1)
    expected = predict_effects(pretrained.adapt(targets), targets)[targets.experiment_rows[1]]
    target = targets.select_experiment(1)
    np.testing.assert_allclose(predict_effects(pretrained.adapt(target), target), expected, atol=1e-3)


@pytest.mark.parametrize("transfer", ["none", "warm", "multi_head", "joint", "sf_reptile", "mlrw"])
def test_out_of_fold_predictions_ignore_fold_outcomes(simulate, monkeypatch, transfer):
    """Permuting one fold's outcomes, which preserves their scale, changes only the other fold's predictions."""
    original_predict = stages.predict_training_rows

    def record_folds(data):
        fold_rows = []
        fold_predictions = []

        def predict_with_spy(context, role_weights, row_mask):
            predictions = original_predict(context, role_weights, row_mask)
            fold_rows.append(context.data.source_indices[row_mask])
            fold_predictions.append(predictions[:, list(role_weights).index("mu1")])
            return predictions

        monkeypatch.setattr(stages, "predict_training_rows", predict_with_spy)
        build_estimator("dr", transfer).fit(data)
        return fold_rows, fold_predictions

    data, _ = simulate()
    fold_rows, predictions = record_folds(data)
    permuted_y = data.y.copy()
    for row_indices in data.experiment_rows:
        permuted_rows = np.intersect1d(row_indices, fold_rows[1])
        permuted_y[permuted_rows] = data.y[permuted_rows[::-1]]
    _, permuted_predictions = record_folds(dataclasses.replace(data, y=permuted_y))
    np.testing.assert_allclose(permuted_predictions[1], predictions[1], atol=1e-4)
    assert np.abs(permuted_predictions[0] - predictions[0]).max() > 0.1


def test_adapt_works_after_fit_with_empty_fold(simulate):
    sources, _ = simulate(sizes=(2, 2))
    sources.w[:] = [0, 1, 0, 1]  # the only row of an arm is always in the second of two folds
    target, _ = simulate(sizes=(60,), seed=1)
    estimator = build_estimator("dr", "multi_head", steps=5).fit(sources)
    assert len(estimator.pretrained_weights_) == 3
    assert np.isfinite(predict_effects(estimator.adapt(target), target)).all()


@pytest.mark.parametrize("transfer", ["none", "multi_head", "mlrw"])
def test_effects_depend_on_seed_not_thread_count(simulate, monkeypatch, transfer):
    data, _ = simulate(sizes=(150,) * 12)

    def estimate_effects(seed, thread_count):
        monkeypatch.setenv("OMP_NUM_THREADS", str(thread_count))
        return fit_predict_effects(build_estimator("x", transfer, seed, hidden=[64, 64], steps=30), data)

    expected = estimate_effects(seed=0, thread_count=1)
    np.testing.assert_array_equal(estimate_effects(seed=0, thread_count=3), expected)
    assert not np.array_equal(estimate_effects(seed=1, thread_count=1), expected)


@pytest.mark.parametrize("transfer", TRANSFERS)
@pytest.mark.parametrize("learner", ["y", "dr"])
def test_single_row_arms_give_bounded_effects(simulate, learner, transfer):
    data, _ = simulate(sizes=(2, 30, 200))
    data.w[:32] = [0, 1, 0] + [1] * 29
    assert np.abs(fit_predict_effects(build_estimator(learner, transfer, steps=20), data)).max() < 20


def test_fit_is_invariant_to_units(simulate):
    data, _ = simulate()
    scaled = dataclasses.replace(data, x=data.x * 1024, y=data.y * 2.0**20)
    expected = fit_predict_effects(build_estimator("y", "joint"), data) / data.y.std()
    actual = fit_predict_effects(build_estimator("y", "joint"), scaled) / scaled.y.std()
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_early_stopping_prevents_overfitting(simulate):
    data, true_effects = simulate(sizes=(150,) * 4, columns=10, noise=2)
    stopped = fit_predict_effects(build_estimator("t", "none", steps=300, early_stopping=True), data)
    overfitted = fit_predict_effects(build_estimator("t", "none", steps=300, early_stopping=False), data)
    assert compute_mse(stopped, true_effects) < compute_mse(overfitted, true_effects) / 3


def test_known_propensity_replaces_propensity_network(simulate):
    data, true_effects = simulate(sizes=(2000,))
    data = dataclasses.replace(data, propensity=0.5 + 0.15 * np.tanh(data.x[:, 0].astype(float)))
    estimator = build_estimator("r", "none").fit(data)
    assert [role.name for role in estimator.learner.make_stages(estimator.known_propensity_)[0].roles] == ["m"]
    assert compute_mse(predict_effects(estimator, data), true_effects) < 0.05


@pytest.mark.parametrize(("learner", "transfer"), [("s", "none"), ("y", "mlrw")])
def test_cnn_recovers_effect_from_images(learner, transfer):
    row_count = 1200
    rng = np.random.default_rng(0)
    brightness = rng.integers(2, size=row_count)
    w = rng.integers(2, size=row_count).astype(np.int8)
    x = rng.normal(0, 0.3, (row_count, 1, 12, 12)).astype(np.float32)
    x[:, 0, 3:8, 3:8] += brightness[:, None, None]
    true_effects = 2.0 * brightness - 1
    data = ExperimentData(x, w, w * true_effects + rng.normal(0, 0.2, row_count), np.arange(row_count) % 2)
    settings = {"channels": [4, 4], "kernel": 3, "hidden": [64], "steps": 400}
    estimator = build_estimator(learner, transfer, input_type="images", **settings)
    assert compute_mse(fit_predict_effects(estimator, data), true_effects) < 0.1


def test_fit_raises_on_divergence(simulate):
    with pytest.raises(DivergedError, match="learning_rate"):
        build_estimator("t", "none", learning_rate=1e6).fit(simulate()[0])


def test_warm_start_rejects_single_experiment(simulate):
    with pytest.raises(IncompatibleConfigError, match="only one"):
        build_estimator("t", "warm").fit(simulate()[0].select_experiment(0))


def test_warm_start_rejects_source_out_of_range(simulate):
    with pytest.raises(CatebenchError, match=r"transfer\.source=4"):
        build_estimator("t", "warm", source=4).fit(simulate()[0])


def test_multi_head_rejects_trunk_that_includes_head(simulate):
    with pytest.raises(CatebenchError, match=r"transfer\.layers=3 is not valid: expected 1 to 2"):
        build_estimator("t", "multi_head", layers=3).fit(simulate()[0])
