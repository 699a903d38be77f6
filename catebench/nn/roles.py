"""The regressions that a neural learner declares. Importing this module does not load PyTorch.

A declaration is independent of the optimizer, and of which experiments are sources or targets.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Literal, Protocol, runtime_checkable

if TYPE_CHECKING:
    from torch import Tensor, nn

OUTPUT_KEY = "output"  # of a module's results, the one that a role's loss compares with its target

# Creates a newly initialized module from the shape of one row's covariates and the number of outputs per row.
NetworkFactory = Callable[[tuple[int, ...], int], "nn.Module"]


class Columns(SimpleNamespace):
    """The inputs of a role's formulas: tensors of shape (row_count,), without gradients.

    Each role of an earlier stage, or of the same coupled stage, adds its predictions as an attribute under its name.

    Attributes
    ----------
    y : Tensor
        The standardized outcome.
    w : Tensor
        1 for treated, 0 for control.
    treated_fraction : Tensor
        The fraction of treated rows in the row's experiment.
    propensity : Tensor
        The probability of treatment. Present only if it is known.
    """


@dataclass(frozen=True)
class Role:
    """One network per experiment, whose loss on a row is ``row_weight * loss(output, target)``.

    Parameters
    ----------
    name : str
        Identifies the network and its predictions. It seeds the initial weights, and is stored in model files.
    target : callable
        Computes the regression target from `Columns`.
    row_weight : callable, optional
        Computes each row's weight from `Columns`. Defaults to 1.
    arm : {0, 1}, optional
        Train on the rows of this arm only.
    predicts_outcome : bool
        Whether a head that was pretrained on outcomes is a suitable initialization, and `Network.loss` applies.
    loss : callable, optional
        A differentiable function of the output and the target, with one value per row. Defaults to the squared error.
    link : {"identity", "logit"}
        With ``"logit"``, for outcomes between 0 and 1, `loss` receives a logit and the target in the outcome's units.
        `target` and the role's predictions remain standardized.
    penalty : callable, optional
        A differentiable scalar that is added to the mean loss of a training batch, but not to the validation loss. It
        receives the dict of the module's results, with the prediction under ``"output"``, and the batch's `Columns`.
    weight_penalties : mapping, optional
        An L2 coefficient per submodule of a `BuildsModule` learner's module. It applies to the sum of squares of the
        weight matrices and kernels, and is divided by the number of rows in the experiments that train them.
    """

    name: str
    target: Callable[[Columns], Tensor]
    row_weight: Callable[[Columns], Tensor] | None = None
    arm: Literal[0, 1] | None = None
    predicts_outcome: bool = False
    loss: Callable[[Tensor, Tensor], Tensor] | None = None
    link: Literal["identity", "logit"] = "identity"
    penalty: Callable[[dict[str, Tensor], Columns], Tensor] | None = None
    weight_penalties: Mapping[str, float] | None = None

    @property
    def has_squared_loss(self) -> bool:
        """Whether the role is a weighted least-squares regression."""
        return self.loss is None and self.link == "identity" and self.penalty is None and not self.weight_penalties


@dataclass(frozen=True)
class Stage:
    """Roles that are trained together.

    Parameters
    ----------
    roles : tuple of Role
        The networks to train.
    coupled : bool
        Whether the roles read the same batch, and each other's current predictions.
    oversample_minority_arm : bool
        Whether batches may oversample the smaller arm. Set it only if the minimizer of the loss does not depend on
        the arms' proportions.
    fold_count : int
        Above 1, the stage is cross-fitted: later stages get out-of-fold predictions, and `Learner.effect` cannot use
        its roles.
    """

    roles: tuple[Role, ...]
    coupled: bool = False
    oversample_minority_arm: bool = False
    fold_count: int = 1


class FittedNetworks(Protocol):
    """A learner's trained networks for one experiment, bound to the rows to predict.

    Attributes
    ----------
    treated_fraction : float
        The fraction of treated rows in the experiment's training data.
    """

    treated_fraction: float

    def predict(self, role_name: str, w: int = 0, key: str = OUTPUT_KEY) -> Tensor:
        """Return a role's prediction, of shape (row_count,), or the result `key` of a `BuildsModule` learner's module.

        `w` is the treatment input, if the networks have one.
        """


@runtime_checkable
class BuildsModule(Protocol):
    """A learner that composes the module of its roles, such as several heads on one representation."""

    def build_module(self, make_network: NetworkFactory, input_shape: tuple[int, ...]) -> nn.Module:
        """Create a newly initialized module. `make_network` creates the network that the user selected.

        The module is called with covariates of shape (row_count, *input_shape) and treatments of shape (row_count,).
        It returns a dict of tensors with the output, of shape (row_count,), under ``"output"``. The other entries are
        available to `Role.penalty` and `FittedNetworks.predict`.
        """


def make_outcome_role(name: str, arm: Literal[0, 1] | None = None) -> Role:
    """Create the regression of the observed outcome on the covariates, in one `arm` or in both."""
    return Role(name, lambda columns: columns.y, arm=arm, predicts_outcome=True)


def make_propensity_roles(known_propensity: bool) -> tuple[Role, ...]:
    """Create the roles that `get_propensity` needs in an earlier stage: none if the propensity is known."""
    if known_propensity:
        return ()
    # The network predicts the deviation from the treated fraction, so its zero head starts at that fraction.
    return (Role("tilt", lambda columns: columns.w - columns.treated_fraction),)


def get_propensity(columns: Columns) -> Tensor:
    """Return the known or the estimated probability of treatment.

    An estimate is clipped so that each arm's probability is at least a tenth of the arm's fraction of the rows, which
    bounds the inverse propensity weights.
    """
    if hasattr(columns, "propensity"):
        return columns.propensity
    treated_fraction = columns.treated_fraction
    return (treated_fraction + columns.tilt).clip(treated_fraction / 10, 1 - (1 - treated_fraction) / 10)
