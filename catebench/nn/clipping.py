"""Gradient clipping that keeps independent members independent."""

import torch

from catebench.nn.problem import TrainingProblem
from catebench.nn.weights import Weights

_NORM_EPSILON = 1e-6  # as in `torch.nn.utils.clip_grad_norm_`


def clip_gradients(problem: TrainingProblem, gradients: Weights) -> None:
    """Apply the trainer's ``gradient_clip_val``, if it is set, in place.

    Parameters
    ----------
    problem : TrainingProblem
        The settings.
    gradients : Weights
        The gradient of each trainable layer. Members that share a layer have one norm, and all others their own.
    """
    trainer = problem.context.trainer
    limit = trainer.gradient_clip_val
    if limit is None:
        return
    if trainer.gradient_clip_algorithm == "value":
        for gradient in gradients:
            gradient.clamp_(-limit, limit)
        return
    shared_axes = [axis for axis in (0, 1) if any(gradient.shape[axis] == 1 for gradient in gradients)]
    squared_norms = [gradient.square().sum([*shared_axes, 2, 3], keepdim=True) for gradient in gradients]
    scales = (limit / (torch.stack(squared_norms).sum(0).sqrt() + _NORM_EPSILON)).clamp(max=1)
    for gradient in gradients:
        gradient.mul_(scales)
