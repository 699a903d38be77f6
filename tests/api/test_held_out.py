import numpy as np
import pytest

from catebench import CATE
from catebench.api.held_out import assign_table_folds, predict_without_fold, select_evaluated_folds
from catebench.core.errors import DivergedError
from catebench.estimators.base import Estimator


class LeakageDetector(Estimator):
    """Predicts 1 for a row whose covariate occurred in training, and 0 otherwise."""

    def fit(self, data):
        self.training_values_ = data.x[:, 0]
        return self

    def effect(self, x, experiment):
        return np.isin(x[:, 0], self.training_values_).astype(float)


class DivergingEstimator(LeakageDetector):
    def effect(self, x, experiment):
        return np.full(len(x), 0.0 if len(self.training_values_) in (90, 180) else np.nan)


def fit_clusters(estimator):
    """Fit two experiments of 30 clusters, with the cluster label as the only covariate."""
    cluster = np.repeat(np.arange(60), 3)
    y = np.random.default_rng(0).normal(size=180)
    model = CATE(estimator, bootstrap=0)
    return model.fit(y, cluster % 2, cluster, experiment=cluster // 30, cluster=cluster, propensity=0.5)


def test_refit_never_trains_on_held_out_clusters():
    (contrast,) = fit_clusters(LeakageDetector()).contrasts_
    fold = select_evaluated_folds(contrast, assign_table_folds([contrast], 3), [1])
    for fold_index in range(3):
        effects = predict_without_fold(contrast, contrast, fold, fold_index)
        assert np.isnan(effects[:90]).all()
        np.testing.assert_array_equal(effects[90:], fold[90:] != fold_index)


def test_diverged_refit_raises():
    with pytest.raises(DivergedError, match="held-out effects are not finite"):
        fit_clusters(DivergingEstimator()).analyze()


def test_folds_keep_clusters_whole_across_arms():
    rng = np.random.default_rng(0)
    cluster = rng.integers(40, size=600)
    model = CATE("zero").fit(rng.normal(size=600), rng.integers(3, size=600), control=0, cluster=cluster)
    fold = assign_table_folds(model.contrasts_, 3)
    assert len(set(zip(cluster, fold, strict=True))) == 40
    assert set(fold) == {0, 1, 2}


def test_policy_reuses_refits_of_analysis(monkeypatch):
    model = fit_clusters(LeakageDetector())
    model.analyze()
    monkeypatch.delattr(LeakageDetector, "fit")
    assert np.isfinite(model.fit_policy().value_)
