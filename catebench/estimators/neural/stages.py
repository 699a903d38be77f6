"""The loop over a learner's stages, which passes each stage's predictions to the later ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from catebench.estimators.neural.prediction import predict_training_rows
from catebench.estimators.neural.splits import draw_fold_splits
from catebench.inference.crossfit import cross_fit
from catebench.nn.problem import TrainingContext, TrainingProblem
from catebench.nn.roles import Stage
from catebench.nn.weights import Weights, select_weights

# Trains one fold of one stage. It receives the problem, the previous stage's pretrained weights and whether the stage
# is the last, and returns the pretrained and the fine-tuned weights.
FitProblem = Callable[[TrainingProblem, Weights | None, bool], tuple[Weights, Weights]]


@dataclass
class StageWeights:
    """The result of training one or more stages.

    Parameters
    ----------
    pretrained : list of Weights
        One entry per stage and fold, in training order.
    by_role : dict of Weights
        The fine-tuned networks by role name, except those of cross-fitted stages.
    """

    pretrained: list[Weights] = field(default_factory=list)
    by_role: dict[str, Weights] = field(default_factory=dict)


def fit_stages(context: TrainingContext, stages: Sequence[Stage], fit_problem: FitProblem) -> StageWeights:
    """Train `stages` in order with `fit_problem`. All but the last add their predictions to ``context.data``."""
    result = StageWeights()
    previous_weights: list[Weights] = []
    for stage in stages:
        fit_stage = _cross_fit_stage if stage.fold_count > 1 else _fit_stage
        stage_weights = fit_stage(context, stage, fit_problem, previous_weights, stage is stages[-1])
        result.pretrained += stage_weights.pretrained
        result.by_role |= stage_weights.by_role
        previous_weights = stage_weights.pretrained
    return result


def _fit_stage(
    context: TrainingContext, stage: Stage, fit_problem: FitProblem, previous_weights: list[Weights], is_last: bool
) -> StageWeights:
    row_mask = np.ones(len(context.data), bool)
    problem = context.make_problem(_get_stage_name(stage), stage, row_mask)
    pretrained_weights, weights = fit_problem(problem, previous_weights[0] if previous_weights else None, is_last)
    role_weights = _split_by_role(stage, weights)
    if not is_last:
        _add_prediction_columns(context, stage, predict_training_rows(context, role_weights, row_mask))
    return StageWeights([pretrained_weights], role_weights)


def _cross_fit_stage(
    context: TrainingContext, stage: Stage, fit_problem: FitProblem, previous_weights: list[Weights], is_last: bool
) -> StageWeights:
    result = StageWeights()
    # A fold may only start from weights that were pretrained without the same fold.
    has_same_folds = len(previous_weights) == stage.fold_count

    def fit_predict_fold(train_indices: np.ndarray, test_indices: np.ndarray) -> np.ndarray:
        fold_index = len(result.pretrained)  # `cross_fit` visits the splits in order
        train_mask = np.zeros(len(context.data), bool)
        train_mask[train_indices] = True
        problem = context.make_problem(f"{_get_stage_name(stage)} fold {fold_index + 1}", stage, train_mask)
        fold_weights = previous_weights[fold_index] if has_same_folds else None
        pretrained_weights, weights = fit_problem(problem, fold_weights, is_last)
        result.pretrained.append(pretrained_weights)
        if is_last:  # no stage reads the predictions
            return np.empty((len(test_indices), 0))
        return predict_training_rows(context, _split_by_role(stage, weights), ~train_mask)

    (predictions,) = cross_fit([fit_predict_fold], draw_fold_splits(context.data, stage.fold_count))
    if not is_last:
        _add_prediction_columns(context, stage, predictions)
    return result


def _get_stage_name(stage: Stage) -> str:
    return " ".join(role.name for role in stage.roles)


def _split_by_role(stage: Stage, weights: Weights) -> dict[str, Weights]:
    return {role.name: select_weights(weights, slice(index, index + 1)) for index, role in enumerate(stage.roles)}


def _add_prediction_columns(context: TrainingContext, stage: Stage, predictions: np.ndarray) -> None:
    for role, column in zip(stage.roles, predictions.T, strict=True):
        context.data.columns[role.name] = context.data.to_tensor(np.ascontiguousarray(column))
