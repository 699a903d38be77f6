"""Posterior means and intervals, computed in blocks of rows to bound the memory."""

from collections.abc import Callable

import numpy as np

from catebench.core.errors import CatebenchError
from catebench.core.parallel import map_in_threads

BLOCK_ROW_COUNT = 1024  # the leaf indices and sums of one block stay in the L1 cache

# Maps covariates of shape (row_count, feature_count) to a quantity's draws, of shape (draw_count, row_count).
DrawFunction = Callable[[np.ndarray], np.ndarray]


def get_row_blocks(row_count: int) -> list[slice]:
    """Partition `row_count` rows into slices of at most `BLOCK_ROW_COUNT`. No rows give one empty block."""
    return [slice(start, start + BLOCK_ROW_COUNT) for start in range(0, max(row_count, 1), BLOCK_ROW_COUNT)]


def map_row_blocks(function: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> np.ndarray:
    """Apply `function` to each block of rows of `x`, and concatenate the results along the last axis."""
    return np.concatenate(map_in_threads(lambda block: function(x[block]), get_row_blocks(len(x))), axis=-1)


def compute_posterior_mean(compute_draws: DrawFunction, x: np.ndarray) -> np.ndarray:
    """Compute the mean of the draws at each row of `x`, of shape (row_count,)."""
    return map_row_blocks(lambda x_block: compute_draws(x_block).mean(axis=0, dtype=np.float64), x)


def compute_posterior_interval(
    compute_draws: DrawFunction, x: np.ndarray, alpha: float
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the bounds of the central ``1 - alpha`` interval at each row of `x`, each of shape (row_count,)."""
    lower, upper = map_row_blocks(lambda x_block: compute_central_interval(compute_draws(x_block), alpha), x)
    return lower, upper


def compute_central_interval(draws: np.ndarray, alpha: float) -> np.ndarray:
    """Compute the equal-tailed interval of `draws`.

    Parameters
    ----------
    draws : ndarray of shape (draw_count,) or (draw_count, row_count)
        Posterior draws.
    alpha : float
        The interval has level ``1 - alpha``.

    Returns
    -------
    float64 ndarray of shape (2,) or (2, row_count)
        The lower and the upper bounds.
    """
    if not 0 < alpha < 1:
        raise CatebenchError(f"alpha={alpha} is not valid: expected a number between 0 and 1")
    # `quantile` is several times faster on sorted input, including the time to sort.
    return np.quantile(np.sort(draws.T, axis=-1), [alpha / 2, 1 - alpha / 2], axis=-1).astype(np.float64)
