"""The setting ``couple_arms``, on experiments whose baselines differ by more than their effects."""

import numpy as np
import pytest

from catebench.api.methods import resolve_method
from catebench.core.data import ExperimentData

TRANSFERS = ["multi_head", "joint", "sf_reptile", "mlrw"]


def simulate_baselines(experiment_count, row_count, effect, seed, noise=0.5, treated_fraction=0.5):
    """Simulate experiments with a constant `effect`, each of which has its own linear baseline."""
    rng = np.random.default_rng(seed)
    experiment = np.repeat(np.arange(experiment_count), row_count)
    x = rng.normal(size=(len(experiment), 6)).astype(np.float32)
    w = (rng.random(len(x)) < treated_fraction).astype(np.int8)
    slopes = rng.normal(0, 0.4, (experiment_count, 6))
    y = (x * slopes[experiment]).sum(1) + effect * w + rng.normal(0, noise, len(x))
    return ExperimentData(x, w, y, experiment)


def build_estimator(learner, transfer, **settings):
    settings = {"hidden": [24, 24], "accelerator": "cpu"} | settings
    if not transfer.startswith(("multi_head", "joint")):
        settings["meta_steps"] = 60
    return resolve_method(learner, transfer, **settings).build_estimator(0)


def predict_effects(estimator, data):
    return estimator.effect(data.x, data.experiment)


@pytest.mark.parametrize("transfer", TRANSFERS)
def test_coupling_lowers_error_on_new_baselines(transfer):
    sources = simulate_baselines(6, 800, effect=0.3, seed=0)
    targets = simulate_baselines(8, 200, effect=0.3, seed=1)

    def compute_mse(**settings):
        adapted = build_estimator("t", transfer, **settings).pretrain(sources).adapt(targets)
        return np.mean((predict_effects(adapted, targets) - 0.3) ** 2)

    coupled_mse = compute_mse()
    assert coupled_mse < 0.3**2
    assert coupled_mse < compute_mse(couple_arms=False) / 2


@pytest.mark.parametrize("transfer", TRANSFERS)
def test_coupled_arms_learn_effect_opposite_to_sources(transfer):
    sources = simulate_baselines(4, 400, effect=1, seed=0)
    target = simulate_baselines(1, 2000, effect=-1, seed=1, noise=0.2, treated_fraction=0.8)
    adapted = build_estimator("t", transfer).pretrain(sources).adapt(target)
    assert predict_effects(adapted, target).mean() == pytest.approx(-1, abs=0.1)


@pytest.mark.parametrize(("transfer", "trunk_count"), [("", 1), ("_paper", 2)])
@pytest.mark.parametrize("name", ["multi_head", "sf_reptile"])
def test_only_outcome_arms_of_default_form_share_trunk(name, transfer, trunk_count):
    estimator = build_estimator("x", name + transfer, steps=10).pretrain(simulate_baselines(2, 50, effect=1, seed=0))
    outcome_weights, effect_weights = estimator.pretrained_weights_
    assert [len(layer) for layer in outcome_weights] == [trunk_count, trunk_count, 2]
    assert [len(layer) for layer in effect_weights] == [2, 2, 2]


@pytest.mark.parametrize("transfer", TRANSFERS)
def test_paper_form_ignores_other_arm(transfer):
    """Permuting the treated outcomes, which preserves their scale, leaves the control network unchanged."""
    sources = simulate_baselines(2, 50, effect=1, seed=0)
    target = simulate_baselines(1, 100, effect=1, seed=1)
    permuted_y = target.y.copy()
    permuted_y[target.w == 1] = target.y[target.w == 1][::-1]
    permuted = ExperimentData(target.x, target.w, permuted_y, target.experiment)
    for suffix, expected in (("_paper", True), ("", False)):
        pretrained = build_estimator("t", transfer + suffix, steps=10, early_stopping=False).pretrain(sources)
        heads = [pretrained.adapt(data).role_weights_["mu0"][-1] for data in (target, permuted)]
        assert heads[0].equal(heads[1]) == expected
