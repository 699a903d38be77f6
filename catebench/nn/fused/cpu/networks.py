"""The `NetworkBatch` that runs the compiled kernel."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from catebench.nn.batches import BatchIndexSampler, StepBlock
from catebench.nn.fused.adam import BETA2, DEFAULT_BETA1, compute_adam_coefficients
from catebench.nn.fused.cpu import kernel
from catebench.nn.fused.cpu.features import prepare_inputs
from catebench.nn.fused.cpu.program import build_program
from catebench.nn.fused.cpu.simd import PANEL_WIDTH
from catebench.nn.fused.loss import BlockTargets, compute_squared_losses
from catebench.nn.problem import TrainingProblem
from catebench.nn.weights import Weights

_NO_VALUES = np.empty((0, 0, 0), np.float32)
_BUFFER_COUNT = kernel.AVERAGE + 1
_PAGE_SIZE = 1024  # in float32 values


class CompiledNetworks:
    """The `NetworkBatch` of the fused backend on a CPU. The parameters are those of `create_network_batch`."""

    supports_cuda_graphs = False

    def __init__(
        self,
        problem: TrainingProblem,
        roles: slice,
        frozen_layers: Weights,
        trainable_layers: Weights,
        rate_multipliers: Sequence[float],
        momentum: float | None,
    ) -> None:
        network = problem.context.network
        self._objective = problem.objective
        self._roles = roles
        self._beta1 = DEFAULT_BETA1 if momentum is None else momentum
        self._step_count = 0
        self._member_shape = (len(problem.stage.roles[roles]), problem.experiment_count)
        self._inputs = prepare_inputs(problem, frozen_layers, self._member_shape)
        self._treatments = problem.context.data.columns["w"].numpy()
        architecture = self._inputs.architecture
        feature_count = self._inputs.x.shape[1]
        self._frozen_count = len(self._inputs.frozen_layers)
        self._program = build_program(architecture, feature_count, self._frozen_count, network.batch_size)
        self._offsets = self._program.offsets.copy()
        jitter_shifts = architecture.get_jitter_shifts(0 if frozen_layers else network.get_jitter())
        self._jitter_shifts = np.array(jitter_shifts) % feature_count

        layers = self._inputs.frozen_layers + trainable_layers
        self._allocate_memory([layer.shape[:2] for layer in layers], network.batch_size)
        self._store_layers(layers, 0)
        self._buffers[kernel.AVERAGE] = self._buffers[0]
        self._groups, self._updates = self._group_members(rate_multipliers)
        self._run_training = self._bind_kernel(self._bases, self._slots)

    def load_weights(self, weights: Weights) -> None:
        """Overwrite the trainable layers with `weights`, and keep the Adam state."""
        self._store_layers(weights, self._frozen_count)

    def get_weights(self, averaged: bool = False) -> Weights:
        """Copy the trainable layers, or their moving average."""
        layers = zip(self._layer_buffers, self._program.parameter_indices, strict=True)
        return [
            torch.from_numpy(buffers[kernel.AVERAGE if averaged else 0].take(indices, axis=2))
            for buffers, indices in list(layers)[self._frozen_count :]
        ]

    def train_block(self, block: StepBlock) -> Tensor:
        """Take the Adam steps of `block`, and return each member's loss on the last batch."""
        step_count, role_count, _, batch_size = block.row_indices.shape
        steps = self._describe_steps(block)
        loss_weights = block.loss_weights.numpy().ravel()
        outputs = torch.zeros(role_count, len(loss_weights) // role_count * batch_size)
        member_outputs = outputs.numpy().reshape(-1, batch_size)
        row_counts = np.where(loss_weights > 0, batch_size, 0)
        run = partial(self._run_training, row_counts, loss_weights * np.float32(2 / batch_size), member_outputs)

        def to_batches(values: Tensor | None) -> np.ndarray:
            return _NO_VALUES if values is None else values.contiguous().numpy().reshape(-1, *member_outputs.shape)

        row_indices = to_batches(block.row_indices)
        block_targets = BlockTargets(self._objective, self._roles, block.row_indices)
        if self._objective.stage.coupled:  # the targets are Python functions of each step's outputs
            for index in range(step_count):
                step = (steps[index : index + 1], row_indices[index : index + 1])
                run(*step, _NO_VALUES, _NO_VALUES, True, False)
                targets, row_weights = block_targets.get_step_targets(index, outputs)
                run(*step, to_batches(targets), to_batches(row_weights), False, True)
        else:
            run(
                steps, row_indices, to_batches(block_targets.targets), to_batches(block_targets.row_weights), True, True
            )
            targets, row_weights = block_targets.get_step_targets(step_count - 1, outputs)
        return compute_squared_losses(outputs, targets, row_weights).view(role_count, -1, batch_size).mean(2)

    def compute_row_losses(self, sampler: BatchIndexSampler, averaged: bool = False) -> Tensor:
        """Return the loss of every row of `sampler`, of shape (role_count, experiment_count, max_row_count)."""
        row_indices = sampler.get_all_rows()
        member_count = len(self._bases)
        bases = self._bases.copy()
        if averaged:
            bases[:, kernel.FIRST_LAYER_BASE :] += kernel.AVERAGE * self._buffers.shape[1]
        slots = np.full((member_count, math.ceil(row_indices.shape[2] / self._program.chunk_size)), self._slots[0, 0])
        outputs = torch.zeros(row_indices.shape)
        self._bind_kernel(bases, slots)(
            sampler.row_counts.astype(np.int64).flatten(),
            np.zeros(member_count, np.float32),
            outputs.numpy().reshape(member_count, -1),
            np.zeros(1, kernel.STEP),
            row_indices.contiguous().numpy().reshape(1, member_count, -1),
            *(_NO_VALUES, _NO_VALUES, True, False),
        )
        role_outputs = outputs.flatten(1)
        targets = BlockTargets(self._objective, self._roles, row_indices[None]).get_step_targets(0, role_outputs)
        return compute_squared_losses(role_outputs, *targets).view(outputs.shape)

    def state_dict(self) -> dict[str, Any]:
        """Return the parameters, their average and the Adam state."""
        return {"buffers": torch.tensor(self._buffers), "step_count": self._step_count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the result of `state_dict`."""
        self._buffers[:] = state["buffers"].numpy()
        self._step_count = state["step_count"]

    def _allocate_memory(self, copy_shapes: list[torch.Size], batch_size: int) -> None:
        """Lay out the five buffers of parameters, the scratch buffers and the slots, and list the base addresses."""
        program = self._program
        layer_shapes = [(*shape, size) for shape, size in zip(copy_shapes, program.parameter_sizes, strict=True)]
        layer_starts = np.cumsum([0, *map(math.prod, layer_shapes)])
        # Adam reads all buffers at once. At equal offsets within a page, they would compete for the same cache sets.
        buffer_stride = math.ceil(layer_starts[-1] / _PAGE_SIZE) * _PAGE_SIZE + 13 * PANEL_WIDTH
        scratch_start = _BUFFER_COUNT * buffer_stride
        member_count = math.prod(self._member_shape)
        slot_indices = np.zeros((member_count, math.ceil(batch_size / program.chunk_size)), np.int64)
        if self._objective.stage.coupled:  # all forward passes precede the first backward pass
            slot_indices = np.arange(slot_indices.size).reshape(slot_indices.shape)
        self._slots = scratch_start + program.scratch_size + slot_indices * program.slot_size

        self._memory = torch.zeros(self._slots.max() + program.slot_size).numpy()  # aligned to cache lines
        self._memory[scratch_start + program.one_offset] = 1
        self._buffers = self._memory[:scratch_start].reshape(_BUFFER_COUNT, buffer_stride)
        self._layer_buffers = []
        self._bases = np.full((member_count, kernel.FIRST_LAYER_BASE + 2 * len(layer_shapes)), scratch_start)
        for index, (start, shape) in enumerate(zip(layer_starts, layer_shapes, strict=False)):
            self._layer_buffers.append(self._buffers[:, start : start + math.prod(shape)].reshape(-1, *shape))
            copy_starts = start + shape[2] * np.arange(shape[0] * shape[1]).reshape(shape[:2])
            member_starts = np.broadcast_to(copy_starts, self._member_shape).ravel()
            self._bases[:, kernel.FIRST_LAYER_BASE + 2 * index] = member_starts
            self._bases[:, kernel.FIRST_LAYER_BASE + 2 * index + 1] = member_starts + kernel.GRADIENTS * buffer_stride

    def _store_layers(self, weights: Weights, first_index: int) -> None:
        for index, layer in enumerate(weights, first_index):
            self._layer_buffers[index][0][:, :, self._program.parameter_indices[index]] = layer.numpy()

    def _group_members(self, rate_multipliers: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
        """Return the kernel's `groups` of members that share a trainable layer, and their `updates`."""
        copy_counts = np.min([buffers.shape[1:3] for buffers in self._layer_buffers[self._frozen_count :]], axis=0)
        group_labels = np.broadcast_to(np.arange(copy_counts.prod()).reshape(copy_counts), self._member_shape)
        groups = np.argsort(group_labels, axis=None, kind="stable").reshape(copy_counts.prod(), -1)
        updates = [
            [
                (start, self._program.parameter_sizes[index], multiplier)
                for index, multiplier in enumerate(rate_multipliers, self._frozen_count)
                for start in set(self._bases[members, kernel.FIRST_LAYER_BASE + 2 * index].tolist())
            ]
            for members in groups
        ]
        return groups, np.array(updates, kernel.UPDATE)

    def _bind_kernel(self, bases: np.ndarray, slots: np.ndarray) -> Callable[..., None]:
        """Return `run_steps`, with its arguments up to `w` bound."""
        program = self._program
        return partial(
            kernel.run_steps,
            *(self._memory, self._offsets, program.instructions, program.layouts, bases, slots),
            *(self._groups, self._updates, self._buffers.shape[1], np.array([self._beta1, BETA2])),
            *(self._inputs.x, self._inputs.x_offsets.flatten(), self._treatments),
        )

    def _describe_steps(self, block: StepBlock) -> np.ndarray:
        """Return the kernel's `steps` for `block`, and advance the step count."""
        steps = np.zeros(len(block.row_indices), kernel.STEP)
        step_indices = self._step_count + np.arange(len(steps))
        self._step_count += len(steps)
        coefficients = compute_adam_coefficients(block.learning_rates, torch.from_numpy(step_indices + 1), self._beta1)
        steps["step_size"], steps["epsilon"] = (values.numpy() for values in coefficients)
        steps["input_shift"] = self._jitter_shifts.take(step_indices, mode="wrap")
        if block.averaging_rates is not None:
            steps["averaging_rate"] = block.averaging_rates.numpy()
        return steps
