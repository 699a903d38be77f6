"""Cross-fitted ridge regressions of the outcome, with slopes that the arms share and slopes of their own."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from catebench.inference.regressions import solve_ridge
from catebench.inference.splitting import Split

_MAX_BATCHED_FEATURES = 200  # with more, the folds are solved one at a time, which bounds the memory
_MIN_ARM_ROWS_PER_FEATURE = 2  # a smaller arm keeps the shared slopes


class LinearPredictions(NamedTuple):
    """Out-of-fold predictions without intercepts, of shape (row_count, 2), control first."""

    shared: np.ndarray  # from the slopes of both arms together
    per_arm: np.ndarray  # from each arm's slopes, which are shrunk toward the shared ones


def cross_fit_ridge(
    x: np.ndarray,
    y: np.ndarray,
    w: np.ndarray,
    splits: Sequence[Split],
    x_new: np.ndarray | None = None,
    row_information: float = 1.0,
) -> LinearPredictions:
    """Fit the slopes of `y` on `x` outside each fold, and apply them inside it.

    Parameters
    ----------
    x : ndarray of shape (row_count, feature_count)
        Covariates on a common scale.
    y, w : ndarray of shape (row_count,)
        The outcome and the treatment.
    splits : sequence of Split
        The folds.
    x_new : ndarray of shape (row_count, feature_count), default=x
        The covariates to predict for.
    row_information : float, default=1
        The degrees of freedom per row, which are fewer than 1 if the rows were centered within clusters.
    """
    x_new = x if x_new is None else x_new
    if x.shape[1] > len(x):  # the slopes lie in the span of the rows
        basis = np.linalg.qr(x.T)[0]
        x = x @ basis
        x_new = x_new @ basis

    def compute_moments(rows: np.ndarray) -> np.ndarray:
        """Return each arm's cross products of the columns ``[1, x, y]``."""
        is_treated = w[rows] == 1
        designs = [
            np.column_stack([np.ones(len(part)), x[part], y[part]]) for part in (rows[~is_treated], rows[is_treated])
        ]
        return np.array([design.T @ design for design in designs])

    test_rows = [split.test for split in splits]
    if x.shape[1] <= _MAX_BATCHED_FEATURES:
        test_moments = np.array([compute_moments(rows) for rows in test_rows])
        slopes = _fit_slopes(test_moments.sum(axis=0) - test_moments, row_information)
    else:
        total_moments = sum(compute_moments(rows) for rows in test_rows)
        slopes = np.concatenate(
            [_fit_slopes(total_moments - compute_moments(rows)[None], row_information) for rows in test_rows]
        )
    predictions = np.empty((len(x), 3))
    for rows, fold_slopes in zip(test_rows, slopes, strict=True):
        predictions[rows] = x_new[rows] @ fold_slopes.T
    return LinearPredictions(predictions[:, [0, 0]], predictions[:, 1:])


def _fit_slopes(moments: np.ndarray, row_information: float) -> np.ndarray:
    """Map `moments` of shape (fold_count, 2, ...) to the shared, control and treated slopes of each fold."""
    row_counts = moments[..., 0, 0]
    sums = moments[..., 0, 1:]
    means = sums / np.maximum(row_counts, 1)[..., None]
    centered = moments[..., 1:, 1:] - sums[..., None] * means[..., None, :]
    degrees_of_freedom = row_information * row_counts - 1
    pooled = centered.sum(axis=1)
    shared_slopes = solve_ridge(
        pooled[:, :-1, :-1], pooled[:, -1, :-1], pooled[:, -1, -1], degrees_of_freedom.sum(axis=1)
    )
    slopes = np.repeat(shared_slopes[:, None], 3, axis=1)

    fold, arm = np.nonzero(degrees_of_freedom > _MIN_ARM_ROWS_PER_FEATURE * shared_slopes.shape[1])
    if len(fold):
        arm_moments = centered[fold, arm]
        to_residuals = np.column_stack([-shared_slopes[fold], np.ones(len(fold))])
        products = (arm_moments @ to_residuals[:, :, None])[:, :, 0]
        total_squares = (products * to_residuals).sum(axis=1)
        slopes[fold, 1 + arm] += solve_ridge(
            arm_moments[:, :-1, :-1], products[:, :-1], total_squares, degrees_of_freedom[fold, arm]
        )
    return slopes
