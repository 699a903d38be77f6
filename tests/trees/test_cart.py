"""A single regression tree, against scikit-learn's."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeRegressor

from catebench.trees.cart import grow_tree, predict_mean


@given(seed=st.integers(0, 999), min_leaf=st.integers(1, 8))
def test_tree_on_weighted_rows_matches_sklearn_on_repeated_rows(seed, min_leaf):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 30, (120, 3))
    y = rng.normal(size=120)
    counts = rng.integers(0, 4, 120)
    moments = np.column_stack([counts, counts * y])
    nodes, values = grow_tree(np.ascontiguousarray(x.T, np.uint8), moments, float(min_leaf), 3, rng, 10**6)
    reference = DecisionTreeRegressor(min_samples_leaf=min_leaf).fit(x.repeat(counts, 0), y.repeat(counts))
    predictions = predict_mean(x.astype(np.uint8), nodes, values, np.zeros(1, np.int64))
    np.testing.assert_allclose(predictions[counts > 0], reference.predict(x[counts > 0]), atol=1e-5)
