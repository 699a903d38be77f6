"""The priors that a model specifies, independent of the data."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

# Limits on the linear regression, which only needs to estimate the noise variance roughly.
_MAX_REGRESSION_ROWS = 20_000
_MAX_REGRESSION_COLUMNS = 500


@dataclass(frozen=True)
class ForestPrior:
    """The prior on one term: a sum of trees in the mean of the standardized or latent outcome.

    Parameters
    ----------
    tree_count : int
        The number of trees.
    scale : float
        The prior standard deviation of the sum or, with `learn_scale`, the median of its half-Cauchy prior.
    alpha, beta : float
        A node splits with probability ``alpha * (1 + depth) ** -beta``. By default no node splits.
    column_count : int, optional
        Split only on this many leading columns.
    sparsity : float, optional
        The total concentration of a Dirichlet prior on the column weights. None keeps them equal.
    learn_scale : bool
        Whether to sample the scale.
    uses_multiplier : bool
        Whether the sum is multiplied by each row's `multiplier`.
    per_experiment : bool
        Whether each experiment has a separate forest, with a half-Cauchy factor on its scale.
    stored : bool
        Whether the draws include this term's trees.
    """

    tree_count: int
    scale: float
    alpha: float = 0.0
    beta: float = 0.0
    column_count: int | None = None
    sparsity: float | None = None
    learn_scale: bool = False
    uses_multiplier: bool = False
    per_experiment: bool = False
    stored: bool = True


@dataclass(frozen=True)
class NoisePrior:
    """An inverse-gamma prior on the noise variance.

    Parameters
    ----------
    df : float
        The degrees of freedom, nu.
    quantile : float
        The prior probability that the noise variance is below the residual variance of a linear regression.
    """

    df: float
    quantile: float

    def estimate_scale(self, x: np.ndarray, y: np.ndarray, row_indices: np.ndarray) -> float:
        """Calibrate the prior's scale, lambda, which is a variance.

        Parameters
        ----------
        x : ndarray of shape (row_count, column_count)
            Covariates.
        y : ndarray of shape (row_count,)
            Standardized outcomes.
        row_indices : int ndarray
            The rows to regress.
        """
        row_indices = row_indices[:: len(row_indices) // _MAX_REGRESSION_ROWS + 1]
        residual = y[row_indices] - y[row_indices].mean()
        residual_df = len(row_indices) - 1
        if x.shape[1] < min(len(row_indices) / 2, _MAX_REGRESSION_COLUMNS):
            design = x[row_indices].astype(np.float64)
            design /= np.abs(design).max(axis=0).clip(1e-300)
            design -= design.mean(axis=0)
            design /= np.abs(design).max(axis=0).clip(1e-9)
            slopes, _, rank, _ = np.linalg.lstsq(design.T @ design, design.T @ residual, rcond=1e-10)
            residual = residual - design @ slopes
            residual_df -= int(rank)
        residual_variance = residual @ residual / residual_df if residual_df else 1
        # Round to float32, because the last bits of a matrix product depend on the number of threads.
        rounded_variance = float(np.float32(max(residual_variance, 1e-6)))
        return rounded_variance * chdtri(self.df, self.quantile) / self.df
