"""Stagewise refinement of out-of-fold predictions by a more flexible model."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import minimize_scalar

from catebench.core.parallel import MIN_ROWS_FOR_THREADS
from catebench.inference.crossfit import FitPredict, cross_fit
from catebench.inference.splitting import Split

_TRIAL_ROW_COUNT = 1000  # a model is abandoned once this many out-of-fold rows show no gain


def refine_predictions(
    predictions: np.ndarray,
    model: FitPredict,
    compute_loss: Callable[[np.ndarray, np.ndarray], float],
    splits: Sequence[Split],
    min_relative_gain: float,
    min_absolute_gain: float = 0.0,
) -> np.ndarray:
    """Move `predictions` toward those of `model` by a line search, if that lowers the out-of-fold loss.

    Parameters
    ----------
    predictions : ndarray of shape (row_count, ...)
        The current out-of-fold predictions.
    model : callable
        The more flexible model.
    compute_loss : callable
        Takes predictions and their row indices.
    splits : sequence of Split
        The folds.
    min_relative_gain : float
        The fraction by which the loss must fall. Zero means that the aim is to remove confounding. The step that
        minimizes the loss leaves some of it, since it trades bias for variance that an average would cancel. The step
        is then doubled, which is the longest that does not raise the loss.
    min_absolute_gain : float, default=0
        The amount by which the loss of all rows must fall.

    Returns
    -------
    ndarray of the shape of `predictions`
        `predictions` itself if the gain is too small.
    """
    step = np.zeros_like(predictions)
    evaluated_rows = np.empty(0, int)

    def compute_step_loss(step_size: float, start: np.ndarray, direction: np.ndarray, rows: np.ndarray) -> float:
        return compute_loss(start + step_size * direction, rows)

    trial_count = 1 + int(np.searchsorted(np.cumsum([len(split.test) for split in splits]), _TRIAL_ROW_COUNT))
    for batch in filter(None, (splits[:trial_count], splits[trial_count:])):
        (candidates,) = cross_fit([model], batch, parallel=len(predictions) > MIN_ROWS_FOR_THREADS)
        batch_rows = np.concatenate([split.test for split in batch])
        step[batch_rows] = candidates[batch_rows] - predictions[batch_rows]
        evaluated_rows = np.concatenate([evaluated_rows, batch_rows])
        start = predictions[evaluated_rows]
        optimum = minimize_scalar(
            compute_step_loss,
            args=(start, step[evaluated_rows], evaluated_rows),
            bounds=(0, 1),
            options={"xatol": 0.02},
        )
        start_loss = compute_loss(start, evaluated_rows)
        if optimum.fun >= (1 - min_relative_gain - 1 / len(evaluated_rows)) * start_loss:
            return predictions
    if start_loss - optimum.fun < min_absolute_gain:
        return predictions
    return predictions + (optimum.x if min_relative_gain else min(1, 2 * optimum.x)) * step
