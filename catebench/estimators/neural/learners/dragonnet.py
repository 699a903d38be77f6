"""DragonNet. Importing this module loads PyTorch."""

from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor, nn

from catebench.core.storage import StorageSchema
from catebench.estimators.neural.learners.tarnet import TARNet, TwoHeadModule
from catebench.nn.roles import Columns, NetworkFactory, Role

_MIN_PROPENSITY = 0.01


@dataclass
class DragonNet(TARNet):
    """`TARNet`'s module with a propensity head and targeted regularization (Shi, Blei and Veitch 2019).

    With outcome heads Q and propensity g, the targeted prediction is ``Q + epsilon * (w / g - (1 - w) / (1 - g))``.
    The effect is the difference of Q: the correction targets the average effect, and adds noise to a row's. All rows
    have the same weight. The paper's form has ``normalize=False``.

    Parameters
    ----------
    propensity_penalty : float
        The coefficient of the treatment's cross-entropy, the paper's alpha.
    targeted_penalty : float
        The coefficient of the targeted prediction's squared error, the paper's beta. With 0, epsilon stays 0.
    """

    propensity_penalty: float = 1.0
    targeted_penalty: float = 1.0

    parameter_constraints: ClassVar = {
        **TARNet.parameter_constraints,
        "propensity_penalty": "number >= 0",
        "targeted_penalty": "number >= 0",
    }
    storage_schema = StorageSchema(
        "learner/dragonnet",
        1,
        params=(
            "width",
            "head_layers",
            "normalize",
            "head_penalty",
            "representation_penalty",
            "propensity_penalty",
            "targeted_penalty",
        ),
    )

    def build_module(self, make_network: NetworkFactory, input_shape: tuple[int, ...]) -> nn.Module:
        """Create the representation and the three heads."""
        return _ThreeHeadModule(make_network(input_shape, self.width), self.width, self.head_layers, self.normalize)

    def make_role(self) -> Role:
        """Add `compute_penalty` to the unweighted loss of the outcome."""
        return replace(super().make_role(), row_weight=None, penalty=self.compute_penalty)

    def compute_penalty(self, outputs: dict[str, Tensor], columns: Columns) -> Tensor:
        """Return the propensity's loss plus the targeted regularization."""
        propensity_loss = nn.functional.softplus((1 - 2 * columns.w) * outputs["propensity_logit"]).mean()
        targeted_loss = (columns.y - outputs["output"] - outputs["correction"]).square().mean()
        return self.propensity_penalty * propensity_loss + self.targeted_penalty * targeted_loss


class _ThreeHeadModule(TwoHeadModule):
    def __init__(self, representation: nn.Module, width: int, head_layers: int, normalize: bool) -> None:
        super().__init__(representation, width, head_layers, normalize)
        self.propensity_head = nn.Linear(width, 1)
        self.epsilon = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor, w: Tensor) -> dict[str, Tensor]:
        outputs = super().forward(x, w)
        logit = self.propensity_head(outputs["features"]).squeeze(1)
        propensity = logit.sigmoid().clamp(_MIN_PROPENSITY, 1 - _MIN_PROPENSITY)
        # The denominator is g for a treated row, and -(1 - g) for a control.
        return outputs | {"propensity_logit": logit, "correction": self.epsilon / (propensity + w - 1)}
