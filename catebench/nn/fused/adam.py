"""The constants of Adam that every implementation of the fused backend shares."""

import torch
from torch import Tensor

DEFAULT_BETA1 = 0.9
BETA2 = 0.999
EPSILON = 1e-8


def compute_adam_coefficients(learning_rates: Tensor, step_counts: Tensor, beta1: float) -> tuple[Tensor, Tensor]:
    """Fold the bias corrections into the update ``step_size * first_moment / (sqrt(second_moment) + epsilon)``.

    Parameters
    ----------
    learning_rates : float32 Tensor of shape (step_count,)
        The learning rate of each step.
    step_counts : int64 Tensor of shape (step_count,)
        The number of each step, counted from 1.
    beta1 : float
        The decay of the first moment.

    Returns
    -------
    step_sizes, epsilons : float32 Tensor of shape (step_count,)
    """
    counts = step_counts.double()
    second_correction = (1 - torch.pow(BETA2, counts)).sqrt_().float()
    step_sizes = learning_rates * second_correction
    if beta1:
        step_sizes /= 1 - torch.pow(beta1, counts)
    return step_sizes, second_correction * EPSILON
