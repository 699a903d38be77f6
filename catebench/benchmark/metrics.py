"""Scores against true effects. No other module computes anything from them."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from catebench.benchmark.observed_loss import compute_observed_loss
from catebench.benchmark.protocols import ProtocolFit
from catebench.core.data import ExperimentData, get_group_indices
from catebench.core.errors import DivergedError
from catebench.datasets.base import BenchmarkDataset
from catebench.estimators.baselines import ConstantEffect

ALPHA = 0.05


class _Prediction(NamedTuple):
    effect: np.ndarray
    lower: np.ndarray  # NaN, like `upper`, for an estimator without intervals
    upper: np.ndarray


def score_fits(
    dataset: BenchmarkDataset, fits: Iterable[ProtocolFit], holdout_data: ExperimentData | None = None
) -> pd.DataFrame:
    """Score each fit on the test rows of its experiment.

    Parameters
    ----------
    dataset : BenchmarkDataset
        The training rows, the test rows and their true effects.
    fits : iterable of ProtocolFit
        The output of a protocol on the training rows.
    holdout_data : ExperimentData, optional
        Observed rows that no fit used. They add the column ``observed_loss``.

    Returns
    -------
    DataFrame
        One row per fit. ``ate_error`` is the absolute error of the test rows' mean effect.
    """
    test_rows_by_experiment = get_group_indices(dataset.test.experiment, len(dataset.labels))
    records = []
    for _, group in groupby(fits, lambda fit: fit.estimator):
        batch = list(group)
        test_rows = [test_rows_by_experiment[fit.experiment_index] for fit in batch]
        predictions = _predict_batch(batch, dataset.test.x, test_rows)
        for fit, row_indices, prediction in zip(batch, test_rows, predictions, strict=True):
            record = _score_test_rows(dataset, fit, dataset.test.effect[row_indices], prediction)
            record |= _score_train_rows(dataset, fit)
            if holdout_data is not None:
                record["observed_loss"] = compute_observed_loss(fit, dataset.train, holdout_data)
            records.append(record)
    return pd.DataFrame(records)


def _predict_batch(batch: list[ProtocolFit], test_x: np.ndarray, test_rows: list[np.ndarray]) -> list[_Prediction]:
    """Predict, in one call, for fits that share an estimator."""
    estimator = batch[0].estimator
    row_counts = [len(row_indices) for row_indices in test_rows]
    x = test_x[np.concatenate(test_rows)]
    experiment = np.repeat([fit.estimator_experiment_index for fit in batch], row_counts)
    effect = estimator.effect(x, experiment)
    if not np.isfinite(effect).all():
        raise DivergedError("the fit diverged: it predicts effects that are not finite")
    lower = upper = np.full(len(x), np.nan)
    if estimator.get_tags().interval_method:
        lower, upper = estimator.effect_interval(x, experiment, ALPHA)
    blocks = np.split(np.vstack([effect, lower, upper]), np.cumsum(row_counts)[:-1], axis=1)
    return [_Prediction(*block) for block in blocks]


def _score_test_rows(
    dataset: BenchmarkDataset, fit: ProtocolFit, true_effect: np.ndarray, prediction: _Prediction
) -> dict[str, Any]:
    constant_effect = ConstantEffect().fit(dataset.train[fit.train_rows]).effect_
    coverage = np.nan
    if fit.estimator.get_tags().interval_method:
        coverage = float(np.mean((prediction.lower <= true_effect) & (true_effect <= prediction.upper)))
    return {
        "experiment": dataset.labels[fit.experiment_index],
        "n_train": len(fit.train_rows),
        "mse": np.mean((prediction.effect - true_effect) ** 2),
        "mse_zero": np.mean(true_effect**2),
        "mse_constant": np.mean((constant_effect - true_effect) ** 2),
        "ate_error": abs(np.mean(prediction.effect - true_effect)),
        "coverage": coverage,
        "width": np.mean(prediction.upper - prediction.lower),
        "fit_seconds": fit.fit_seconds,
    }


def _score_train_rows(dataset: BenchmarkDataset, fit: ProtocolFit) -> dict[str, Any]:
    if dataset.train_effect is None:
        return {}
    data = dataset.train[fit.train_rows]
    error = (
        fit.estimator.effect(data.x, np.full(len(data), fit.estimator_experiment_index))
        - dataset.train_effect[fit.train_rows]
    )
    return {
        "mse_train": np.mean(error**2),
        "ate_error_train": abs(error.mean()),
        "att_error_train": abs(error[data.w == 1].mean()),
    }
