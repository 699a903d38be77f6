"""Slow-Fast Reptile (Künzel et al. 2018, Algorithm 11): an initialization from which a few steps fit any task."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from catebench.nn.backend import NetworkBatch, create_network_batch
from catebench.nn.batches import StepBlock
from catebench.nn.graphs import GraphedFunction
from catebench.nn.loop import MemberLosses, TrainingLoop
from catebench.nn.problem import TrainingProblem
from catebench.nn.sharding import get_shard_count
from catebench.nn.stopping import EarlyStopping, mask_row_losses, needs_early_stopping, select_best_weights
from catebench.nn.weights import ALL, Weights, expand_weights

_VALIDATION_TASK_COUNT = 8
_MAX_INNER_STEPS_PER_GRAPH = 256  # the time and the memory of a capture grow with its length

T = TypeVar("T")


@dataclass(frozen=True)
class Reptile:
    """The settings of meta-training.

    In each meta-step, `meta_batch_size` tasks adapt in parallel from the meta-weights, which then move toward the
    average of the adapted weights. As in Nichol et al. 2018, the inner Adam has no momentum, which would leak from one
    task into the next, and its second moments persist between tasks.

    Parameters
    ----------
    meta_step_count : int
        The number of outer updates.
    inner_step_count : int
        The number of Adam steps per task and meta-step.
    inner_rate_multiplier : float
        The inner learning rate, as a multiple of the network's.
    meta_batch_size : int
        The number of tasks per meta-step.
    outer_rates : pair of float
        The initial outer step sizes of the first layer and of the head, with a geometric series between them. They
        decay linearly to zero.
    shares_trunk : bool
        Whether the roles share the meta-weights below the head, which then move by the mean of the roles' updates.
    averaging : bool
        Whether the validated and returned weights are a moving average over about the last fifth of the meta-steps.
    """

    meta_step_count: int
    inner_step_count: int
    inner_rate_multiplier: float
    meta_batch_size: int
    outer_rates: Sequence[float]
    shares_trunk: bool = False
    averaging: bool = False

    def train_meta_weights(self, problem: TrainingProblem) -> Weights:
        """Return one initialization per role, of shape (role_count, 1, ...), with `problem`'s experiments as tasks."""
        return problem.get_or_compute_weights(self, lambda: _MetaTraining(problem.add_name_prefix("meta"), self).fit())


class _MetaTraining(TrainingLoop):
    """Runs the meta-steps of `settings` on `problem`. A meta-step neither reads from nor copies to the device."""

    def __init__(self, problem: TrainingProblem, settings: Reptile) -> None:
        initial_weights = problem.initialize_weights(shared=True)
        if settings.shares_trunk:
            initial_weights[:-1] = [layer[:1] for layer in initial_weights[:-1]]
        super().__init__(problem, settings.meta_step_count, initial_weights, settings)
        data = problem.context.data
        network = problem.context.network
        self._settings = settings
        self._meta_weights = [layer.clone() for layer in self.initial_weights]
        self._averaged_weights = [layer.clone() if settings.averaging else layer for layer in self._meta_weights]
        self._best_weights = self.initial_weights
        self._rows_per_episode = settings.inner_step_count * network.batch_size
        inner_rate = settings.inner_rate_multiplier * network.learning_rate
        self._inner_rates = data.to_tensor(np.full(settings.inner_step_count, inner_rate))
        self._outer_rates = np.geomspace(settings.outer_rates[0], settings.outer_rates[1], problem.layer_count).tolist()

        role_count, task_count = problem.shape
        meta_batch_size = min(settings.meta_batch_size, task_count)
        shard_count = get_shard_count(problem, role_count * meta_batch_size, meta_batch_size)
        self._shard_sizes = []
        self._shards = []
        for positions in np.array_split(range(meta_batch_size), shard_count):
            # Each episode replaces these experiments with its tasks.
            shard_problem = problem.select_experiments(positions.tolist())
            weights = expand_weights(self.initial_weights, *shard_problem.shape)
            self._shards.append(
                create_network_batch(shard_problem, ALL, [], weights, [1.0] * len(weights), momentum=0.0)
            )
            self._shard_sizes.append(len(positions))

        # A task's weight grows with the distinct rows of an episode, so that an arm of three rows has little influence.
        row_counts = problem.train_sampler.row_counts
        distinct_row_counts = row_counts.clip(max=self._rows_per_episode)
        task_weights = distinct_row_counts / distinct_row_counts.max(1, keepdims=True).clip(1)
        self._task_weights = data.to_tensor(task_weights / meta_batch_size)
        self._loss_weights = data.to_tensor(row_counts > 0)

        # Tasks are scheduled round-robin, and each episode of a task reads its next rows.
        episodes, tasks = np.divmod(np.arange(self.step_count * meta_batch_size), task_count)
        self._scheduled_tasks = tasks.reshape(self.step_count, meta_batch_size)
        start_rows = episodes.reshape(self.step_count, meta_batch_size) * self._rows_per_episode
        self._schedule = torch.as_tensor(np.stack([self._scheduled_tasks, start_rows]), device=data.device)
        self._next_step = torch.zeros(1, dtype=torch.int64, device=data.device)
        self._batch_losses = data.to_tensor(np.zeros((role_count, meta_batch_size)))
        self._graph: GraphedFunction | None = None

        total_step_count = settings.meta_step_count * settings.inner_step_count * meta_batch_size
        self._early_stopping = EarlyStopping(
            monitored=needs_early_stopping(network, row_counts.sum(1, keepdims=True), total_step_count),
            tied_axes=(0,) if problem.stage.coupled or settings.shares_trunk else (),
            row_weights=np.ones((role_count, 1)),
            min_z_score=0,
        )
        validation_batch_count = max(1, min(_VALIDATION_TASK_COUNT, task_count) // meta_batch_size)
        largest_tasks = np.argsort(-row_counts.sum(0), kind="stable")[: validation_batch_count * meta_batch_size]
        self._validation_tasks = largest_tasks.reshape(-1, meta_batch_size)

    def run_steps(self, stop_step: int, validate: bool) -> MemberLosses:
        if len(self._shards) > 1:
            return self._run_meta_steps(stop_step, validate)
        # One submission for all steps, because waking a thread can cost a whole meta-step.
        return self.problem.context.executor.submit(self._run_meta_steps, stop_step, validate).result()

    def teardown(self, stage: str) -> None:
        self._graph = None  # frees its memory without waiting for the garbage collector

    def has_converged(self) -> bool:
        return self._early_stopping.should_stop

    def get_best_weights(self) -> Weights:
        return self._best_weights

    def get_state(self) -> dict[str, Any]:
        return {
            "shards": [shard.state_dict() for shard in self._shards],
            "early_stopping": self._early_stopping.state_dict(),
            "meta_weights": self._meta_weights,
            "averaged_weights": self._averaged_weights,
            "best_weights": self._best_weights,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        for shard, shard_state in zip(self._shards, state["shards"], strict=True):
            shard.load_state_dict(shard_state)
        self._early_stopping.load_state_dict(state["early_stopping"])
        for layer, stored_layer in zip(
            self._meta_weights + self._averaged_weights, state["meta_weights"] + state["averaged_weights"], strict=True
        ):
            layer.copy_(stored_layer)
        self._best_weights = [layer.to(self._next_step.device) for layer in state["best_weights"]]

    def _run_meta_steps(self, stop_step: int, validate: bool) -> MemberLosses:
        uses_graph = (
            self.problem.context.trainer.uses_cuda_graphs
            and self._shards[0].supports_cuda_graphs
            and self._settings.inner_step_count <= _MAX_INNER_STEPS_PER_GRAPH
        )
        if uses_graph and self._graph is None:
            self._graph = GraphedFunction(self._run_meta_step)
        run_meta_step = self._graph or self._run_meta_step
        self._next_step.fill_(self.step)
        for _ in range(self.step, stop_step):
            run_meta_step()
        row_counts = self.problem.train_sampler.row_counts[:, self._scheduled_tasks[stop_step - 1]]
        batch_losses = np.ma.array(self._batch_losses.cpu().numpy(), mask=row_counts == 0, copy=True)
        held_out_losses = self._update_best_weights(stop_step) if validate else np.ma.masked_all((len(row_counts), 1))
        return MemberLosses(batch_losses, held_out_losses)

    def _run_meta_step(self) -> None:
        tasks, start_rows = self._schedule.index_select(1, self._next_step)[:, 0]
        adapt_to_tasks = partial(self._adapt_to_tasks, self._meta_weights)
        shard_losses, shard_weights = zip(*self._map_shards(adapt_to_tasks, tasks, start_rows), strict=True)
        torch.cat(shard_losses, 1, out=self._batch_losses)
        decay = 1 - self._next_step / self.step_count
        task_weights = (self._task_weights.index_select(1, tasks) * decay)[..., None, None]
        for layer, outer_rate, *adapted_parts in zip(
            self._meta_weights, self._outer_rates, *shard_weights, strict=True
        ):
            adapted_layer = adapted_parts[0] if len(adapted_parts) == 1 else torch.cat(adapted_parts, 1)
            update = (task_weights * (adapted_layer - layer)).sum_to_size(layer.shape)
            layer.add_(update, alpha=outer_rate * len(layer) / len(adapted_layer))
        self._next_step.add_(1)
        if self._settings.averaging:
            for averaged_layer, layer in zip(self._averaged_weights, self._meta_weights, strict=True):
                averaged_layer.lerp_(layer, 5 / (self._next_step + 4))

    def _adapt_to_tasks(
        self, weights: Weights, shard: NetworkBatch, tasks: Tensor, start_rows: Tensor
    ) -> tuple[Tensor, Weights]:
        """Run one episode per task from `weights`, and return the last losses and the adapted weights."""
        batch_size = self.problem.context.network.batch_size
        batches = self.problem.train_sampler.get_batches(start_rows, len(self._inner_rates), batch_size, tasks)
        shard.load_weights(weights)
        losses = shard.train_block(StepBlock(batches, self._loss_weights.index_select(1, tasks), self._inner_rates))
        return losses, shard.get_weights()

    def _update_best_weights(self, step: int) -> np.ma.MaskedArray:
        """Keep each role's meta-weights unless early stopping rejects them, and return its validation loss if known."""
        weights = [layer.clone() for layer in self._averaged_weights]
        if self._early_stopping.monitored.any():
            losses = self._compute_validation_losses()
            is_best = self._early_stopping.record_losses(losses.data[..., None], step / self.step_count)
            self._best_weights = select_best_weights(is_best, weights, self._best_weights)
            return losses
        self._best_weights = weights
        if not self.problem.context.trainer.is_observed:
            return np.ma.masked_all((self.problem.role_count, 1))
        # Validation episodes advance the optimizer, which a loss that is only logged must not do.
        states = deepcopy([shard.state_dict() for shard in self._shards])
        losses = self._compute_validation_losses()
        for shard, state in zip(self._shards, states, strict=True):
            shard.load_state_dict(state)
        return losses

    def _compute_validation_losses(self) -> np.ma.MaskedArray:
        """Return each role's validation loss after adapting to the largest tasks, of shape (role_count, 1)."""
        loss_sums = [
            loss_sum
            for tasks in torch.as_tensor(self._validation_tasks, device=self._next_step.device)
            for loss_sum in self._map_shards(self._sum_adapted_losses, tasks, torch.zeros_like(tasks))
        ]
        row_counts = self.problem.validation_sampler.row_counts[:, self._validation_tasks.ravel()].sum(1)
        return np.ma.array(np.sum(loss_sums, 0) / row_counts.clip(1), mask=row_counts == 0)[:, None]

    def _sum_adapted_losses(self, shard: NetworkBatch, tasks: Tensor, start_rows: Tensor) -> np.ndarray:
        sampler = self.problem.validation_sampler.select_members(ALL, tasks.tolist())
        self._adapt_to_tasks(self._averaged_weights, shard, tasks, start_rows)
        return mask_row_losses(shard.compute_row_losses(sampler), sampler.row_counts).sum((1, 2))

    def _map_shards(
        self, function: Callable[[NetworkBatch, Tensor, Tensor], T], tasks: Tensor, start_rows: Tensor
    ) -> list[T]:
        """Call `function` on every shard, with its part of the meta-batch."""
        if len(self._shards) == 1:
            return [function(self._shards[0], tasks, start_rows)]
        parts = (tasks.split(self._shard_sizes), start_rows.split(self._shard_sizes))
        return list(self.problem.context.executor.map(function, self._shards, *parts))
