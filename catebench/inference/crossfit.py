"""The cross-fitting loop."""

from collections.abc import Callable, Sequence

import numpy as np

from catebench.core.parallel import iter_in_threads
from catebench.core.progress import report_progress
from catebench.inference.splitting import Split

# Fits the first row indices, and returns predictions of shape (len(test), ...) for the second.
FitPredict = Callable[[np.ndarray, np.ndarray], np.ndarray]


def cross_fit(
    models: Sequence[FitPredict], splits: Sequence[Split], *, parallel: bool = False, phase: str | None = None
) -> list[np.ndarray]:
    """Predict each row with fits that did not train on its fold.

    Parameters
    ----------
    models : sequence of callable
        Each is called as ``model(train, test)`` once per split, in the order of the splits.
    splits : sequence of Split
        At least one split. Each partitions the same rows.
    parallel : bool
        Whether the fits run in threads.
    phase : str, optional
        The name under which progress is reported.

    Returns
    -------
    list of float64 ndarray of shape (row_count, ...)
        The predictions of each model. NaN for rows in no test set.
    """
    row_count = len(splits[0].train) + len(splits[0].test)
    jobs = [(model_index, split) for model_index in range(len(models)) for split in splits]
    results = iter_in_threads(lambda job: models[job[0]](*job[1]), jobs, parallel)
    predictions: dict[int, np.ndarray] = {}
    for completed_count, ((model_index, split), values) in enumerate(zip(jobs, results, strict=True), 1):
        if model_index not in predictions:
            predictions[model_index] = np.full((row_count, *values.shape[1:]), np.nan)
        predictions[model_index][split.test] = values
        if phase:
            report_progress(phase, completed_count, len(jobs))
    return list(predictions.values())
