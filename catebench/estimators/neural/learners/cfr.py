"""Counterfactual regression. Importing this module loads PyTorch."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from catebench.core.storage import StorageSchema
from catebench.estimators.neural.learners.tarnet import TARNet
from catebench.nn.roles import Columns, Role

_SINKHORN_ITERATION_COUNT = 10
_SINKHORN_SHARPNESS = 10.0  # the inverse of the entropic regularization, in units of the mean distance
_EPSILON = 1e-8  # keeps the gradient of a zero distance finite


@dataclass
class CFR(TARNet):
    """`TARNet`, with a penalty on the distance between the arms' representations (Shalit et al. 2017, Algorithm 1).

    Parameters
    ----------
    imbalance_penalty : float
        The coefficient of the distance, the paper's alpha.
    distance : {"wasserstein", "mmd"}
        The integral probability metric: Sinkhorn's approximation, or the maximum mean discrepancy of a linear kernel.
    """

    imbalance_penalty: float = 0.1
    distance: str = "wasserstein"

    parameter_constraints: ClassVar = {
        **TARNet.parameter_constraints,
        "imbalance_penalty": "number >= 0",
        "distance": "one of wasserstein, mmd",
    }
    storage_schema = StorageSchema(
        "learner/cfr",
        1,
        params=(
            "width",
            "head_layers",
            "normalize",
            "head_penalty",
            "representation_penalty",
            "imbalance_penalty",
            "distance",
        ),
    )

    def make_role(self) -> Role:
        """Add `compute_penalty` to the loss of `TARNet`."""
        return replace(super().make_role(), penalty=self.compute_penalty)

    def compute_penalty(self, outputs: dict[str, Tensor], columns: Columns) -> Tensor:
        """Return the scaled distance between the arms of a batch, which is 0 if it has only one."""
        arm_masks = torch.stack([1 - columns.w, columns.w])
        arm_sizes = arm_masks.sum(1, keepdim=True)
        masses = (arm_masks / arm_sizes.clamp(min=1)).where(arm_sizes.min() > 0, 0)
        compute_distance = compute_wasserstein_distance if self.distance == "wasserstein" else compute_linear_mmd
        distance = compute_distance(outputs["features"] / self.width**0.5, masses[0], masses[1])
        return self.imbalance_penalty * distance


def compute_linear_mmd(points: Tensor, first_masses: Tensor, second_masses: Tensor) -> Tensor:
    """Return twice the distance between the means of two distributions on `points`, of shape (row_count, width)."""
    return 2 * (((first_masses - second_masses) @ points).square().sum() + _EPSILON).sqrt()


def compute_wasserstein_distance(points: Tensor, first_masses: Tensor, second_masses: Tensor) -> Tensor:
    """Approximate the transport cost between two distributions on `points`. The plan is constant in the gradient."""
    squared_norms = points.square().sum(1)
    distances = ((squared_norms[:, None] + squared_norms - 2 * points @ points.T).relu() + _EPSILON).sqrt()
    costs = distances.detach()
    mean_cost = first_masses @ costs @ second_masses + _EPSILON
    kernel = (-_SINKHORN_SHARPNESS * costs / mean_cost).clamp(min=-30).exp()
    first_scales = first_masses
    for _ in range(_SINKHORN_ITERATION_COUNT):
        second_scales = second_masses / (first_scales @ kernel).clamp(min=1e-30)
        first_scales = first_masses / (second_scales @ kernel).clamp(min=1e-30)
    return first_scales @ (kernel * distances) @ second_scales
