"""The outputs of frozen layers, computed once instead of in every step."""

from typing import NamedTuple, cast

import numpy as np
import torch

from catebench.nn.architecture import Architecture
from catebench.nn.fused.networks import apply_layers
from catebench.nn.problem import TrainingProblem
from catebench.nn.weights import Weights, select_weights

_MAX_STORED_FEATURE_COUNT = 2**27  # of all shards together


class NetworkInputs(NamedTuple):
    """The inputs of the layers that a step evaluates.

    Attributes
    ----------
    architecture : Architecture
        Those layers.
    frozen_layers : Weights
        The frozen ones among them.
    x : float32 ndarray of shape (stored_row_count, feature_count)
        The inputs of the first one.
    x_offsets : int64 ndarray of shape (role_count, experiment_count)
        What each member adds to a row's index to find it in `x`.
    """

    architecture: Architecture
    frozen_layers: Weights
    x: np.ndarray
    x_offsets: np.ndarray


def prepare_inputs(problem: TrainingProblem, frozen_layers: Weights, member_shape: tuple[int, int]) -> NetworkInputs:
    """Apply `frozen_layers` to all rows of the experiments of `problem`, if that saves time and the result is small."""
    architecture = cast(Architecture, problem.context.architecture)
    data = problem.context.data
    if not frozen_layers or not _is_worth_storing(problem, architecture.layers[len(frozen_layers) - 1].feature_count):
        return NetworkInputs(architecture, frozen_layers, data.x.numpy(), np.zeros(member_shape, np.int64))

    features = []
    stored_row_count = 0
    x_offsets = np.empty((max(map(len, frozen_layers)), problem.experiment_count), np.int64)
    for role_index, position in np.ndindex(x_offsets.shape):
        experiment_index = problem.experiment_indices[position]
        rows = slice(*data.offsets[experiment_index : experiment_index + 2])
        weights = select_weights(frozen_layers, slice(role_index, role_index + 1), [position])
        features.append(apply_layers(architecture, weights, data.x[rows], data.columns["w"][rows]).relu_())
        x_offsets[role_index, position] = stored_row_count - rows.start
        stored_row_count += len(features[-1])

    frozen_count = len(frozen_layers)
    treatment_index = architecture.treatment_layer_index
    if treatment_index is not None:
        treatment_index = treatment_index - frozen_count if treatment_index >= frozen_count else None
    upper_layers = Architecture(architecture.layers[frozen_count:], treatment_index)
    return NetworkInputs(upper_layers, [], torch.cat(features).numpy(), np.broadcast_to(x_offsets, member_shape))


def _is_worth_storing(problem: TrainingProblem, feature_count: int) -> bool:
    context = problem.context
    mean_row_count = np.diff(context.data.offsets)[problem.experiment_indices].mean()
    return bool(
        mean_row_count < context.network.steps * context.network.batch_size
        and problem.role_count * len(context.data) * feature_count <= _MAX_STORED_FEATURE_COUNT
    )
