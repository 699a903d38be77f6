import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from catebench.estimators.bayesian.stepwise import RIDGE_PENALTY, select_stepwise


@given(seed=st.integers(0, 1000), initial_count=st.integers(0, 6))
def test_selection_is_locally_optimal(seed, initial_count):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(60, 6)) + rng.normal(size=(60, 1))
    true_coefficients = np.where(rng.random(6) < 0.5, rng.normal(size=6), 0)
    augmented = np.column_stack([x, x @ true_coefficients + rng.normal(size=60)])
    gram = augmented.T @ augmented
    penalties = rng.uniform(2, 10, 6)

    def solve_ridge(indices):
        return np.linalg.solve(gram[np.ix_(indices, indices)] + RIDGE_PENALTY * np.eye(len(indices)), gram[indices, -1])

    def compute_objective(subset):
        indices = np.array(sorted(subset), int)
        return gram[indices, -1] @ solve_ridge(indices) - penalties[indices].sum()

    selected_indices, coefficients = select_stepwise(gram, penalties, initial_count, max_count=6)
    assert np.allclose(coefficients, solve_ridge(selected_indices))
    selected = set(selected_indices)
    toggles = [selected ^ {index} for index in range(6)]
    swaps = [selected - {removed} | {added} for removed in selected for added in range(6)]
    assert max(map(compute_objective, toggles + swaps)) <= compute_objective(selected) + 0.1
