"""Small independent MLPs on a GPU, trained by one Triton kernel per block of steps."""

from functools import cache
from subprocess import CalledProcessError
from typing import cast

import torch
from torch import Tensor

from catebench.nn.architecture import Architecture, Dense
from catebench.nn.batches import StepBlock
from catebench.nn.fused.batched import BatchedNetworks
from catebench.nn.fused.loss import BlockTargets, compute_squared_losses
from catebench.nn.problem import TrainingProblem
from catebench.nn.weights import Weights

_TILE_SIZE = 64  # larger tiles would not fit the registers of one multiprocessor
_MIN_INPUT_SIZE = 16  # of a tensor core product
_WARP_COUNT = 8


class TritonMLPs(BatchedNetworks):
    """`BatchedNetworks` with a faster `train_block`, for the problems that `supports_triton` accepts."""

    def train_block(self, block: StepBlock) -> Tensor:
        """Take the Adam steps of `block`, and return each member's loss on the last batch."""
        from catebench.nn.fused.triton_kernel import train_mlp

        step_count, role_count, experiment_count, batch_size = block.row_indices.shape
        first_layer, second_layer, _ = self._architecture.layers
        _, step_sizes, epsilons = self._advance_step_count(block)
        averaging_rates = torch.zeros_like(step_sizes) if block.averaging_rates is None else block.averaging_rates
        inputs = self._data.x.index_select(0, block.row_indices.flatten())
        if self._architecture.treatment_layer_index is not None:
            inputs = torch.column_stack([inputs, 2 * self._data.columns["w"].take(block.row_indices.flatten()) - 1])
        block_targets = BlockTargets(self._objective, self._roles, block.row_indices)
        gradient_scales = block.loss_weights[..., None].expand(block.row_indices.shape) * (2 / batch_size)
        if block_targets.row_weights is not None:
            gradient_scales *= block_targets.row_weights.view(gradient_scales.shape)
        outputs = inputs.new_empty(role_count, experiment_count * batch_size)
        member_count = role_count * experiment_count
        train_mlp[(member_count,)](
            *(self._state, inputs, block_targets.targets.contiguous(), gradient_scales.contiguous()),
            *(torch.stack([step_sizes, epsilons, averaging_rates]), outputs),
            *(step_count, member_count, batch_size, first_layer.input_count),
            *(first_layer.output_count, second_layer.output_count, self._state.shape[1]),
            *map(float, (*self._rate_multipliers, self._beta1)),
            input_size=max(_MIN_INPUT_SIZE, 1 << first_layer.input_count.bit_length()),
            tile_size=_TILE_SIZE,
            num_warps=_WARP_COUNT,
            num_stages=1,
        )
        losses = compute_squared_losses(outputs, *block_targets.get_step_targets(step_count - 1, outputs))
        return losses.view(role_count, experiment_count, batch_size).mean(2)


def supports_triton(problem: TrainingProblem, trainable_layers: Weights) -> bool:
    """Return whether the members are independent MLPs that fit the kernel's tiles, and Triton works on this GPU."""
    layers = cast(Architecture, problem.context.architecture).layers
    return (
        problem.context.trainer.cuda_graphs
        and len(layers) == len(trainable_layers) == 3
        and all(isinstance(layer, Dense) and layer.output_count <= _TILE_SIZE for layer in layers)
        and layers[0].input_count < _TILE_SIZE
        and problem.context.network.batch_size <= _TILE_SIZE
        and not problem.stage.coupled
        and all(layer.shape[:2] == problem.shape for layer in trainable_layers)
        and _can_launch_kernels()
    )


@cache
def _can_launch_kernels() -> bool:
    """Triton is installed with PyTorch on Linux only, and needs a C compiler and Python's headers for its launcher."""
    try:
        import triton

        target = triton.runtime.driver.active.get_current_target()
    except (ImportError, OSError, RuntimeError, CalledProcessError):
        return False
    return target.backend == "cuda" and target.arch >= 80  # Ampere introduced TF32
