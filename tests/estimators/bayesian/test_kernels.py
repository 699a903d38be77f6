import numpy as np
import pytest

from catebench.estimators.bayesian.kernels import RowBlock, compute_log_marginal_likelihood

rng = np.random.default_rng(0)
BLOCK = RowBlock(rng.normal(size=(20, 2)), np.arange(20) % 2, rng.normal(size=20), rng.uniform(1, 2, 20))
HYPERPARAMETERS = rng.normal(0, 0.5, 10)


def compute_reference_likelihood(hyperparameters):
    z, w, y, relative_noise_variances = BLOCK
    baseline_kernel, effect_kernel = (
        np.exp(-np.square((z[:, None] - z) * np.exp(log_scales)).sum(axis=2) / 2)
        for log_scales in (hyperparameters[:2], hyperparameters[2:4])
    )
    variances = np.exp(hyperparameters[4:9])
    linear_kernel = z @ z.T / 2 + 1
    centered_w = w - hyperparameters[9]
    covariance = variances[0] * baseline_kernel + variances[2] * linear_kernel
    covariance += np.outer(centered_w, centered_w) * (variances[1] * effect_kernel + variances[3] * linear_kernel)
    covariance += np.diag(variances[4] * relative_noise_variances + 1e-6)
    return -y @ np.linalg.solve(covariance, y) / 2 - np.linalg.slogdet(covariance)[1] / 2


def test_log_marginal_likelihood_matches_reference():
    value, _ = compute_log_marginal_likelihood(HYPERPARAMETERS, BLOCK)
    assert value == pytest.approx(compute_reference_likelihood(HYPERPARAMETERS))


def test_gradient_matches_finite_differences():
    _, gradient = compute_log_marginal_likelihood(HYPERPARAMETERS, BLOCK)
    differences = [
        compute_reference_likelihood(HYPERPARAMETERS + step) - compute_reference_likelihood(HYPERPARAMETERS - step)
        for step in 1e-6 * np.eye(10)
    ]
    assert np.allclose(gradient, np.array(differences) / 2e-6, atol=1e-5)
