"""The regressions from which nuisance models are built."""

from collections.abc import Callable

import numpy as np

_MAX_SPLINE_COLUMNS = 14
_KNOT_QUANTILES = (0.2, 0.5, 0.8)
_RELATIVE_PENALTIES = np.logspace(-6, 4, 21)
_LOGISTIC_GRADIENT_TOLERANCE = 1e-4
_GCV_INFLATION = 1.4  # counting each parameter this often keeps a small arm from being interpolated


def fit_spline_basis(x: np.ndarray, target: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Choose the columns that are most correlated with `target`, and knots for them.

    Parameters
    ----------
    x : ndarray of shape (row_count, feature_count)
        Standardized covariates.
    target : ndarray of shape (row_count,)
        The variable to predict.

    Returns
    -------
    callable
        Maps covariates to the chosen columns, their linear splines and their pairwise products.
    """
    target = target - target.mean()
    relevance = np.maximum(np.abs(target @ x), np.abs(target @ np.abs(x)))
    column_indices = np.sort(np.argsort(-relevance, kind="stable")[:_MAX_SPLINE_COLUMNS])
    sorted_columns = np.sort(x.T[column_indices])
    knots = np.quantile(sorted_columns, _KNOT_QUANTILES, axis=1).astype(np.float32)
    interior_masks = (knots > sorted_columns[:, 0]) & (knots < sorted_columns[:, -1])

    def expand_basis(x: np.ndarray) -> np.ndarray:
        columns = np.ascontiguousarray(x.T[column_indices]).clip(-5, 5)
        hinges = [np.abs(columns[mask] - knot[mask, None]) for knot, mask in zip(knots, interior_masks, strict=True)]
        products = [column / 2 * columns[index + 1 :] for index, column in enumerate(columns)]
        return np.vstack([columns, *hinges, *products]).T

    return expand_basis


def fit_predict_ridge(x: np.ndarray, y: np.ndarray, x_new: np.ndarray) -> np.ndarray:
    """Fit a ridge regression whose penalty minimizes generalized cross-validation, and predict.

    Parameters
    ----------
    x : ndarray of shape (row_count, feature_count)
        Standardized covariates.
    y : ndarray of shape (row_count,)
        The response.
    x_new : ndarray of shape (new_row_count, feature_count)
        The covariates to predict for.

    Returns
    -------
    ndarray of shape (new_row_count,)
    """
    x_mean = x.mean(axis=0, dtype=np.float64)
    y_mean = y.mean()
    x = x - x_mean
    y = y - y_mean
    (slopes,) = solve_ridge(*(np.asarray(term)[None] for term in (x.T @ x, x.T @ y, y @ y, len(y) - 1)))
    return x_new @ slopes + y_mean - x_mean @ slopes


def solve_ridge(
    gram: np.ndarray, products: np.ndarray, total_squares: np.ndarray, degrees_of_freedom: np.ndarray
) -> np.ndarray:
    """Solve a batch of ridge regressions, each with the penalty that minimizes generalized cross-validation.

    Parameters
    ----------
    gram : ndarray of shape (batch_size, feature_count, feature_count)
        ``x.T @ x`` of the centered covariates.
    products : ndarray of shape (batch_size, feature_count)
        ``x.T @ y``.
    total_squares : ndarray of shape (batch_size,)
        ``y @ y`` of the centered response.
    degrees_of_freedom : ndarray of shape (batch_size,)
        The number of rows, less the number of means that were subtracted.

    Returns
    -------
    ndarray of shape (batch_size, feature_count)
        The slopes, which are zero where no penalty leaves residual degrees of freedom.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    eigenvalues = np.maximum(eigenvalues, 0)[:, None]
    projections = products[:, None] @ eigenvectors
    penalties = (np.maximum(degrees_of_freedom, 0) + 1)[:, None, None] * _RELATIVE_PENALTIES[:, None]
    inverses = 1 / (eigenvalues + penalties)  # (batch_size, penalty_count, feature_count)
    leverages = eigenvalues * inverses
    residual_squares = total_squares[:, None] - (projections**2 * inverses * (2 - leverages)).sum(axis=2)
    residual_df = degrees_of_freedom[:, None] - _GCV_INFLATION * leverages.sum(axis=2)
    is_feasible = residual_df > 0
    criterion = np.divide(residual_squares, residual_df**2, out=np.full(is_feasible.shape, np.inf), where=is_feasible)
    coordinates = projections[:, 0] * inverses[np.arange(len(gram)), criterion.argmin(axis=1)]
    return np.where(is_feasible[:, -1:], (eigenvectors @ coordinates[:, :, None])[:, :, 0], 0)


def fit_predict_logistic(x: np.ndarray, w: np.ndarray, x_new: np.ndarray) -> np.ndarray:
    """Fit a logistic regression whose slopes have standard normal priors, and predict log odds.

    Parameters
    ----------
    x : float32 ndarray of shape (row_count, feature_count)
        Standardized covariates.
    w : ndarray of shape (row_count,)
        The response, which contains both 0 and 1.
    x_new : ndarray of shape (new_row_count, feature_count)
        The covariates to predict for.

    Returns
    -------
    ndarray of shape (new_row_count,)
    """
    from scipy.optimize import fmin_l_bfgs_b
    from scipy.special import expit, logit

    def compute_loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        slopes = coefficients[:-1]
        log_odds = x @ slopes.astype(x.dtype) + coefficients[-1]
        errors = expit(log_odds) - w
        loss = np.log1p(np.exp(-np.abs(log_odds))).sum() + log_odds @ ((log_odds > 0) - w) + slopes @ slopes / 2
        return loss / len(w), np.append(errors.astype(x.dtype) @ x + slopes, errors.sum()) / len(w)

    start = np.append(np.zeros(x.shape[1]), logit(w.mean()))
    coefficients = fmin_l_bfgs_b(compute_loss_and_gradient, start, pgtol=_LOGISTIC_GRADIENT_TOLERANCE)[0]
    return x_new @ coefficients[:-1] + coefficients[-1]


def fit_least_squares(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the slopes, then the intercept. Underdetermined slopes get the minimum norm in standardized units."""
    center = x.mean(axis=0, dtype=np.float64)
    scale = x.std(axis=0, dtype=np.float64)
    scale[scale == 0] = 1
    standardized = (x - center) / scale
    slopes = np.linalg.lstsq(standardized.T @ standardized, standardized.T @ (y - y.mean()), rcond=1e-10)[0] / scale
    return np.append(slopes, y.mean() - center @ slopes)
