from dataclasses import replace

import numpy as np
import pytest

from catebench.core.data import ExperimentData
from catebench.core.progress import subscribe
from catebench.estimators.base import Estimator
from catebench.estimators.baselines import ConstantEffect, ZeroEffect
from catebench.estimators.meta import bootstrap
from catebench.estimators.meta.bootstrap import BootstrapEstimator, resample_clusters
from catebench.estimators.meta.per_experiment import PerExperimentEstimator
from catebench.estimators.meta.pooled import PooledEstimator
from catebench.persistence.nodes import decode_node, encode_node

NEW_ROWS = np.zeros((2, 1), np.float32), np.array([0, 1])


def make_data(size=1):
    """Two experiments, the second five times as noisy, of clusters whose rows share an outcome."""
    cluster = np.arange(240) // size
    experiment = np.arange(240) // 120
    y = np.random.default_rng(0).normal(size=240)[cluster] * (1 + 4 * experiment)
    return ExperimentData(
        np.arange(240, dtype=np.float32)[:, None], (cluster % 2).astype(np.int8), y, experiment, None, cluster
    )


def compute_standard_error(data, size=1):
    arms = [data.y[data.w == arm][::size] for arm in (0, 1)]
    return np.sqrt(sum(y.var(ddof=1) / len(y) for y in arms))


class AdditiveTransfer(Estimator):
    """Transfers: an adapted effect is the sources' effect plus the target's."""

    def fit(self, data):
        self.effect_ = ConstantEffect().fit(data).effect_
        return self

    def adapt(self, data):
        adapted = AdditiveTransfer().fit(data)
        adapted.effect_ += self.effect_
        return adapted

    def effect(self, x, experiment):
        return np.full(len(x), self.effect_)


@pytest.mark.parametrize("size", [1, 6])
def test_interval_matches_difference_of_means_formula(size):
    data = make_data(size)
    lower, upper = (
        BootstrapEstimator(PerExperimentEstimator(ConstantEffect()), 300, 0).fit(data).effect_interval(*NEW_ROWS, 0.05)
    )
    expected = [
        1.97 * compute_standard_error(data.select_experiment(experiment_index), size) for experiment_index in (0, 1)
    ]
    assert (upper - lower) / 2 == pytest.approx(expected, rel=0.12)


def test_interval_has_minimum_width_when_refits_agree():
    lower, upper = (
        BootstrapEstimator(PerExperimentEstimator(ZeroEffect()), 300, 0)
        .fit(make_data())
        .effect_interval(*NEW_ROWS, 0.05)
    )
    assert (upper - lower) / 2 == pytest.approx(
        [1.97 * compute_standard_error(make_data().select_experiment(experiment_index)) for experiment_index in (0, 1)],
        rel=0.03,
    )


def test_resample_keeps_clusters_whole():
    resampled = resample_clusters(make_data(6), np.random.default_rng(0))
    copies = np.bincount(resampled.x[:, 0].astype(int), minlength=240).reshape(-1, 6)
    assert (copies == copies[:, :1]).all()
    assert copies.max() > 1
    single = resample_clusters(replace(make_data(), cluster=None), np.random.default_rng(0))
    np.testing.assert_array_equal(single.cluster, single.x[:, 0])


def test_resample_keeps_single_row_arm():
    data = replace(make_data(), w=(np.arange(240) % 120 == 0).astype(np.int8))
    assert all(resample_clusters(data, np.random.default_rng(seed)).w.sum() == 2 for seed in range(5))


@pytest.mark.parametrize(
    "estimator", [PerExperimentEstimator(ConstantEffect()), PooledEstimator(PerExperimentEstimator(ConstantEffect()))]
)
def test_batched_replicates_equal_single_replicates(estimator, monkeypatch):
    batched = BootstrapEstimator(estimator, 6, 0).fit(make_data())
    expected = batched.effect_interval(*NEW_ROWS, 0.1)
    monkeypatch.setattr(bootstrap, "_MAX_BATCH_BYTES", 1)
    single = BootstrapEstimator(estimator, 6, 0).fit(make_data())
    np.testing.assert_allclose(single.effect_interval(*NEW_ROWS, 0.1), expected)
    assert (len(batched.batches_), len(single.batches_)) == (1, 6)


def test_replicates_are_fitted_lazily():
    phases = []
    with subscribe(lambda update: phases.append(update.phase)):
        fitted = BootstrapEstimator(PerExperimentEstimator(ConstantEffect()), 6, 0).fit(make_data())
        fitted.effect(*NEW_ROWS)
        assert "bootstrap" not in phases
        fitted.effect_interval(*NEW_ROWS, 0.05)
    assert "bootstrap" in phases


def test_adapted_interval_includes_source_uncertainty():
    sources = make_data().select_experiment(1)
    target = make_data().select_experiment(0)
    node = encode_node(BootstrapEstimator(AdditiveTransfer(), 300, 0).pretrain(sources))
    lower, upper = (
        decode_node(node, trusted=[AdditiveTransfer]).adapt(target).effect_interval(NEW_ROWS[0], np.zeros(2, int), 0.05)
    )
    expected = 1.97 * np.hypot(compute_standard_error(sources), compute_standard_error(target))
    assert (upper - lower)[0] / 2 == pytest.approx(expected, rel=0.12)
