"""Covariate adjustment gains where it can, and is never much worse than the difference of means."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from catebench.inference.aipw import compute_aipw_scores
from catebench.inference.nuisance.covariates import select_columns, standardize_covariates
from catebench.inference.regressions import fit_predict_logistic


def compute_error_ratio(datasets):
    """Return the root MSE of the mean score over that of the difference of means, for a true effect of zero."""
    errors = [
        (compute_aipw_scores(data, 0).scores.mean(), data.y[data.w == 1].mean() - data.y[data.w == 0].mean())
        for data in datasets
    ]
    adjusted, unadjusted = np.linalg.norm(errors, axis=0)
    return adjusted / unadjusted


@pytest.mark.parametrize(("column_count", "outlier"), [(3, 0), (3, 9999), (150, 0)])
def test_adjustment_keeps_gain_beside_outlier_or_noise_columns(make_data, column_count, outlier):
    rng = np.random.default_rng(0)
    datasets = []
    for _ in range(20):
        x = rng.normal(size=(100, column_count))
        y = 4 * x[:, 0] + rng.normal(size=100)
        x[7, 0] += outlier
        datasets.append(make_data(y, np.arange(100) % 2, x))
    assert compute_error_ratio(datasets) < 0.55


@pytest.mark.parametrize(("row_slope", "max_ratio"), [(0, 1.1), (15, 0.7)])
def test_adjustment_with_cluster_level_noise_columns(make_data, row_slope, max_ratio):
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(24), 8)
    datasets = []
    for _ in range(30):
        x = np.column_stack([rng.normal(size=192), rng.normal(size=(24, 15))[cluster]])
        y = row_slope * x[:, 0] + rng.normal(size=24)[cluster] + rng.normal(size=192)
        datasets.append(make_data(y, cluster % 2, x, cluster=cluster))
    assert compute_error_ratio(datasets) < max_ratio


def test_standardization_clips_codes_and_keeps_skewed_tail():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=1000), rng.lognormal(size=1000), np.arange(1000) < 5, np.ones(1000)])
    recorded = x.copy()
    recorded[:20, 0] = 9999
    standardized = standardize_covariates(recorded)
    assert np.abs(standardized[:, 0]).max() < 4
    assert np.corrcoef(standardized[20:, 0], x[20:, 0])[0, 1] == pytest.approx(1)
    np.testing.assert_allclose(standardized[:, 1:3], (x - x.mean(axis=0))[:, 1:3] / x.std(axis=0)[1:3], atol=1e-5)
    assert not standardized[:, 3].any()


def test_selection_finds_only_true_columns():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(120, 400))
    assert select_columns(x, 5 * x[:, 17] - x[:, 300] + rng.normal(size=120)) == [17, 300]


def test_logistic_regression_matches_scikit_learn():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 4)).astype(np.float32)
    w = (x[:, 0] + rng.logistic(size=200) > 1).astype(np.int8)
    expected = LogisticRegression(tol=1e-8).fit(x, w).decision_function(x)
    np.testing.assert_allclose(fit_predict_logistic(x, w, x), expected, atol=0.01)
