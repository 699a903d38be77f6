"""TARNet. Importing this module loads PyTorch."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from catebench.core.storage import StorageSchema
from catebench.estimators.neural.learners.base import Learner
from catebench.nn.roles import FittedNetworks, NetworkFactory, Role, Stage

_EPSILON = 1e-8


@dataclass
class TARNet(Learner):
    """One outcome head per arm on a shared representation (Shalit, Johansson and Sontag 2017).

    The selected network computes the representation. Each arm has half of the total weight in the loss.

    Parameters
    ----------
    width : int
        The width of the representation, and of the heads' hidden layers.
    head_layers : int
        The number of hidden layers per head.
    normalize : bool
        Whether each row's representation has a root mean square of 1, so that shrinking it cannot evade a penalty.
    head_penalty, representation_penalty : float
        The coefficients of the sums of squared weights, before their division by the experiment's row count. The paper
        penalizes only the heads.
    """

    width: int = 16
    head_layers: int = 1
    normalize: bool = True
    head_penalty: float = 1.5
    representation_penalty: float = 1.5

    parameter_constraints: ClassVar = {
        "width": "integer >= 1 <= 8192",
        "head_layers": "integer >= 0 <= 16",
        "normalize": "boolean",
        "head_penalty": "number >= 0",
        "representation_penalty": "number >= 0",
    }
    storage_schema = StorageSchema(
        "learner/tarnet", 1, params=("width", "head_layers", "normalize", "head_penalty", "representation_penalty")
    )

    def build_module(self, make_network: NetworkFactory, input_shape: tuple[int, ...]) -> nn.Module:
        """Create the representation and both heads."""
        return TwoHeadModule(make_network(input_shape, self.width), self.width, self.head_layers, self.normalize)

    def make_stages(self, known_propensity: bool) -> list[Stage]:
        """Declare the regression of the observed outcome."""
        return [Stage((self.make_role(),))]

    def make_role(self) -> Role:
        """Weight a row by ``w / (2 u) + (1 - w) / (2 (1 - u))``, where u is the treated fraction."""
        return Role(
            "mu",
            target=lambda columns: columns.y,
            row_weight=lambda columns: 0.5 / (columns.treated_fraction + columns.w - 1).abs(),
            predicts_outcome=True,
            weight_penalties={"heads": self.head_penalty, "representation": self.representation_penalty},
        )

    def effect(self, networks: FittedNetworks) -> Tensor:
        """Return the difference of the two heads."""
        return networks.predict("mu", w=1) - networks.predict("mu", w=0)


class TwoHeadModule(nn.Module):
    """A `representation` of `width` features, under one ELU network per arm with `head_layers` hidden layers."""

    def __init__(self, representation: nn.Module, width: int, head_layers: int, normalize: bool) -> None:
        super().__init__()
        self.representation = representation
        self.normalize = normalize
        hidden_layers = [module for _ in range(head_layers) for module in (_LinearPair(width, width), nn.ELU())]
        self.heads = nn.Sequential(*hidden_layers, _LinearPair(width, 1))

    def forward(self, x: Tensor, w: Tensor) -> dict[str, Tensor]:
        """Return the output of each row's head, and the representation."""
        features = nn.functional.elu(self.representation(x))
        if self.normalize:
            features = features * ((features * features).mean(1, keepdim=True) + _EPSILON).rsqrt()
        control_output, treated_output = self.heads(features[None]).squeeze(2)
        return {"output": treated_output.where(w == 1, control_output), "features": features}


class _LinearPair(nn.Module):
    """One linear layer per arm, as a batched product. Inputs have shape (2 or 1, row_count, input_count)."""

    def __init__(self, input_count: int, output_count: int) -> None:
        super().__init__()
        bound = input_count**-0.5
        self.weight = nn.Parameter(torch.empty(2, input_count, output_count).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(2 * output_count).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight + self.bias.view(2, 1, -1)
