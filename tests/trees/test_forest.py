"""The random forest and its deduplication of rows."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestRegressor

from catebench.trees.forest import RandomForest, bin_unique_rows, compute_cut_points, predict_forest


@given(seed=st.integers(0, 999), column_count=st.integers(1, 90))
def test_bin_unique_rows_merges_exactly_the_equal_rows(seed, column_count):
    x = np.random.default_rng(seed).integers(0, 4, (40, column_count)).repeat(2, 0).astype(np.float32)
    x[::2, 0] += np.arange(40) % 2
    unique_bins, inverse = bin_unique_rows(x, [compute_cut_points(column) for column in x.T])
    assert len(unique_bins) == len(np.unique(x, axis=0))
    np.testing.assert_array_equal(inverse[:, None] == inverse, (x[:, None] == x).all(2))


def test_forest_matches_sklearn_accuracy():
    rng = np.random.default_rng(0)
    x = rng.random((6000, 6)).astype(np.float32)
    true_mean = np.sin(6 * x[:, 0]) + 2 * x[:, 1] * x[:, 2]
    y = true_mean + rng.normal(0, 0.5, 6000)
    train = slice(3000)
    test = slice(3000, None)
    forest = RandomForest(50, 5, 0.5).fit(x[train], y[train], seed=0)
    reference = RandomForestRegressor(50, min_samples_leaf=5, max_features=0.5, random_state=0).fit(x[train], y[train])
    mse = np.mean((predict_forest(forest, x[test]) - true_mean[test]) ** 2)
    reference_mse = np.mean((reference.predict(x[test]) - true_mean[test]) ** 2)
    assert mse < 1.15 * reference_mse
