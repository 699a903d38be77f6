"""Losses per row, and the logit link. Importing this module does not load PyTorch."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

_MIN_BASE_RATE = 1e-4  # a constant outcome has no finite logit


def compute_squared_error(output: Tensor, target: Tensor) -> Tensor:
    """Return the squared difference of `output` and `target`, which have the same shape."""
    return (output - target).square()


def compute_cross_entropy(logit: Tensor, probability: Tensor) -> Tensor:
    """Return the binary cross-entropy. It is linear in `probability`, so an unbiased pseudo-outcome is valid too."""
    return logit.logaddexp(logit.new_zeros(())) - probability * logit


def compute_logit(output: Tensor, y_center: Tensor) -> Tensor:
    """Interpret a network's `output` as an offset from the logit of the outcome's mean, `y_center`."""
    return output + y_center.logit(_MIN_BASE_RATE)


def invert_logit_link(output: Tensor, y_center: Tensor, y_scale: Tensor) -> Tensor:
    """Convert the `output` of a role with the logit link to the standardized outcome that it predicts."""
    return (compute_logit(output, y_center).sigmoid() - y_center) / y_scale
