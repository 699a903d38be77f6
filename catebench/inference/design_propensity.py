"""Estimated propensities for data whose design does not supply them."""

from dataclasses import replace

import numpy as np

from catebench.core.data import ExperimentData, sample_indices
from catebench.core.parallel import iter_in_threads
from catebench.core.progress import report_progress

MIN_MODEL_ROWS = 100  # a smaller experiment gets its treated fraction
MAX_TRAINING_ROWS = 3000
MIN_PROPENSITY_STD = 0.03  # an estimate that varies less is treated as the sampling noise of a randomized experiment


def fill_missing_propensities(data: ExperimentData, seed: int) -> ExperimentData:
    """Return `data` with its known propensities, or else with estimates that do not depend on the outcomes.

    Each experiment gets an in-sample BART estimate. It gets its treated fraction instead if it is small, consists of
    images, or appears to be randomized.

    Parameters
    ----------
    data : ExperimentData
        Any number of experiments.
    seed : int
        Seeds the row samples and the Markov chains.
    """
    if data.propensity is not None:
        return data
    estimates = iter_in_threads(
        lambda experiment_index: _estimate_propensities(data.select_experiment(experiment_index), seed),
        range(data.experiment_count),
    )
    propensity = np.empty(len(data))
    for experiment_index, values in enumerate(estimates):
        propensity[data.experiment_rows[experiment_index]] = values
        report_progress("propensities", experiment_index + 1, data.experiment_count)
    return replace(data, propensity=propensity)


def _estimate_propensities(data: ExperimentData, seed: int) -> np.ndarray:
    """Estimate the propensities of a single experiment."""
    if data.input_type == "table" and len(data) >= MIN_MODEL_ROWS:
        from catebench.trees.bart.propensity import BARTPropensity  # imports Numba, which is slow

        training_data = data[sample_indices(len(data), MAX_TRAINING_ROWS, seed)]
        has_both_arms = training_data.w.min() < training_data.w.max()
        if has_both_arms:
            model = BARTPropensity.fit(training_data, seed)
            if model(training_data.x).std() > MIN_PROPENSITY_STD:
                return model(data.x)
    return np.full(len(data), data.w.mean())
