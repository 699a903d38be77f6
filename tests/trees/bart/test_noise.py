"""The probit's latent draws and the noise prior, against closed forms."""

import numpy as np
import pytest
from scipy import stats

from catebench.trees.bart.noise import draw_truncated_normal
from catebench.trees.bart.priors import NoisePrior


@pytest.mark.parametrize("lower_bound", [-3, -0.2, 0.5, 40])
def test_latent_draws_follow_truncated_normal(lower_bound):
    rng = np.random.default_rng(0)
    draws = [draw_truncated_normal(lower_bound, rng) for _ in range(5000)]
    assert stats.kstest(draws, stats.truncnorm(lower_bound, np.inf).cdf).pvalue > 0.001


def test_noise_prior_quantile_equals_least_squares_residual_variance():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 4))
    y = 0.2 * np.sin(2 * x[:, 0]) * x[:, 1] + 0.05 * rng.normal(size=100)
    residual_square_sum = np.linalg.lstsq(np.c_[x, np.ones(100)], y)[1][0]
    ill_conditioned_x = x * [1e9, 1, 1e-9, 1] + [0, 1e4, 0, 0]
    scale = NoisePrior(3, 0.9).estimate_scale(ill_conditioned_x, y, np.arange(100))
    assert stats.invgamma(1.5, scale=1.5 * scale).cdf(residual_square_sum / 95) == pytest.approx(0.9)
