import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from catebench.estimators.bayesian.triangular import factorize_cholesky, invert_cholesky, solve_triangular


@given(size=st.integers(0, 70), trailing_shape=st.sampled_from([(), (0,), (1,), (90,)]), order=st.sampled_from("CF"))
def test_routines_match_numpy(size, trailing_shape, order):
    rng = np.random.default_rng(size)
    lower = np.tril(rng.normal(size=(size, size)), -1) / 8 + np.diag(rng.uniform(1, 2, size))
    target = np.array(rng.normal(size=(size, *trailing_shape)), np.float32, order=order)
    factor = factorize_cholesky(np.array(lower @ lower.T, order=order))
    np.testing.assert_allclose(np.tril(factor), lower, atol=1e-10)
    np.testing.assert_allclose(lower @ solve_triangular(factor, target), target, atol=1e-10)
    np.testing.assert_allclose(lower.T @ solve_triangular(factor, target, transposed=True), target, atol=1e-10)
    np.testing.assert_allclose(np.tril(invert_cholesky(factor)), np.tril(np.linalg.inv(lower @ lower.T)), atol=1e-10)


def test_factorize_rejects_indefinite_matrix():
    with pytest.raises(np.linalg.LinAlgError):
        factorize_cholesky(np.array([[1.0, 2], [2, 1]]))


def test_solve_rejects_shape_mismatch():
    with pytest.raises(ValueError, match="cannot solve"):
        solve_triangular(np.eye(2), np.ones(3))
