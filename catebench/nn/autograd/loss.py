"""The losses of a problem's members, as differentiable functions of their weights."""

import zlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.func import vmap

from catebench.core import streams
from catebench.core.errors import CatebenchError
from catebench.nn.losses import compute_logit, compute_squared_error, invert_logit_link
from catebench.nn.modules.architecture import convert_architecture
from catebench.nn.modules.guards import convert_errors
from catebench.nn.modules.layers import ModuleLayer
from catebench.nn.modules.stack import LayerValues, ModuleStack, Tensors
from catebench.nn.objective import compute_row_weights, compute_targets
from catebench.nn.problem import TrainingProblem
from catebench.nn.roles import OUTPUT_KEY, Columns, Role


class LossEvaluator:
    """Evaluates the objective of some `roles` of `problem`, whose first `frozen_count` layers are frozen.

    Every `row_indices` has shape (role_count, experiment_count, row_count).

    Attributes
    ----------
    stack : ModuleStack
        Runs the networks.
    """

    def __init__(self, problem: TrainingProblem, roles: slice, frozen_count: int) -> None:
        context = problem.context
        architecture = convert_architecture(context.architecture)
        self.stack = ModuleStack(architecture, context.data.device, context.network.batch_size, frozen_count)
        self._data = context.data
        self._trainer = context.trainer
        self._objective = problem.objective
        self._role_slice = roles
        self._roles = problem.stage.roles[roles]
        self._jitter_shifts = architecture.get_jitter_shifts(0 if frozen_count else context.network.get_jitter())
        self._can_vectorize_penalty = True
        self._weight_coefficients = []
        if any(role.weight_penalties for role in self._roles):
            layers = architecture.module_layers[frozen_count:]
            self._weight_coefficients = [self._build_weight_coefficients(layer) for layer in layers]

    def compute_batch_losses(
        self, layers: Sequence[LayerValues], row_indices: Tensor, step: int
    ) -> tuple[Tensor, Tensors]:
        """Return each member's mean loss plus penalty in training mode, and the module's updated buffers.

        `step` determines the dropout masks and the jitter.
        """
        x, w = self._get_inputs(row_indices)
        if shift := self._jitter_shifts[step % len(self._jitter_shifts)]:
            x = x.roll(shift, -1)
        seed = zlib.crc32(f"{streams.DROPOUT} {self._data.seed} {step}".encode())
        with self._trainer.autocast():
            outputs, buffers = self.stack.run_training(layers, x, w, seed)
        losses = self._compute_row_losses(outputs[OUTPUT_KEY], row_indices).mean(2)
        if any(role.penalty for role in self._roles):
            penalties = [self._compute_penalties(index, outputs, row_indices) for index in range(len(self._roles))]
            losses = losses + torch.stack(penalties)
        return losses, buffers

    @torch.no_grad()
    def evaluate_rows(self, layers: Sequence[LayerValues], row_indices: Tensor) -> Tensor:
        """Return the loss of each row in evaluation mode, without penalties."""
        chunks = row_indices.split(self.stack.get_chunk_size(row_indices.shape[:2].numel()), 2)
        outputs = [self.stack.run_evaluation(layers, *self._get_inputs(chunk))[OUTPUT_KEY] for chunk in chunks]
        return self._compute_row_losses(torch.cat(outputs, 2), row_indices)

    def compute_decay_rates(
        self, layers: Sequence[LayerValues], row_indices: Tensor, loss_weights: Tensor
    ) -> list[Tensor]:
        """Return the gradient of `Role.weight_penalties` per unit of each parameter of the trainable `layers`.

        Adding ``rate * parameter`` to a gradient is much cheaper than differentiating the penalty. The list is empty if
        no role has one. `loss_weights` has shape (role_count, experiment_count).
        """
        if not self._weight_coefficients:
            return []
        row_counts = self._data.experiment_row_counts.take(row_indices[..., :1])
        return [
            (2 * coefficients * loss_weights[..., None]).sum_to_size(layer.parameters.shape)
            / row_counts.sum_to_size(*layer.parameters.shape[:2], 1)
            for coefficients, layer in zip(self._weight_coefficients, layers, strict=True)
        ]

    def _build_weight_coefficients(self, layer: ModuleLayer) -> Tensor:
        """Return the L2 coefficient of each parameter, of shape (role_count, 1, size)."""
        coefficients = np.zeros((len(self._roles), 1, len(layer.parameters)))
        for role_index, role in enumerate(self._roles):
            for name, coefficient in (role.weight_penalties or {}).items():
                mask = [len(spec.shape) > 1 and f"{spec.name}.".startswith(f"{name}.") for spec in layer.parameters]
                coefficients[role_index, 0, mask] = coefficient
        return self._data.to_tensor(coefficients.repeat(layer.parameter_sizes, axis=2))

    def _get_inputs(self, row_indices: Tensor) -> tuple[Tensor, Tensor]:
        x = self._data.x.index_select(0, row_indices.flatten()).unflatten(0, row_indices.shape)
        return x, self._data.columns["w"].take(row_indices)

    def _get_columns(self, row_indices: Tensor) -> Tensors:
        return {name: column.take(row_indices) for name, column in self._objective.columns.items()}

    def _compute_row_losses(self, output: Tensor, row_indices: Tensor) -> Tensor:
        role_outputs = output.float().flatten(1)
        role_rows = row_indices.flatten(1)
        targets, row_weights = self._get_targets(role_outputs.detach(), role_rows)
        if all(role.loss is None and role.link == "identity" for role in self._roles):
            losses = compute_squared_error(role_outputs, targets)
        else:
            role_arguments = zip(self._roles, role_outputs, targets, role_rows, strict=True)
            losses = torch.stack([self._compute_role_losses(*arguments) for arguments in role_arguments])
        return (losses if row_weights is None else losses * row_weights).view(row_indices.shape)

    def _get_targets(self, role_outputs: Tensor, role_rows: Tensor) -> tuple[Tensor, Tensor | None]:
        objective = self._objective
        if not objective.stage.coupled:
            targets = objective.targets[self._role_slice].gather(1, role_rows)
            if objective.row_weights is None:
                return targets, None
            return targets, objective.row_weights[self._role_slice].gather(1, role_rows)
        predictions = {
            role.name: self._invert_link(role, output, role_rows[0])
            for role, output in zip(self._roles, role_outputs, strict=True)
        }
        columns = Columns(**self._get_columns(role_rows[0]) | predictions)
        row_weights = compute_row_weights(self._roles, columns) if objective.has_row_weights else None
        return compute_targets(self._roles, columns), row_weights

    def _compute_role_losses(self, role: Role, output: Tensor, target: Tensor, row_indices: Tensor) -> Tensor:
        if role.link == "logit":
            y_center, y_scale = self._data.outcome_moments[:, row_indices]
            output = compute_logit(output, y_center)
            target = y_center + y_scale * target
        with convert_errors(f"the loss of role {role.name} fails"):
            losses = (role.loss or compute_squared_error)(output, target)
            if losses.shape != output.shape or losses.requires_grad != output.requires_grad:
                raise CatebenchError(
                    f"the loss of role {role.name} returns shape {list(losses.shape)} with requires_grad="
                    f'{losses.requires_grad}: expected one differentiable value per row, as with reduction="none"'
                )
        return losses

    def _invert_link(self, role: Role, output: Tensor, row_indices: Tensor) -> Tensor:
        if role.link == "identity":
            return output
        return invert_logit_link(output, *self._data.outcome_moments[:, row_indices])

    def _compute_penalties(self, role_index: int, outputs: Tensors, row_indices: Tensor) -> Tensor:
        """Return one role's penalty per experiment."""
        role = self._roles[role_index]
        penalty = role.penalty
        if penalty is None:
            return self._data.x.new_zeros(row_indices.shape[1])
        role_outputs = {key: output[role_index].float() for key, output in outputs.items()}
        role_outputs[OUTPUT_KEY] = self._invert_link(role, role_outputs[OUTPUT_KEY], row_indices[role_index])
        role_columns = self._get_columns(row_indices[role_index])

        def compute_penalty(member_outputs: Tensors, member_columns: Tensors) -> Tensor:
            return penalty(member_outputs, Columns(**member_columns)).reshape(())

        with convert_errors(f"the penalty of role {role.name} fails"):
            if self._can_vectorize_penalty and row_indices.shape[1] > 1:
                try:
                    return vmap(compute_penalty)(role_outputs, role_columns)
                except RuntimeError:  # such as indexing by a boolean mask
                    self._can_vectorize_penalty = False
            members = zip(_unbind_tensors(role_outputs), _unbind_tensors(role_columns), strict=True)
            return torch.stack([compute_penalty(*member) for member in members])


def _unbind_tensors(tensors: Tensors) -> list[Tensors]:
    return [dict(zip(tensors, values, strict=True)) for values in zip(*tensors.values(), strict=True)]
