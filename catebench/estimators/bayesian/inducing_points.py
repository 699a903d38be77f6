"""A finite basis for a Gaussian process, from inducing points that pivoted Cholesky selects."""

from typing import TypedDict

import numpy as np

from catebench.estimators.bayesian.kernels import compute_rbf_kernel
from catebench.estimators.bayesian.triangular import solve_triangular

CANDIDATE_COUNT = 1000
RESIDUAL_VARIANCE_TOLERANCE = 1e-4  # the fraction of the prior variance that inducing points may leave unexplained


class InducingBasis(TypedDict):
    """The approximate eigenfunctions of one process. The keys are stored.

    Attributes
    ----------
    inverse_length_scales : ndarray of shape (column_count,)
    inducing_points : ndarray of shape (point_count, column_count)
        In units of the length scales.
    projection : ndarray of shape (point_count, point_count)
        Maps the kernel at the inducing points to features, by decreasing variance.
    """

    inverse_length_scales: np.ndarray
    inducing_points: np.ndarray
    projection: np.ndarray


def sample_inducing_candidates(z: np.ndarray, seed: int) -> np.ndarray:
    """Draw synthetic points from a normal distribution with the moments of `z`, clipped to its rounded range."""
    mean = z.mean(axis=0, dtype=np.float64)
    centered = z - mean
    covariance_factor = np.linalg.cholesky(centered.T @ centered / len(z) + 1e-3 * np.eye(z.shape[1]))
    draws = mean + np.random.default_rng(seed).normal(size=(CANDIDATE_COUNT, z.shape[1])) @ covariance_factor.T
    return np.clip(draws, np.floor(2 * z.min(axis=0)) / 2, np.ceil(2 * z.max(axis=0)) / 2)


def fit_inducing_basis(
    z: np.ndarray, candidates: np.ndarray, inverse_length_scales: np.ndarray, max_point_count: int
) -> InducingBasis:
    """Select inducing points among `candidates`, and order the resulting features by their variance over `z`.

    Parameters
    ----------
    z : ndarray of shape (row_count, column_count)
        Standardized columns.
    candidates : ndarray of shape (candidate_count, column_count)
        Points in the same units.
    inverse_length_scales : ndarray of shape (column_count,)
        The kernel's hyperparameters.
    max_point_count : int
        The limit on inducing points.
    """
    points = candidates * inverse_length_scales
    factor = np.zeros((min(max_point_count, len(points)), len(points)))
    residual_variances = np.ones(len(points))
    pivots: list[int] = []
    while len(pivots) < len(factor) and residual_variances.max() > RESIDUAL_VARIANCE_TOLERANCE:
        pivot = int(residual_variances.round(9).argmax())
        rank = len(pivots)
        residual_covariances = compute_rbf_kernel(points[pivot, None], points)[0] - factor[:rank, pivot] @ factor[:rank]
        factor[rank] = residual_covariances / np.sqrt(residual_variances[pivot])
        residual_variances -= factor[rank] ** 2
        pivots.append(pivot)
    whitening = solve_triangular(factor[: len(pivots), pivots].T, np.eye(len(pivots)), transposed=True)
    features = compute_rbf_kernel(z * inverse_length_scales, points[pivots]) @ whitening
    eigenvectors = np.linalg.eigh(features.T @ features)[1][:, ::-1]
    return InducingBasis(
        inverse_length_scales=inverse_length_scales, inducing_points=points[pivots], projection=whitening @ eigenvectors
    )


def evaluate_eigenfunctions(basis: InducingBasis, z: np.ndarray) -> np.ndarray:
    """Compute the features of standardized columns `z`, of shape (row_count, point_count)."""
    return compute_rbf_kernel(z * basis["inverse_length_scales"], basis["inducing_points"]) @ basis["projection"]
