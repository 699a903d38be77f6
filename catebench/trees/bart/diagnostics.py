"""MCMC convergence diagnostics: rank-normalized split R-hat and bulk effective sample size (Vehtari et al. 2021).

Both are NaN for fewer than four draws per chain, and for constant draws.
"""

import numpy as np
from scipy.special import ndtri

_MIN_DRAWS_PER_CHAIN = 4


def compute_r_hat(draws: np.ndarray) -> float:
    """Compute R-hat, which is near 1 if the halves of all chains agree in location and scale.

    Parameters
    ----------
    draws : ndarray of shape (chain_count, draws_per_chain)
        The draws of one quantity.
    """
    if not _has_sufficient_draws(draws):
        return float("nan")
    folded_draws = np.abs(draws - np.median(draws))
    return max(_compute_split_r_hat(values) for values in (draws, folded_draws) if _has_sufficient_draws(values))


def compute_effective_sample_size(draws: np.ndarray) -> float:
    """Compute the number of independent draws that would estimate the posterior's center equally precisely.

    Parameters
    ----------
    draws : ndarray of shape (chain_count, draws_per_chain)
        The draws of one quantity.
    """
    if not _has_sufficient_draws(draws):
        return float("nan")
    scores = _rank_normalize(_split_chains(draws))
    chain_length = scores.shape[1]
    within_variance, pooled_variance = _compute_variances(scores)
    power_spectrum = np.abs(np.fft.rfft(scores - scores.mean(axis=1, keepdims=True), 2 * chain_length)) ** 2
    autocovariance = np.fft.irfft(power_spectrum.mean(axis=0))[:chain_length] / chain_length
    autocorrelation = np.append(1, 1 - (within_variance - autocovariance[1:]) / pooled_variance)
    # Geyer's initial monotone sequence: sums of adjacent lags are positive and decreasing, so any deviation is noise.
    pair_sums = autocorrelation[: chain_length // 2 * 2].reshape(-1, 2).sum(axis=1)
    pair_sums = np.minimum.accumulate(pair_sums).clip(0)
    autocorrelation_time = max(2 * pair_sums.sum() - 1, 1 / np.log10(scores.size))
    return float(scores.size / autocorrelation_time)


def compute_mixing_diagnostics(draws: np.ndarray, chain_count: int) -> dict[str, float]:
    """Compute ``"r_hat"`` and ``"ess"`` for `draws` of shape (draw_count,), which are ordered by chain."""
    chains = draws.reshape(chain_count, -1)
    return {"r_hat": compute_r_hat(chains), "ess": compute_effective_sample_size(chains)}


def _has_sufficient_draws(draws: np.ndarray) -> bool:
    return draws.shape[1] >= _MIN_DRAWS_PER_CHAIN and bool(np.ptp(_split_chains(draws)) > 0)


def _compute_split_r_hat(draws: np.ndarray) -> float:
    within_variance, pooled_variance = _compute_variances(_rank_normalize(_split_chains(draws)))
    if within_variance == 0:
        return float("inf")
    return float(np.sqrt(pooled_variance / within_variance))


def _split_chains(draws: np.ndarray) -> np.ndarray:
    half_length = draws.shape[1] // 2
    return np.concatenate([draws[:, :half_length], draws[:, -half_length:]])


def _rank_normalize(draws: np.ndarray) -> np.ndarray:
    _, value_indices, counts = np.unique(draws, return_inverse=True, return_counts=True)
    average_ranks = (np.cumsum(counts) - (counts - 1) / 2)[value_indices].reshape(draws.shape)
    return ndtri((average_ranks - 3 / 8) / (draws.size + 1 / 4))


def _compute_variances(chains: np.ndarray) -> tuple[float, float]:
    """Return the within-chain variance and the pooled variance."""
    within_variance = chains.var(axis=1, ddof=1).mean()
    pooled_variance = within_variance * (1 - 1 / chains.shape[1]) + chains.mean(axis=1).var(ddof=1)
    return within_variance, pooled_variance
