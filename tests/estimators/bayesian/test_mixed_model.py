import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag

from catebench.estimators.bayesian.features import BASELINE_LOADING, FeatureGroup
from catebench.estimators.bayesian.mixed_model import (
    MixedModelPosterior,
    RandomEffectsBasis,
    compute_sufficient_statistics,
)
from catebench.estimators.bayesian.priors import EmpiricalBayesPrior


@given(
    seed=st.integers(0, 1000),
    experiment_count=st.integers(1, 4),
    row_count=st.integers(1, 12),
    is_diagonal=st.booleans(),
)
def test_posterior_matches_dense_regression(seed, experiment_count, row_count, is_diagonal):
    rng = np.random.default_rng(seed)
    feature_count = 5
    designs = rng.normal(size=(experiment_count, row_count, feature_count))
    targets = rng.normal(size=(experiment_count, row_count))
    precisions = rng.uniform(0.5, 2, (experiment_count, row_count))
    variances = rng.uniform(0.1, 2, (experiment_count, 4))
    prior_mean = rng.normal(size=feature_count)
    prior_factor = rng.normal(size=feature_count if is_diagonal else (feature_count, feature_count))
    basis = RandomEffectsBasis(np.array([0, 3]), rng.normal(size=(feature_count, 2)))
    statistics = list(map(compute_sufficient_statistics, designs, targets, precisions))
    posterior = MixedModelPosterior(statistics, prior_mean, prior_factor, basis, variances)

    # One regression on the shared coefficients and all random effects.
    dense_basis = np.hstack([np.eye(feature_count)[:, [0, 3]], basis.directions])
    dense_factor = np.diag(prior_factor) if is_diagonal else prior_factor
    design = np.hstack([np.vstack(designs), block_diag(*(designs @ dense_basis))])
    joint_mean = np.append(prior_mean, np.zeros(variances.size))
    joint_covariance = block_diag(dense_factor @ dense_factor.T, np.diag(variances.ravel()))
    target_covariance = design @ joint_covariance @ design.T + np.diag(1 / precisions.ravel())
    gain = joint_covariance @ design.T @ np.linalg.inv(target_covariance)
    expected_mean = joint_mean + gain @ (targets.ravel() - design @ joint_mean)
    expected_covariance = joint_covariance - gain @ design @ joint_covariance

    for index in range(experiment_count):
        selector = np.hstack([np.eye(feature_count), np.kron(np.eye(experiment_count)[index], dense_basis)])
        factor = posterior.factorize_covariance(index, np.arange(feature_count))
        assert np.allclose(posterior.compute_coefficients(index), selector @ expected_mean, atol=1e-7)
        assert np.allclose(factor.T @ factor, selector @ expected_covariance @ selector.T, atol=1e-7)
    expected_df = 1 - np.diag(expected_covariance)[feature_count:] / variances.ravel()
    assert np.allclose(posterior.compute_random_effect_df().ravel(), expected_df)


def test_empirical_bayes_recovers_random_effect_variances():
    rng = np.random.default_rng(0)
    designs = rng.normal(size=(60, 200, 8))
    coefficients = np.repeat([0.3, 0.0], 4) * rng.normal(size=(60, 8))
    targets = np.einsum("erf,ef->er", designs, coefficients) + rng.normal(size=(60, 200))
    groups = [FeatureGroup(values, BASELINE_LOADING, random_effect_count=4) for values in np.hsplit(designs[0], 2)]
    prior = EmpiricalBayesPrior(groups, row_counts=np.full(60, 200), hierarchical=True)
    statistics = list(map(compute_sufficient_statistics, designs, targets, np.ones((60, 200))))
    for _ in range(20):
        posterior = prior.compute_posterior(statistics)
        prior.update_hyperparameters(posterior)
    learned_std = np.sqrt(posterior.random_effect_variances.mean(axis=0))
    assert np.allclose(learned_std[:4], 0.3, atol=0.05)
    assert (learned_std[4:8] < 0.04).all()
