"""The S- and T-learners on random forests."""

import numpy as np
import pytest

from catebench.api.methods import resolve_method


def estimate_effects(learner, data, transfer):
    return resolve_method(learner, transfer).build_estimator(0).fit(data).effect(data.x, data.experiment)


@pytest.mark.parametrize("transfer", ["none", "pooled"])
@pytest.mark.parametrize("learner", ["s_rf", "t_rf"])
def test_forest_learner_recovers_effect_for_any_thread_count(simulate, monkeypatch, learner, transfer):
    data, true_effects = simulate(sizes=(2500, 2000), sign=-1)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    effects = estimate_effects(learner, data, transfer)
    assert np.mean((effects - true_effects) ** 2) < true_effects.var() / 2
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    np.testing.assert_array_equal(estimate_effects(learner, data, transfer), effects)
