"""The kernel of the two-arm Gaussian process, and the estimation of its hyperparameters.

The hyperparameter vector holds the log inverse length scales of the baseline and of the effect (one per column each);
the log variances of the two processes, of their two linear components and of the noise; and the treatment center.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from catebench.core.progress import report_progress
from catebench.estimators.bayesian.triangular import factorize_cholesky, invert_cholesky, solve_triangular

LOG_LENGTH_SCALE_PRIOR_STD = 1.25


class RowBlock(NamedTuple):
    """Rows whose marginal likelihood is computed jointly.

    Attributes
    ----------
    z : ndarray of shape (row_count, column_count)
        Standardized columns.
    w, y, relative_noise_variances : ndarray of shape (row_count,)
        The arms, the targets, and the multipliers of the noise variance.
    """

    z: np.ndarray
    w: np.ndarray
    y: np.ndarray
    relative_noise_variances: np.ndarray


def compute_rbf_kernel(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Compute the squared-exponential kernel between the rows of `left` and `right`, in units of the length scales."""
    augmented_left = np.column_stack([left, np.square(left).sum(axis=1) / -2, np.ones(len(left))])
    augmented_right = np.column_stack([right, np.ones(len(right)), np.square(right).sum(axis=1) / -2])
    exponents = augmented_left @ augmented_right.T
    np.clip(exponents, -60, 0, out=exponents)  # the lower bound avoids subnormal numbers, which are slow
    return np.exp(exponents, out=exponents)


def fit_kernel_hyperparameters(
    blocks: list[RowBlock], treated_fraction: float, max_steps: int
) -> tuple[np.ndarray, float]:
    """Maximize the hyperparameters' posterior, with the log marginal likelihood summed over `blocks`.

    Parameters
    ----------
    blocks : list of RowBlock
        Disjoint samples of rows.
    treated_fraction : float
        The prior mean of the treatment center.
    max_steps : int
        The limit on L-BFGS iterations and function evaluations.

    Returns
    -------
    inverse_length_scales : ndarray of shape (2, column_count)
        Those of the baseline, then those of the effect.
    treatment_center : float
    """
    column_count = blocks[0].z.shape[1]
    length_scale_count = 2 * column_count
    log_inverse_length_scale = -np.log(1.5 * np.sqrt(max(column_count, 1)))
    prior_mean = np.concatenate(
        [np.full(length_scale_count, log_inverse_length_scale), [-1, -2, -2, -3, -1, treated_fraction]]
    )
    prior_std = np.concatenate([np.full(length_scale_count, LOG_LENGTH_SCALE_PRIOR_STD), [2, 2, 2, 2, 3, 0.5]])
    evaluation_count = 0

    def compute_loss(standardized: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal evaluation_count
        evaluation_count += 1
        report_progress("length scales", min(evaluation_count, max_steps), max_steps)
        hyperparameters = prior_mean + prior_std * standardized
        results = [compute_log_marginal_likelihood(hyperparameters, block) for block in blocks]
        values, gradients = zip(*results, strict=True)
        return standardized @ standardized / 2 - sum(values), standardized - prior_std * sum(gradients)

    result = minimize(
        compute_loss,
        np.zeros(len(prior_mean)),
        jac=True,
        method="L-BFGS-B",
        bounds=[(-3.5, 3.5)] * len(prior_mean),
        options={"maxfun": max_steps, "maxiter": max_steps, "ftol": 1e-5},
    )
    mode = prior_mean + prior_std * result.x
    report_progress("length scales", max_steps, max_steps)
    return np.exp(mode[:length_scale_count]).reshape(2, column_count), float(mode[-1])


def compute_log_marginal_likelihood(hyperparameters: np.ndarray, block: RowBlock) -> tuple[float, np.ndarray]:
    """Compute the log marginal likelihood of `block` up to a constant, and its gradient in `hyperparameters`."""
    z, w, y, relative_noise_variances = block
    row_count, column_count = z.shape
    inverse_length_scales = np.exp(hyperparameters[: 2 * column_count]).reshape(2, column_count)
    *process_variances, baseline_linear_variance, effect_linear_variance, noise_variance = np.exp(
        hyperparameters[-6:-1]
    )
    centered_w = w - hyperparameters[-1]

    scaled_points = [z * scales for scales in inverse_length_scales]
    process_covariances = [
        variance * compute_rbf_kernel(points, points)
        for variance, points in zip(process_variances, scaled_points, strict=True)
    ]
    linear_basis = np.column_stack([z / np.sqrt(max(column_count, 1)), np.ones(row_count)])
    linear_features = np.hstack(
        [
            linear_basis * np.sqrt(baseline_linear_variance),
            linear_basis * centered_w[:, None] * np.sqrt(effect_linear_variance),
        ]
    )
    covariance = process_covariances[1] * centered_w
    covariance *= centered_w[:, None]
    covariance += process_covariances[0]
    covariance += linear_features @ linear_features.T.copy()  # the copy avoids NumPy's slower symmetric product
    covariance[np.diag_indices(row_count)] += noise_variance * relative_noise_variances + 1e-6
    factor = factorize_cholesky(covariance)
    dual_coefficients = solve_triangular(factor, solve_triangular(factor, y), transposed=True)
    log_likelihood = -y @ dual_coefficients / 2 - np.log(np.diagonal(factor)).sum()

    inverse = invert_cholesky(factor)
    adjoint = np.outer(dual_coefficients, dual_coefficients)  # twice the gradient with respect to the covariance
    adjoint -= np.where(np.tri(row_count, dtype=bool), inverse, inverse.T)
    length_scale_gradients = []
    variance_gradients = []
    loading_gradients = []
    loadings = (np.ones(row_count), centered_w)
    for points, weighted_covariance, loading in zip(scaled_points, process_covariances, loadings, strict=True):
        weighted_covariance *= adjoint
        loaded_points = points * loading[:, None]
        loading_gradient = weighted_covariance @ loading
        cross_term = (loaded_points * (weighted_covariance @ loaded_points)).sum(axis=0)
        length_scale_gradients.append(cross_term - (loading_gradient * loading) @ np.square(points))
        variance_gradients.append(loading_gradient @ loading / 2)
        loading_gradients.append(loading_gradient)
    feature_gradients = adjoint @ linear_features
    variance_gradients += [component.sum() / 2 for component in np.hsplit(feature_gradients * linear_features, 2)]
    variance_gradients.append(noise_variance * np.diagonal(adjoint) @ relative_noise_variances / 2)
    effect_linear_gradient = (feature_gradients[:, column_count + 1 :] * linear_basis).sum()
    center_gradient = -loading_gradients[1].sum() - np.sqrt(effect_linear_variance) * effect_linear_gradient
    return log_likelihood, np.concatenate([*length_scale_gradients, variance_gradients, [center_gradient]])
