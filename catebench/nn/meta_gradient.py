"""Meta-training by gradient descent on the loss after a differentiable adaptation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from catebench.nn.autograd.loss import LossEvaluator
from catebench.nn.clipping import clip_gradients
from catebench.nn.loop import MemberLosses, TrainingLoop
from catebench.nn.problem import TrainingProblem
from catebench.nn.stopping import EarlyStopping, mask_row_losses, needs_early_stopping, select_best_weights
from catebench.nn.weights import ALL, Weights, expand_weights

_VALIDATION_TASK_COUNT = 8

# Receives a separate copy of the weights per task, and a twice differentiable function from such weights to the sum of
# the tasks' losses on their support batches. Returns the adapted weights.
Adaptation = Callable[[Weights, Callable[[Weights], Tensor]], Weights]


@dataclass(frozen=True)
class MetaGradient:
    """The settings of meta-training with Adam, whose learning rate follows the network's schedule.

    In each meta-step, tasks adapt to one batch each (the support), and are evaluated on their next one (the query).

    Parameters
    ----------
    adapt : callable
        An `Adaptation`. Its `repr` must identify its settings, as that of a method of a `Transfer` does.
    meta_step_count : int
        The number of outer updates.
    meta_batch_size : int
        The number of tasks per meta-step.
    rate_multiplier : float
        The peak learning rate, as a multiple of the network's.
    """

    adapt: Adaptation
    meta_step_count: int
    meta_batch_size: int
    rate_multiplier: float

    def train_meta_weights(self, problem: TrainingProblem) -> Weights:
        """Return one initialization per role, of shape (role_count, 1, ...), with `problem`'s experiments as tasks."""
        return problem.get_or_compute_weights(self, lambda: _MetaDescent(problem.add_name_prefix("meta"), self).fit())


class _MetaDescent(TrainingLoop):
    def __init__(self, problem: TrainingProblem, settings: MetaGradient) -> None:
        super().__init__(problem, settings.meta_step_count, problem.initialize_weights(shared=True), settings)
        network = problem.context.network
        self._settings = settings
        self._schedule = replace(network, steps=settings.meta_step_count)
        self._task_count = min(settings.meta_batch_size, problem.experiment_count)
        self._evaluator = LossEvaluator(problem, ALL, frozen_count=0)
        self._weights = [layer.clone().requires_grad_() for layer in self.initial_weights]
        self._best_weights = self.initial_weights
        self._optimizer = torch.optim.Adam(self._weights, fused=True)

        row_counts = problem.train_sampler.row_counts
        # A task's weight grows with the distinct rows of an episode, so that an arm of three rows has little influence.
        distinct_row_counts = row_counts.clip(max=2 * network.batch_size)
        self._task_weights = problem.context.data.to_tensor(distinct_row_counts / distinct_row_counts.max().clip(1))
        batch_count = settings.meta_step_count * self._task_count
        self._early_stopping = EarlyStopping(
            monitored=needs_early_stopping(network, row_counts.sum(1, keepdims=True), 2 * batch_count),
            tied_axes=(0,) if problem.stage.coupled else (),
            row_weights=np.ones((problem.role_count, 1)),
            min_z_score=0,
        )
        self._validation_tasks = np.argsort(-row_counts.sum(0), kind="stable")[:_VALIDATION_TASK_COUNT]

    def run_steps(self, stop_step: int, validate: bool) -> MemberLosses:
        return self.problem.context.executor.submit(self._run_meta_steps, stop_step, validate).result()

    def has_converged(self) -> bool:
        return self._early_stopping.should_stop

    def get_best_weights(self) -> Weights:
        return self._best_weights

    def get_state(self) -> dict[str, Any]:
        return {
            "weights": [layer.detach() for layer in self._weights],
            "best_weights": self._best_weights,
            "optimizer": self._optimizer.state_dict(),
            "early_stopping": self._early_stopping.state_dict(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        for layer, stored_layer in zip(self._weights, state["weights"], strict=True):
            layer.detach().copy_(stored_layer)
        self._best_weights = [layer.to(self._task_weights.device) for layer in state["best_weights"]]
        self._optimizer.load_state_dict(state["optimizer"])
        self._early_stopping.load_state_dict(state["early_stopping"])

    def _run_meta_steps(self, stop_step: int, validate: bool) -> MemberLosses:
        batch_losses = np.ma.masked_all((self.problem.role_count, 1))
        held_out_losses = batch_losses
        with sdpa_kernel(SDPBackend.MATH):  # the other attention kernels have no second derivative
            for step in range(self.step, stop_step):
                batch_losses = self._run_meta_step(step)
            if validate:
                held_out_losses = self._update_best_weights(stop_step)
        return MemberLosses(batch_losses, held_out_losses)

    def _run_meta_step(self, step: int) -> np.ma.MaskedArray:
        # Tasks are scheduled round-robin, and each episode of a task reads its next rows.
        episodes, tasks = np.divmod(
            step * self._task_count + np.arange(self._task_count), self.problem.experiment_count
        )
        support_rows, query_rows = self._get_batches(tasks, episodes)
        adapted_weights = self._adapt(support_rows, step)
        stack = self._evaluator.stack
        losses, buffers = self._evaluator.compute_batch_losses(stack.split_weights(adapted_weights), query_rows, step)
        task_weights = self._task_weights[:, tasks]
        gradients = torch.autograd.grad(losses, self._weights, task_weights / len(tasks), materialize_grads=True)
        gradients = tuple(gradient.contiguous() for gradient in gradients)
        layers = stack.split_weights([layer.detach() for layer in self._weights])
        decay_rates = self._evaluator.compute_decay_rates(layers, query_rows, task_weights / len(tasks))
        for part, rates, values in zip(stack.split_weights(list(gradients)), decay_rates, layers, strict=False):
            part.parameters.addcmul_(rates, values.parameters)
        clip_gradients(self.problem, list(gradients))
        for layer, gradient in zip(self._weights, gradients, strict=True):
            layer.grad = gradient
        self._optimizer.param_groups[0]["lr"] = self._settings.rate_multiplier * self._schedule.get_learning_rate(step)
        self._optimizer.step()
        stack.store_buffers(layers, buffers, task_weights)
        return np.ma.array(losses.detach().cpu().numpy(), mask=self.problem.train_sampler.row_counts[:, tasks] == 0)

    def _get_batches(self, tasks: np.ndarray, episodes: np.ndarray) -> Tensor:
        batch_size = self.problem.context.network.batch_size
        device = self._task_weights.device
        start_rows = torch.as_tensor(2 * batch_size * episodes, device=device)
        return self.problem.train_sampler.get_batches(start_rows, 2, batch_size, torch.as_tensor(tasks, device=device))

    def _adapt(self, support_rows: Tensor, step: int) -> Weights:
        weights = expand_weights(self._weights, *support_rows.shape[:2])
        return self._settings.adapt(weights, partial(self._sum_losses, support_rows, step))

    def _sum_losses(self, row_indices: Tensor, step: int, weights: Weights) -> Tensor:
        layers = self._evaluator.stack.split_weights(weights)
        # A negative step gives the support other dropout masks than the query.
        return self._evaluator.compute_batch_losses(layers, row_indices, -1 - step)[0].sum()

    def _update_best_weights(self, step: int) -> np.ma.MaskedArray:
        """Keep each role's weights unless early stopping rejects them, and return its loss after adapting."""
        loss_sums = np.zeros(self.problem.role_count)
        for tasks in np.array_split(self._validation_tasks, -(-len(self._validation_tasks) // self._task_count)):
            support_rows, _ = self._get_batches(tasks, np.zeros_like(tasks))
            layers = self._evaluator.stack.split_weights(self._adapt(support_rows, 0))
            sampler = self.problem.validation_sampler.select_members(ALL, tasks)
            row_losses = self._evaluator.evaluate_rows(layers, sampler.get_all_rows())
            loss_sums += mask_row_losses(row_losses, sampler.row_counts).sum((1, 2))
        row_counts = self.problem.validation_sampler.row_counts[:, self._validation_tasks].sum(1)
        losses = np.ma.array(loss_sums / row_counts.clip(1), mask=row_counts == 0)[:, None]
        is_best = self._early_stopping.record_losses(losses.data[..., None], step / self.step_count)
        weights = [layer.detach().clone() for layer in self._weights]
        self._best_weights = select_best_weights(is_best, weights, self._best_weights)
        return losses
