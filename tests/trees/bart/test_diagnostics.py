"""R-hat and the effective sample size, on chains with known properties."""

import numpy as np
import pytest
from scipy import signal

from catebench.trees.bart.diagnostics import compute_effective_sample_size, compute_r_hat


def simulate_autoregression(rho):
    return signal.lfilter([1], [1, -rho], np.random.default_rng(0).normal(size=(4, 20_000)))


@pytest.fixture
def independent_draws():
    return np.random.default_rng(0).normal(size=(2, 1000))


@pytest.mark.parametrize("rho", [0, 0.8])
def test_effective_sample_size_of_autoregression_matches_closed_form(rho):
    draws = simulate_autoregression(rho)
    assert compute_effective_sample_size(draws) == pytest.approx(draws.size * (1 - rho) / (1 + rho), rel=0.08)


def test_effective_sample_size_is_nan_for_three_draws(independent_draws):
    assert np.isnan(compute_effective_sample_size(independent_draws[:, :3]))


@pytest.mark.parametrize("rho", [0, 0.8])
def test_r_hat_is_near_one_for_stationary_chains(rho):
    assert compute_r_hat(simulate_autoregression(rho)) < 1.005


def test_r_hat_detects_different_locations(independent_draws):
    assert compute_r_hat(independent_draws + np.c_[[0, 1]]) > 1.1


def test_r_hat_detects_different_scales(independent_draws):
    assert compute_r_hat(independent_draws * np.c_[[1, 4]]) > 1.1


def test_r_hat_detects_trend_in_single_chain(independent_draws):
    assert compute_r_hat(independent_draws[:1] + np.linspace(0, 2, 1000)) > 1.1


def test_r_hat_is_nan_for_constant_draws():
    assert np.isnan(compute_r_hat(np.ones((2, 50))))
