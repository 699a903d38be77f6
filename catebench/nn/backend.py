"""The interface between the training loops and the backends, and the choice of a backend."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, cast

from torch import Tensor

from catebench.nn.architecture import Architecture, Dense
from catebench.nn.autograd.batched import AutogradNetworks
from catebench.nn.batches import BatchIndexSampler, StepBlock
from catebench.nn.fused.batched import BatchedNetworks
from catebench.nn.fused.triton_mlp import TritonMLPs, supports_triton
from catebench.nn.problem import TrainingProblem
from catebench.nn.weights import Weights

_MAX_COMPILED_WEIGHT_COUNT = 2**19  # per layer; BLAS is faster for an MLP with a larger one


class NetworkBatch(Protocol):
    """The networks of some members, with their optimizer state and a moving average of their weights.

    A member's loss is the mean over its batch, and the total loss is the weighted sum over members. A member's update
    therefore does not depend on members with which it shares no layer. One thread at a time calls the methods.

    Attributes
    ----------
    supports_cuda_graphs : bool
        Whether `load_weights`, `get_weights` and `train_block` may be captured in a CUDA graph after one eager call.
        They must then keep all state in device tensors that they update in place, and never synchronize.
    """

    supports_cuda_graphs: bool

    def load_weights(self, weights: Weights) -> None:
        """Overwrite the trainable layers with `weights`, broadcast to their shapes. The optimizer state is kept."""

    def get_weights(self, averaged: bool = False) -> Weights:
        """Return a copy of the trainable layers, or of their moving average, which starts at the initial weights."""

    def train_block(self, block: StepBlock) -> Tensor:
        """Take the optimizer steps of `block`.

        Returns
        -------
        Tensor of shape (role_count, experiment_count)
            Each member's loss on the last step's batch, before that step's update and without its loss weight.
        """

    def compute_row_losses(self, sampler: BatchIndexSampler, averaged: bool = False) -> Tensor:
        """Evaluate the trainable layers, or their moving average, on every row of `sampler`.

        Returns
        -------
        Tensor of shape (role_count, experiment_count, max_row_count)
            The losses of ``sampler.get_all_rows()``. Those of its padding are arbitrary.
        """

    def state_dict(self) -> dict[str, Any]:
        """Return all that later steps depend on, as tensors and plain values in lists and dicts."""

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the result of `state_dict`, whose tensors may be on another device."""


def create_network_batch(
    problem: TrainingProblem,
    roles: slice,
    frozen_layers: Weights,
    trainable_layers: Weights,
    rate_multipliers: Sequence[float],
    momentum: float | None = None,
) -> NetworkBatch:
    """Create the networks of some members on the fastest backend that supports `problem`.

    Parameters
    ----------
    problem : TrainingProblem
        The data, the objective and the settings. It has one experiment per member of a role.
    roles : slice
        The roles of `problem` that these networks have.
    frozen_layers, trainable_layers : Weights
        The first layers, which get no gradient, and the initial values of the others. Their shapes determine what the
        members share. They are not modified.
    rate_multipliers : sequence of float
        The multiplier of the learning rate per trainable layer.
    momentum : float, optional
        Replaces the optimizer's momentum, which is Adam's ``beta1``.
    """
    backend = _select_backend(problem, trainable_layers)
    return backend(problem, roles, frozen_layers, trainable_layers, rate_multipliers, momentum)


def _select_backend(problem: TrainingProblem, trainable_layers: Weights) -> Callable[..., NetworkBatch]:
    if not supports_fused(problem):
        return AutogradNetworks
    if problem.context.data.device.type == "cuda":
        return TritonMLPs if supports_triton(problem, trainable_layers) else BatchedNetworks
    layers = cast(Architecture, problem.context.architecture).layers
    max_weight_count = max(layer.input_count * layer.output_count for layer in layers)
    if isinstance(layers[0], Dense) and max_weight_count > _MAX_COMPILED_WEIGHT_COUNT:
        return BatchedNetworks
    from catebench.nn.fused.cpu.networks import CompiledNetworks  # loads Numba

    return CompiledNetworks


def supports_fused(problem: TrainingProblem) -> bool:
    """Return whether `problem` has built-in networks, squared losses and plain Adam, as the fused backend requires."""
    network = problem.context.network
    trainer = problem.context.trainer
    return (
        isinstance(problem.context.architecture, Architecture)
        and all(role.has_squared_loss for role in problem.stage.roles)
        and network.optimizer in ("adam", "adamw")
        and network.weight_decay == 0
        and trainer.precision == "32-true"
        and trainer.gradient_clip_val is None
    )
