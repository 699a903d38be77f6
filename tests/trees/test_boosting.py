"""Boosted trees, against scikit-learn's and against a known function."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.ensemble import GradientBoostingRegressor

from catebench.trees.boosting import fit_boosted_trees


def simulate_binned_data(row_count, bin_count, logistic):
    """Return the bins, the outcomes, their true means or log odds, and a validation mask."""
    rng = np.random.default_rng(0)
    bins = rng.integers(bin_count, size=(row_count, 5), dtype=np.uint8)
    x = bins / bin_count
    true_scores = np.sin(6 * x[:, 0]) + np.where((x[:, 1] > 0.6) & (x[:, 2] < 0.5), 1.5, 0)
    y = rng.random(row_count) < expit(true_scores) if logistic else true_scores + rng.normal(size=row_count)
    return bins, y, true_scores, rng.random(row_count) < 0.2


def test_boosted_regression_matches_sklearn():
    bins, y, _, validation_mask = simulate_binned_data(4500, 3, logistic=False)
    trees = fit_boosted_trees(bins, y, np.zeros(len(y)), validation_mask, logistic=False)
    reference = GradientBoostingRegressor(
        n_estimators=len(trees.roots), learning_rate=0.3, max_depth=3, min_samples_leaf=20, init="zero"
    ).fit(bins[~validation_mask], y[~validation_mask])
    np.testing.assert_allclose(trees.predict(bins), reference.predict(bins), atol=1e-5)

    # Training stopped three trees after the lowest validation loss.
    staged_predictions = reference.staged_predict(bins[validation_mask])
    losses = [np.mean((predictions - y[validation_mask]) ** 2) for predictions in staged_predictions]
    assert np.argmin(losses) == len(losses) - 4


@pytest.mark.parametrize("logistic", [False, True])
def test_batched_boosting_recovers_function_from_biased_offset(logistic):
    bins, y, true_scores, validation_mask = simulate_binned_data(30_000, 100, logistic)
    offset = np.ones(len(y))
    trees = fit_boosted_trees(bins, y, offset, validation_mask, logistic)
    assert np.mean((offset + trees.predict(bins) - true_scores) ** 2) < true_scores.var() / 15
