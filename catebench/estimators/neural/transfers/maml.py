"""``transfer=maml``."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from catebench.core.storage import StorageSchema
from catebench.estimators.neural.transfers.base import Transfer
from catebench.nn.meta_gradient import MetaGradient
from catebench.nn.problem import TrainingProblem
from catebench.nn.training import train_networks
from catebench.nn.weights import Weights, expand_weights


@dataclass
class MAML(Transfer):
    """Model-agnostic meta-learning per role, with experiments as tasks (Finn, Abbeel and Levine 2017, Algorithm 2).

    Parameters
    ----------
    meta_steps : int
        The number of outer Adam steps.
    inner_steps : int
        The number of gradient steps per task and meta-step.
    inner_learning_rate : float
        The step size of those steps and of fine-tuning, the paper's alpha.
    outer_rate : float
        The outer learning rate, as a multiple of ``network.learning_rate``.
    meta_batch : int
        The number of tasks per meta-step.
    first_order : bool
        Whether the outer gradient omits the second derivatives.
    max_gradient_norm : float, optional
        Clips the gradient of the inner steps and of fine-tuning, which diverge in wide networks. None in the paper.
    """

    meta_steps: int = 400
    inner_steps: int = 1
    inner_learning_rate: float = 0.01
    outer_rate: float = 1.0
    meta_batch: int = 4
    first_order: bool = False
    max_gradient_norm: float | None = 10.0

    parameter_constraints: ClassVar = {
        "meta_steps": "integer >= 1",
        "inner_steps": "integer >= 1 <= 100",
        "inner_learning_rate": "number > 0",
        "outer_rate": "number > 0",
        "meta_batch": "integer >= 1",
        "first_order": "boolean",
        "max_gradient_norm": "null or number > 0",
    }
    storage_schema = StorageSchema(
        "transfer/maml",
        1,
        params=(
            "meta_steps",
            "inner_steps",
            "inner_learning_rate",
            "outer_rate",
            "meta_batch",
            "first_order",
            "max_gradient_norm",
        ),
    )

    def pretrain(self, sources: TrainingProblem, previous_weights: Weights | None) -> Weights:
        """Minimize each role's loss after `take_inner_steps`."""
        meta_gradient = MetaGradient(self.take_inner_steps, self.meta_steps, self.meta_batch, self.outer_rate)
        return meta_gradient.train_meta_weights(sources)

    def take_inner_steps(self, weights: Weights, compute_loss: Callable[[Weights], Tensor]) -> Weights:
        """Descend `compute_loss` from `weights`, so that the result is differentiable with respect to them."""
        for _ in range(self.inner_steps):
            gradients = torch.autograd.grad(
                compute_loss(weights), weights, create_graph=not self.first_order, materialize_grads=True
            )
            rates = self._compute_step_sizes(gradients)
            weights = [layer - rates * gradient for layer, gradient in zip(weights, gradients, strict=True)]
        return weights

    def finetune(self, targets: TrainingProblem, pretrained_weights: Weights) -> Weights:
        """Continue the inner gradient descent in each experiment, until early stopping ends it."""
        problem = targets.replace_network_settings(optimizer="sgd", learning_rate=self.inner_learning_rate)
        if problem.context.trainer.gradient_clip_val is None:
            problem = problem.replace_trainer_settings(
                gradient_clip_val=self.max_gradient_norm, gradient_clip_algorithm="norm"
            )
        return train_networks(problem, expand_weights(pretrained_weights, *targets.shape))

    def _compute_step_sizes(self, gradients: Sequence[Tensor]) -> Tensor | float:
        if self.max_gradient_norm is None:
            return self.inner_learning_rate
        squared_norms = torch.stack([gradient.detach().square().sum((2, 3), keepdim=True) for gradient in gradients])
        return self.inner_learning_rate * (self.max_gradient_norm / squared_norms.sum(0).sqrt()).clamp(max=1)
