"""Out-of-fold predictions of a method and of its baselines, on the same folds."""

from dataclasses import dataclass
from enum import StrEnum
from functools import partial

import numpy as np

from catebench.analysis.scored_data import ScoredData
from catebench.api.contrast import Contrast
from catebench.api.held_out import get_row_order, predict_without_fold, refit_estimator
from catebench.api.scores import get_table_rows
from catebench.core.data import ExperimentData
from catebench.estimators.base import Estimator
from catebench.estimators.meta.pooled import PooledEstimator
from catebench.estimators.method import Method
from catebench.inference.crossfit import FitPredict, cross_fit
from catebench.inference.splitting import make_splits
from catebench.inference.uplift import OutOfFoldEvaluation


class Baseline(StrEnum):
    """A simpler estimate of the effects, with which the model is compared."""

    ZERO = "zero"
    CONSTANT = "constant"  # each experiment's average effect
    TARGET_ONLY = "target-only"  # the same learner on each experiment alone
    POOLED = "pooled"  # the same learner on all experiments as one


@dataclass(frozen=True, eq=False)
class EvaluationSample:
    """The held-out rows of one experiment, or of several together, in the outcome's units.

    Attributes
    ----------
    evaluation : OutOfFoldEvaluation
        The model's predictions and the doubly robust scores.
    baseline_effects : dict of Baseline to ndarray of shape (row_count,)
        The baselines' predictions.
    comparison_count : int
        The Bonferroni factor of every test on these rows.
    """

    evaluation: OutOfFoldEvaluation
    baseline_effects: dict[Baseline, np.ndarray]
    comparison_count: int


@dataclass(frozen=True, eq=False)
class OutOfFoldPredictions:
    """The held-out results of one contrast, in encoded units. Arrays have shape (row_count,).

    Attributes
    ----------
    data : ExperimentData
        The contrast's rows.
    fold : int ndarray
        Each row's fold, or -1 if it is not evaluated. The other arrays are undefined for such rows.
    effect : ndarray
        The model's predictions.
    baseline_effects : dict of Baseline to ndarray
        The baselines' predictions.
    score : ndarray
        Doubly robust scores.
    """

    data: ExperimentData
    fold: np.ndarray
    effect: np.ndarray
    baseline_effects: dict[Baseline, np.ndarray]
    score: np.ndarray

    def select_sample(self, row_indices: np.ndarray, outcome_scale: float, comparison_count: int) -> EvaluationSample:
        """Select the `row_indices` of whole evaluated experiments, and multiply their values by `outcome_scale`."""
        weight = None
        if self.data.weight is not None:
            row_indices = row_indices[self.data.weight[row_indices] > 0]
            weight = self.data.weight[row_indices]
        cluster = None
        if self.data.cluster is not None:
            cluster = np.unique(self.data.cluster[row_indices], return_inverse=True)[1]
        fold = self.fold[row_indices]
        block = self.data.experiment[row_indices] * (int(fold.max()) + 1) + fold
        effect = self.effect[row_indices] * outcome_scale
        return EvaluationSample(
            OutOfFoldEvaluation(effect, self.score[row_indices] * outcome_scale, block, cluster, weight),
            {baseline: values[row_indices] * outcome_scale for baseline, values in self.baseline_effects.items()},
            comparison_count,
        )


def predict_out_of_fold(
    contrast: Contrast, scored: ScoredData, method: Method, table_fold: np.ndarray
) -> OutOfFoldPredictions:
    """Cross-fit a contrast and its baselines.

    Parameters
    ----------
    contrast : Contrast
        The fitted model.
    scored : ScoredData
        All its rows.
    method : Method
        Its method, from which the baselines derive.
    table_fold : int ndarray of shape (table_row_count,)
        From `select_evaluated_folds`, with at least one evaluated experiment.

    Returns
    -------
    OutOfFoldPredictions
    """
    data = scored.data
    score = scored.aipw.scores
    table_rows = get_table_rows(contrast)[get_row_order(contrast)]
    fold = table_fold[table_rows]

    def predict_model(train: np.ndarray, test: np.ndarray) -> np.ndarray:
        return predict_without_fold(contrast, contrast, table_fold, fold[test[0]])[table_rows[test]]

    def predict_baseline(estimator: Estimator, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        return refit_estimator(estimator, data, fold >= 0, train)(data.x[test], data.experiment[test])

    estimators = _build_baseline_estimators(method, contrast.seed, data.experiment_count)
    models: list[FitPredict] = [partial(predict_baseline, estimator) for estimator in estimators.values()]
    model_effect, *effects = cross_fit([predict_model, *models], make_splits(fold), phase="held-out folds")
    constant_effect = np.zeros(len(data))
    for row_indices in data.experiment_rows:
        if fold[row_indices[0]] >= 0:
            constant_effect[row_indices] = _compute_out_of_fold_means(score[row_indices], fold[row_indices])

    baseline_effects = {Baseline.ZERO: np.zeros(len(data)), Baseline.CONSTANT: constant_effect}
    baseline_effects |= dict(zip(estimators, effects, strict=True))
    return OutOfFoldPredictions(data, fold, model_effect, baseline_effects, score)


def _build_baseline_estimators(method: Method, seed: int, experiment_count: int) -> dict[Baseline, Estimator]:
    estimators: dict[Baseline, Estimator] = {}
    target_only_method = method.replace_transfer("none")
    if experiment_count > 1 and target_only_method is not None:
        target_only = target_only_method.build_estimator(seed)
        if method.transfer_name != "none":
            estimators[Baseline.TARGET_ONLY] = target_only
        if method.transfer_name != "pooled":
            estimators[Baseline.POOLED] = PooledEstimator(target_only)
    return estimators


def _compute_out_of_fold_means(values: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """Return for each row the mean of `values` outside its fold."""
    fold_means = (values.sum() - np.bincount(fold, values)) / (len(values) - np.bincount(fold))
    return fold_means[fold]
