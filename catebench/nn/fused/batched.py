"""Many networks trained as one: a flat parameter buffer, batched matrix products and one Adam update."""

import math
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from catebench.nn.architecture import Architecture
from catebench.nn.batches import BatchIndexSampler, StepBlock
from catebench.nn.fused.adam import BETA2, DEFAULT_BETA1, compute_adam_coefficients
from catebench.nn.fused.layers import LayerParameters, split_layer
from catebench.nn.fused.loss import BlockTargets, compute_squared_losses
from catebench.nn.fused.networks import MAX_ACTIVATIONS_PER_CHUNK, ForwardPass, backward_network, forward_network
from catebench.nn.problem import TrainingProblem
from catebench.nn.weights import Weights


class BatchedNetworks:
    """A `NetworkBatch` of PyTorch operations. The parameters are those of `create_network_batch`."""

    supports_cuda_graphs = True

    def __init__(
        self,
        problem: TrainingProblem,
        roles: slice,
        frozen_layers: Weights,
        trainable_layers: Weights,
        rate_multipliers: Sequence[float],
        momentum: float | None,
    ) -> None:
        self._objective = problem.objective
        self._roles = roles
        self._rate_multipliers = rate_multipliers
        self._beta1 = DEFAULT_BETA1 if momentum is None else momentum
        self._architecture = cast(Architecture, problem.context.architecture)
        self._data = problem.context.data
        self._shapes = [layer.shape for layer in trainable_layers]
        self._layer_sizes = [math.prod(shape) for shape in self._shapes]

        self._state = self._data.x.new_zeros(4, sum(self._layer_sizes))
        self._flat_parameters, self._flat_average, self._first_moments, self._second_moments = self._state
        self._step_count = torch.zeros((), dtype=torch.int64, device=self._data.device)
        self._flat_gradients = torch.zeros_like(self._flat_parameters)
        self._flat_multipliers = torch.empty_like(self._flat_parameters)
        for values, multiplier in zip(self._flat_multipliers.split(self._layer_sizes), rate_multipliers, strict=True):
            values.fill_(multiplier)
        self._frozen_parameters = [split_layer(layer) for layer in frozen_layers]
        self._parameters = self._view_layers(self._flat_parameters)
        self._gradients = self._view_layers(self._flat_gradients)
        self.load_weights(trainable_layers)
        self._flat_average.copy_(self._flat_parameters)

        shifts = self._architecture.get_jitter_shifts(0 if frozen_layers else problem.context.network.get_jitter())
        self._jitter_shifts = torch.tensor(shifts, device=self._data.device) if len(shifts) > 1 else None

    def load_weights(self, weights: Weights) -> None:
        """Overwrite the trainable layers with `weights`, and keep the Adam state."""
        for (weight, bias), layer, shape in zip(self._parameters, weights, self._shapes, strict=True):
            weight.view(*shape[:3], -1).copy_(layer[..., :-1])
            bias.view(shape[:3]).copy_(layer[..., -1])

    def get_weights(self, averaged: bool = False) -> Weights:
        """Copy the trainable layers, or their moving average."""
        layers = self._view_layers(self._flat_average) if averaged else self._parameters
        return [
            torch.cat([weight, bias.mT], -1).view(shape)
            for (weight, bias), shape in zip(layers, self._shapes, strict=True)
        ]

    def train_block(self, block: StepBlock) -> Tensor:
        """Take the Adam steps of `block`, and return each member's loss on the last batch."""
        step_count, role_count, _, batch_size = block.row_indices.shape
        step_counts, step_sizes, epsilons = self._advance_step_count(block)
        block_targets = BlockTargets(self._objective, self._roles, block.row_indices)
        gradient_scales = block.loss_weights.reshape(-1, 1, 1) * (2 / batch_size)
        treatment_signs = self._get_treatment_signs(block.row_indices)
        pixel_indices = self._get_jittered_pixel_indices(step_counts)
        parameters = self._frozen_parameters + self._parameters
        for index in range(step_count):
            forward_pass = self._forward(
                block.row_indices[index], treatment_signs[index], pixel_indices[index], parameters
            )
            outputs = forward_pass.outputs[-1].view(role_count, -1)
            targets, row_weights = block_targets.get_step_targets(index, outputs)
            residuals = outputs - targets
            if row_weights is not None:
                residuals.mul_(row_weights)
            output_gradient = residuals.view(-1, batch_size, 1).mul_(gradient_scales)
            backward_network(self._architecture, forward_pass, output_gradient, parameters, self._gradients)
            self._update_parameters(step_sizes[index], epsilons[index])
            if block.averaging_rates is not None:
                self._flat_average.lerp_(self._flat_parameters, block.averaging_rates[index])
        return compute_squared_losses(outputs, targets, row_weights).view(role_count, -1, batch_size).mean(2)

    def compute_row_losses(self, sampler: BatchIndexSampler, averaged: bool = False) -> Tensor:
        """Return the loss of every row of `sampler`, of shape (role_count, experiment_count, max_row_count)."""
        parameters = self._frozen_parameters + (self._view_layers(self._flat_average) if averaged else self._parameters)
        activations_per_row = self._architecture.max_feature_count * sampler.row_counts.size
        chunk_size = max(32, MAX_ACTIVATIONS_PER_CHUNK[self._data.device.type] // activations_per_row)
        chunk_losses = []
        for chunk in sampler.get_all_rows().split(chunk_size, 2):
            block_rows = chunk.contiguous()[None]
            forward_pass = self._forward(block_rows[0], self._get_treatment_signs(block_rows)[0], None, parameters)
            outputs = forward_pass.outputs[-1].view(len(chunk), -1)
            targets = BlockTargets(self._objective, self._roles, block_rows).get_step_targets(0, outputs)
            chunk_losses.append(compute_squared_losses(outputs, *targets).view(chunk.shape))
        return torch.cat(chunk_losses, 2)

    def state_dict(self) -> dict[str, Any]:
        """Return the parameters, their average and the Adam state."""
        return {"state": self._state, "step_count": self._step_count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the result of `state_dict`."""
        self._state.copy_(state["state"])
        self._step_count.copy_(state["step_count"])

    def _advance_step_count(self, block: StepBlock) -> tuple[Tensor, Tensor, Tensor]:
        """Return the number of each step of `block`, followed by the results of `compute_adam_coefficients`."""
        step_count = len(block.row_indices)
        step_counts = self._step_count + torch.arange(1, step_count + 1, device=self._data.device)
        self._step_count.add_(step_count)
        return step_counts, *compute_adam_coefficients(block.learning_rates, step_counts, self._beta1)

    def _view_layers(self, buffer: Tensor) -> list[LayerParameters]:
        layers = []
        for values, shape in zip(buffer.split(self._layer_sizes), self._shapes, strict=True):
            role_count, experiment_count, output_count, column_count = shape
            copy_count = role_count * experiment_count
            weight, bias = values.split([copy_count * output_count * (column_count - 1), copy_count * output_count])
            layers.append(
                LayerParameters(weight.view(copy_count, output_count, -1), bias.view(copy_count, 1, output_count))
            )
        return layers

    def _get_treatment_signs(self, block_rows: Tensor) -> Sequence[Tensor | None]:
        """Return each step's treatment input, of shape (member_count, batch_size), or None if there is none."""
        if self._architecture.treatment_layer_index is None:
            return [None] * len(block_rows)
        return (2 * self._data.columns["w"].take(block_rows) - 1).flatten(1, 2).unbind()

    def _get_jittered_pixel_indices(self, step_counts: Tensor) -> Sequence[Tensor | None]:
        """Return each step's order of the features, which rolls the flattened images, or None without jitter."""
        if self._jitter_shifts is None:
            return [None] * len(step_counts)
        feature_count = self._data.x.shape[1]
        shifts = self._jitter_shifts.take((step_counts - 1) % len(self._jitter_shifts))
        return ((torch.arange(feature_count, device=shifts.device) - shifts[:, None]) % feature_count).unbind()

    def _forward(
        self,
        row_indices: Tensor,
        treatment_signs: Tensor | None,
        pixel_indices: Tensor | None,
        parameters: list[LayerParameters],
    ) -> ForwardPass:
        x = self._data.x.index_select(0, row_indices.flatten())
        if pixel_indices is not None:
            x = x.gather(1, pixel_indices.expand_as(x))
        member_x = x.view(-1, row_indices.shape[-1], x.shape[1])
        return forward_network(self._architecture, member_x, treatment_signs, parameters)

    def _update_parameters(self, step_size: Tensor, epsilon: Tensor) -> None:
        gradients = self._flat_gradients
        first_moments = self._first_moments.lerp_(gradients, 1 - self._beta1) if self._beta1 else gradients
        self._second_moments.lerp_(gradients.square(), 1 - BETA2)
        denominators = self._second_moments.sqrt().add_(epsilon).div_(step_size)
        self._flat_parameters.addcdiv_(first_moments * self._flat_multipliers, denominators, value=-1)
