"""The training of a problem's networks from initial weights, with early stopping per member."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch

from catebench.nn.backend import create_network_batch
from catebench.nn.batches import StepBlock
from catebench.nn.graphs import GraphedFunction
from catebench.nn.loop import MemberLosses, TrainingLoop
from catebench.nn.problem import TrainingProblem
from catebench.nn.sharding import get_shard_count
from catebench.nn.stopping import (
    MAX_EPOCHS_WITHOUT_OVERFITTING,
    MIN_IMPROVEMENT_Z_SCORE,
    EarlyStopping,
    mask_row_losses,
    needs_early_stopping,
    select_best_weights,
)
from catebench.nn.weights import ALL, Weights, select_weights

_MAX_BLOCK_SIZE = 64  # steps; it bounds the memory of a block's row indices
_GRAPH_BLOCK_SIZES = (8, 1)  # each is captured once, at a cost in proportion to it


def train_networks(
    problem: TrainingProblem,
    initial_weights: Weights,
    rate_multipliers: Sequence[float] | None = None,
    min_z_score: float = MIN_IMPROVEMENT_Z_SCORE,
) -> Weights:
    """Train the networks of every role and experiment of `problem`.

    Parameters
    ----------
    problem : TrainingProblem
        The roles, their rows and the training settings.
    initial_weights : Weights
        One tensor per layer, of shape (role_count, experiment_count, output_count, input_count + 1). A layer is shared
        along either leading axis if that has length 1. The tensors are not modified.
    rate_multipliers : sequence of float, optional
        The multiplier of the learning rate per layer, 1 by default. Leading zeros freeze layers.
    min_z_score : float
        The standard errors by which early stopping requires the validation loss to improve on pretrained weights.

    Returns
    -------
    Weights
        The trained weights, with the shapes of `initial_weights`.
    """
    rate_multipliers = list(rate_multipliers or [1.0] * problem.layer_count)
    return _NetworkTraining(problem, initial_weights, rate_multipliers, min_z_score).fit()


class _NetworkTraining(TrainingLoop):
    """Trains the shards of a problem in parallel. The parameters are those of `train_networks`."""

    def __init__(
        self, problem: TrainingProblem, initial_weights: Weights, rate_multipliers: list[float], min_z_score: float
    ) -> None:
        network = problem.context.network
        super().__init__(problem, network.steps, initial_weights, (rate_multipliers, min_z_score))
        self._frozen_count = _count_frozen_layers(rate_multipliers)
        learning_rates = np.array([network.get_learning_rate(step) for step in range(network.steps)])
        averaging_rates = 5 / (np.arange(network.steps) + 5)  # average over about the last fifth of the steps so far
        schedule = problem.context.data.to_tensor(np.stack([learning_rates, averaging_rates]))
        self._shards = list(
            problem.context.executor.map(
                lambda members: _Shard(
                    problem, members[0], members[1], initial_weights, rate_multipliers, schedule, min_z_score
                ),
                _partition_members(problem, initial_weights[self._frozen_count].shape),
            )
        )

    def run_steps(self, stop_step: int, validate: bool) -> MemberLosses:
        active_shards = [shard for shard in self._shards if not shard.early_stopping.should_stop]
        executor = self.problem.context.executor
        list(executor.map(lambda shard: shard.run_steps(self.step, stop_step, validate), active_shards))
        losses = np.empty((2, *self.problem.shape))
        for shard in self._shards:
            losses[:, shard.roles, shard.experiments] = shard.losses
        has_held_out_loss = validate & ~np.isnan(losses[1]) & (self.problem.validation_sampler.row_counts > 0)
        return MemberLosses(
            np.ma.array(losses[0], mask=self.problem.train_sampler.row_counts == 0),
            np.ma.array(losses[1], mask=~has_held_out_loss),
        )

    def teardown(self, stage: str) -> None:
        for shard in self._shards:
            shard.graphs.clear()  # frees their memory without waiting for the garbage collector

    def has_converged(self) -> bool:
        return all(shard.early_stopping.should_stop for shard in self._shards)

    def get_best_weights(self) -> Weights:
        initial_layers = self.initial_weights[self._frozen_count :]
        trained_layers = [layer.clone(memory_format=torch.contiguous_format) for layer in initial_layers]
        for shard in self._shards:
            for layer, shard_layer in zip(trained_layers, shard.best_weights, strict=True):
                experiments = shard.experiments if layer.shape[1] > 1 else ALL
                layer[shard.roles, experiments] = shard_layer
        return self.initial_weights[: self._frozen_count] + trained_layers

    def get_state(self) -> dict[str, Any]:
        return {"shards": [shard.state_dict() for shard in self._shards]}

    def set_state(self, state: dict[str, Any]) -> None:
        for shard, shard_state in zip(self._shards, state["shards"], strict=True):
            shard.load_state_dict(shard_state)


def _count_frozen_layers(rate_multipliers: Sequence[float]) -> int:
    return next(index for index, multiplier in enumerate(rate_multipliers) if multiplier > 0)


def _partition_members(problem: TrainingProblem, first_trainable_shape: torch.Size) -> list[tuple[slice, list[int]]]:
    """List each shard's roles and experiments. Members that are coupled or share a trainable layer stay together."""
    role_count, experiment_count = problem.shape
    member_count = role_count * experiment_count
    # Experiments of similar size stop at similar steps.
    experiments_by_size = np.argsort(problem.train_sampler.row_counts.sum(0), kind="stable")
    role_groups = [ALL]
    experiment_groups = [experiments_by_size]
    has_separate_roles = first_trainable_shape[0] == role_count and not problem.stage.coupled
    if first_trainable_shape[1] == experiment_count > 1:
        shard_count = get_shard_count(problem, member_count, experiment_count)
        experiment_groups = np.array_split(experiments_by_size, shard_count)
    elif has_separate_roles and get_shard_count(problem, member_count, role_count) > 1:
        role_groups = [slice(index, index + 1) for index in range(role_count)]
    return [(roles, experiments.tolist()) for roles, experiments in product(role_groups, experiment_groups[::-1])]


class _Shard:
    """The training state of the members that one thread updates together.

    `schedule` has shape (2, step_count), and holds each step's learning rate and averaging rate.

    Attributes
    ----------
    best_weights : Weights
        Each member's best trainable layers so far.
    losses : ndarray of shape (2, role_count, experiment_count)
        Each member's latest loss on a training batch, and on its validation rows. The second is NaN until computed.
    graphs : dict of callable
        The CUDA graph of each block size.
    """

    def __init__(
        self,
        problem: TrainingProblem,
        roles: slice,
        experiments: list[int],
        initial_weights: Weights,
        rate_multipliers: Sequence[float],
        schedule: torch.Tensor,
        min_z_score: float,
    ) -> None:
        self.roles = roles
        self.experiments = experiments
        self._config = problem.context.network
        self._trainer = problem.context.trainer
        self._data = problem.context.data
        self._schedule = schedule
        self._train_sampler = problem.train_sampler.select_members(roles, experiments)
        self._validation_sampler = problem.validation_sampler.select_members(roles, experiments)

        shard_weights = select_weights(initial_weights, roles, experiments)
        frozen_count = _count_frozen_layers(rate_multipliers)
        self.best_weights = shard_weights[frozen_count:]
        self._networks = create_network_batch(
            problem.select_experiments(experiments),
            roles,
            shard_weights[:frozen_count],
            self.best_weights,
            rate_multipliers[frozen_count:],
        )

        tied_axes = self._get_tied_axes(problem.stage.coupled)
        loss_weights = self._compute_loss_weights(has_tied_experiments=1 in tied_axes)
        self.early_stopping = EarlyStopping(
            monitored=needs_early_stopping(self._config, self._train_sampler.row_counts, self._config.steps),
            tied_axes=tied_axes,
            row_weights=loss_weights / self._validation_sampler.row_counts.clip(1),
            # A zero head is not pretrained, so any improvement on it is accepted.
            min_z_score=min_z_score if initial_weights[-1].any() else 0,
        )
        self.losses = np.stack([np.zeros(loss_weights.shape), np.full(loss_weights.shape, np.nan)])

        # A CUDA graph refers to these tensors, so they are only updated in place.
        self._loss_weights = self._data.to_tensor(np.ascontiguousarray(loss_weights))
        self._batch_losses = torch.zeros_like(self._loss_weights)
        self._next_step = torch.zeros((), dtype=torch.int64, device=self._data.device)
        self.graphs: dict[int, Callable[[], None]] = {}

    def run_steps(self, start_step: int, stop_step: int, validate: bool) -> None:
        """Take the steps from `start_step` to `stop_step`, and then update the best weights if `validate`."""
        is_monitored = self.early_stopping.monitored.any()
        if start_step == 0 and is_monitored:
            self._update_best_weights(0)
        is_active = self.early_stopping.is_active
        if not is_active.all():
            self._loss_weights.mul_(self._data.to_tensor(is_active))
        self._next_step.fill_(start_step)
        self._train_blocks(stop_step - start_step)
        self.losses[0, is_active] = self._batch_losses.cpu().numpy()[is_active]
        if validate and (is_monitored or self._trainer.is_observed):
            self._update_best_weights(stop_step)
        elif validate:
            self.best_weights = self._networks.get_weights(self._config.averaging)

    def state_dict(self) -> dict[str, Any]:
        """Return all that later steps depend on."""
        return {
            "networks": self._networks.state_dict(),
            "early_stopping": self.early_stopping.state_dict(),
            "best_weights": self.best_weights,
            "losses": torch.tensor(self.losses),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the result of `state_dict`."""
        self._networks.load_state_dict(state["networks"])
        self.early_stopping.load_state_dict(state["early_stopping"])
        self.best_weights = [layer.to(self._data.device) for layer in state["best_weights"]]
        self.losses = state["losses"].cpu().numpy()

    def _train_blocks(self, step_count: int) -> None:
        if not (self._trainer.uses_cuda_graphs and self._networks.supports_cuda_graphs):
            for start in range(0, step_count, _MAX_BLOCK_SIZE):
                self._train_block(min(_MAX_BLOCK_SIZE, step_count - start))
            return
        for block_size in _GRAPH_BLOCK_SIZES:
            block_count, step_count = divmod(step_count, block_size)
            for _ in range(block_count):
                self.graphs.setdefault(block_size, GraphedFunction(partial(self._train_block, block_size)))()

    def _train_block(self, block_size: int) -> None:
        """Take the next `block_size` steps, without reading from or copying to the device."""
        batch_size = self._config.batch_size
        steps = self._next_step + torch.arange(block_size, device=self._data.device)
        learning_rates, averaging_rates = self._schedule.index_select(1, steps)
        block = StepBlock(
            self._train_sampler.get_batches(self._next_step * batch_size, block_size, batch_size),
            self._loss_weights,
            learning_rates,
            averaging_rates if self._config.averaging else None,
        )
        self._batch_losses.copy_(self._networks.train_block(block))
        self._next_step.add_(block_size)

    def _get_tied_axes(self, is_coupled: bool) -> tuple[int, ...]:
        """Members stop together if they share a trainable layer or read each other's predictions."""
        role_count, experiment_count = self._train_sampler.row_counts.shape
        first_trainable_shape = self.best_weights[0].shape
        tied_axes = []
        if is_coupled or first_trainable_shape[0] < role_count:
            tied_axes.append(0)
        if first_trainable_shape[1] < experiment_count:
            tied_axes.append(1)
        return tuple(tied_axes)

    def _compute_loss_weights(self, has_tied_experiments: bool) -> np.ndarray:
        row_counts = self._train_sampler.row_counts
        if not has_tied_experiments:
            return np.where(row_counts > 0, 1.0, 0.0)
        # With equal weights, the smallest experiments would have too much influence on a shared layer.
        max_row_count = self._config.steps * self._config.batch_size / MAX_EPOCHS_WITHOUT_OVERFITTING
        effective_row_counts = row_counts.clip(max=max_row_count)
        return effective_row_counts / max(effective_row_counts.mean(), 1)

    def _update_best_weights(self, step: int) -> None:
        row_counts = self._validation_sampler.row_counts
        is_active = self.early_stopping.is_active
        row_losses = self._networks.compute_row_losses(self._validation_sampler, self._config.averaging)
        losses = mask_row_losses(row_losses, row_counts)
        self.losses[1, is_active] = (losses.sum(2) / row_counts.clip(1))[is_active]
        is_best = self.early_stopping.record_losses(losses, step / self._config.steps)
        if is_best.any():
            weights = self._networks.get_weights(self._config.averaging)
            self.best_weights = select_best_weights(is_best, weights, self.best_weights)
