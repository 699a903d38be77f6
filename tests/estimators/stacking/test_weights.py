import numpy as np
import pytest

from catebench.estimators.stacking.losses import HeldOutLosses, compute_r_loss_matrix
from catebench.estimators.stacking.weights import compute_stacking_weights

SOURCE_WEIGHTS = [0.8, 0.2, 0, 0]
OUTLIER_WEIGHTS = [0, 1, 0, 0]


@pytest.fixture(scope="module")
def target_weights():
    """Compute the weights of a target of 5 rows that matches the source, and of one of 5,000 rows that does not."""
    rng = np.random.default_rng(0)

    def simulate_losses(held_out_counts, true_weights):
        quadratic_forms = []
        for row_count, weights in zip(held_out_counts, true_weights, strict=True):
            treatment_residuals = rng.choice([-0.5, 0.5], row_count)
            effects = rng.normal(size=(row_count, 4)) * [1, 1, 0.2, 0]
            outcome_residuals = treatment_residuals * (effects @ weights) + rng.normal(size=row_count)
            matrix = compute_r_loss_matrix(outcome_residuals, treatment_residuals, effects, np.ones(row_count))
            quadratic_forms.append(matrix)
        experiment_count = len(held_out_counts)
        return HeldOutLosses(
            np.array(quadratic_forms),
            is_evaluated=np.ones((experiment_count, 4), bool),
            held_out_counts=np.array(held_out_counts),
            row_counts=np.full(experiment_count, 50_000),
        )

    source_losses = simulate_losses([50_000], [SOURCE_WEIGHTS])
    target_losses = simulate_losses([5, 5000], [SOURCE_WEIGHTS, OUTLIER_WEIGHTS])
    return compute_stacking_weights(target_losses, np.array([False, True]), source_losses)


def test_small_target_borrows_source_weights(target_weights):
    assert np.allclose(target_weights[0], SOURCE_WEIGHTS, atol=0.12)


def test_large_target_overrides_source_weights(target_weights):
    assert np.allclose(target_weights[1], OUTLIER_WEIGHTS, atol=0.12)
