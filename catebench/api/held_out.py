"""Refits of a model on folds of its table. `CATE.analyze` and `CATE.fit_policy` share them."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from catebench.api.contrast import Contrast
from catebench.api.scores import get_table, get_table_rows
from catebench.core import streams
from catebench.core.data import ExperimentData, get_content_order
from catebench.core.errors import DivergedError
from catebench.core.params import clone
from catebench.estimators.base import Estimator
from catebench.inference.overlap import count_smaller_arm_units
from catebench.inference.splitting import assign_folds
from catebench.tabular.values import Labels

MIN_ARM_UNITS = 3  # rows, or clusters, in each arm of an evaluated experiment


def get_row_order(contrast: Contrast) -> np.ndarray:
    """Return a permutation of the rows of `contrast` whose result does not depend on the user's order."""
    return get_content_order(*contrast.get_data().to_arrays())


def get_sorted_rows(contrast: Contrast) -> tuple[ExperimentData, np.ndarray]:
    """Return the rows of `contrast` in the order of `get_row_order`, and their indices in its table."""
    order = get_row_order(contrast)
    return contrast.get_data()[order], get_table_rows(contrast)[order]


def assign_table_folds(contrasts: Sequence[Contrast], fold_count: int) -> np.ndarray:
    """Assign one fold to each row, or cluster, of the table of `contrasts`. Rows of no contrast get -1."""
    table = get_table(contrasts[0])
    unit = np.arange(len(table))
    if table.cluster is not None:
        unit = np.unique(
            table.cluster.astype(np.int64) * len(table.experiments) + table.experiment, return_inverse=True
        )[1]
    unit_fold = np.full(unit.max() + 1, -1)
    for contrast in reversed(contrasts):  # the first contrast decides for the controls
        data, table_rows = get_sorted_rows(contrast)
        unit_fold[unit[table_rows]] = assign_folds(data, fold_count, contrast.seed, streams.EVALUATION_FOLDS)
    return unit_fold[unit]


def select_evaluated_folds(contrast: Contrast, fold: np.ndarray, experiment_indices: Sequence[int]) -> np.ndarray:
    """Copy the table's `fold`, with -1 outside the `experiment_indices` of `contrast` that are large enough."""
    table = get_table(contrast)
    data = contrast.get_data()
    table_rows = get_table_rows(contrast)
    is_evaluated = np.zeros(len(table.experiments), bool)
    for experiment_index in experiment_indices:
        rows = data.experiment_rows[experiment_index]
        arms_span_folds = all(np.ptp(fold[table_rows[rows[data.w[rows] == arm]]]) > 0 for arm in (0, 1))
        if arms_span_folds and count_smaller_arm_units(data[rows]) >= MIN_ARM_UNITS:
            is_evaluated[table.experiment[table_rows[rows[0]]]] = True
    return np.where(is_evaluated[table.experiment], fold, -1)


def refit_estimator(
    estimator: Estimator, data: ExperimentData, is_evaluated: np.ndarray, train: np.ndarray, adapt: bool = False
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Fit a copy of `estimator` to some rows, and return its `effect` method for the evaluated experiments.

    Parameters
    ----------
    estimator : Estimator
        It is not modified.
    data : ExperimentData
        All rows.
    is_evaluated : bool ndarray of shape (row_count,)
        Marks whole experiments. An estimator that fits experiments independently skips the others.
    train : int ndarray
        The training rows.
    adapt : bool
        Whether `estimator` is fitted, and adapts to the rows.
    """
    is_used = is_evaluated if estimator.get_tags().independent else np.ones(len(data), bool)
    new_indices = np.cumsum(np.bincount(data.experiment, is_used) > 0, dtype=np.int32) - 1
    training_data = data.select_training_rows(train[is_used[train]])
    training_data = replace(training_data, experiment=new_indices[training_data.experiment])
    fitted = estimator.adapt(training_data) if adapt else clone(estimator).fit(training_data)
    return partial(_predict_finite_effects, fitted, new_indices)


def predict_without_fold(contrast: Contrast, source: Contrast, fold: np.ndarray, fold_index: int) -> np.ndarray:
    """Refit a contrast without one fold, and predict the rows of all folds. The result is cached.

    Parameters
    ----------
    contrast : Contrast
        The contrast, which has its rows.
    source : Contrast
        The contrast that `contrast` was adapted from, or itself.
    fold : int ndarray of shape (table_row_count,)
        From `select_evaluated_folds`.
    fold_index : int
        The held-out fold.

    Returns
    -------
    ndarray of shape (table_row_count,)
        Encoded effects, also of the other treatments' rows. NaN where `fold` is -1.
    """
    key = hashlib.sha256(fold.tobytes()).digest(), fold_index
    if key not in contrast.fold_effects:
        table = get_table(contrast)
        data, table_rows = get_sorted_rows(contrast)
        train = np.flatnonzero(fold[table_rows] != fold_index)
        predict = refit_estimator(source.base_estimator, data, fold[table_rows] >= 0, train, contrast.is_adapted)
        rows = np.flatnonzero(fold >= 0)
        experiment = Labels(table.experiment[rows], table.experiments).get_indices_in(contrast.experiments, -1)
        effects = np.full(len(table), np.nan)
        effects[rows] = predict(table.x[rows], experiment)
        contrast.fold_effects[key] = effects
    return contrast.fold_effects[key]


def _predict_finite_effects(
    estimator: Estimator, new_indices: np.ndarray, x: np.ndarray, experiment: np.ndarray
) -> np.ndarray:
    effect = estimator.effect(x, new_indices[experiment])
    if not np.isfinite(effect).all():
        raise DivergedError("a fit diverged: some of its held-out effects are not finite")
    return effect
