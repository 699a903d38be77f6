"""The networks and the settings that train them. Importing this module does not load PyTorch."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from catebench.core import registry
from catebench.core.errors import CatebenchError
from catebench.core.params import Parameterized
from catebench.core.storage import StorageSchema
from catebench.nn.architecture import Architecture, build_architecture
from catebench.nn.losses import compute_cross_entropy
from catebench.nn.roles import BuildsModule, NetworkFactory, Role, Stage

if TYPE_CHECKING:
    from torch import nn

    from catebench.nn.modules.architecture import ModuleArchitecture

# Each maps the completed fraction of the steps to a multiplier of the learning rate.
_SCHEDULERS: dict[str, Callable[[float], float]] = {
    "cosine": lambda fraction: (1 + math.cos(math.pi * fraction)) / 2,
    "linear": lambda fraction: 1 - fraction,
    "constant": lambda fraction: 1.0,
}
_STORED_PARAMS = (
    "steps",
    "batch_size",
    "learning_rate",
    "warm_up",
    "averaging",
    "early_stopping",
    "validation",
    "loss",
    "optimizer",
    "scheduler",
    "weight_decay",
)


@dataclass(kw_only=True)
class Network(Parameterized, ABC):
    """Base class of networks, which holds the training settings. A function may also be given as its import path.

    Parameters
    ----------
    steps : int
        The number of optimizer steps per network.
    batch_size : int
        The number of rows per network and step.
    learning_rate : float
        The peak of the schedule in `get_learning_rate`.
    warm_up : float
        The fraction of `steps` over which the learning rate rises.
    averaging : bool
        Whether to predict with a moving average of the weights, which removes most of the gradient noise.
    early_stopping : bool
        Whether each network keeps the weights with its lowest validation loss.
    validation : float
        The fraction of each arm that `early_stopping` holds out, up to 1,024 rows.
    loss : {"squared", "cross_entropy"} or callable
        The loss of the roles that predict the outcome and declare none. ``"cross_entropy"`` needs outcomes between 0
        and 1. A function is a `Role.loss`.
    optimizer : {"adam", "adamw", "radam", "rmsprop", "sgd", "momentum"}
        The optimizer of `torch.optim`. ``"momentum"`` is SGD with a momentum of 0.9.
    scheduler : {"cosine", "linear", "constant"} or callable
        The decay of the learning rate. A function maps the completed fraction of `steps` to a multiplier.
    weight_decay : float
        The optimizer's ``weight_decay``.

    Attributes
    ----------
    function_params : mapping
        The built-in names of each parameter that may hold a function. A model file stores a function's import path,
        and loading requires that it is trusted.
    """

    steps: int = 1000
    batch_size: int = 64
    learning_rate: float = 0.01
    warm_up: float = 0.05
    averaging: bool = True
    early_stopping: bool = True
    validation: float = 0.2
    loss: str | Callable = "squared"
    optimizer: str = "adam"
    scheduler: str | Callable = "cosine"
    weight_decay: float = 0.0

    parameter_constraints: ClassVar = {
        "steps": "integer >= 1",
        "batch_size": "integer >= 1 <= 65536",
        "learning_rate": "number > 0",
        "warm_up": "number >= 0 <= 1",
        "averaging": "boolean",
        "early_stopping": "boolean",
        "validation": "number > 0 <= 0.5",
        "optimizer": "one of adam, adamw, radam, rmsprop, sgd, momentum",
        "weight_decay": "number >= 0",
    }
    function_params: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "loss": ("squared", "cross_entropy"),
        "scheduler": tuple(_SCHEDULERS),
    }

    @abstractmethod
    def make_module(self, input_shape: tuple[int, ...], output_count: int) -> nn.Module:
        """Create a newly initialized module, as a `NetworkFactory` does."""

    @abstractmethod
    def build_architecture(
        self, input_shape: Sequence[int], uses_treatment_input: bool
    ) -> Architecture | ModuleArchitecture:
        """Build the layers for rows of `input_shape`, with the treatment as a further input if requested."""

    def build_learner_architecture(self, learner: BuildsModule, input_shape: Sequence[int]) -> ModuleArchitecture:
        """Build the layers of the module that `learner` composes from this network."""
        from catebench.nn.modules.architecture import ModuleArchitecture

        build_module = partial(learner.build_module, self.make_module, tuple(input_shape))
        return ModuleArchitecture(build_module, input_shape, repr(learner))

    def validate_params(self, prefix: str = "") -> None:
        """Also check the parameters that hold functions, and import those that are given as paths."""
        super().validate_params(prefix)
        for name, builtin_names in self.function_params.items():
            value = getattr(self, name)
            is_import_path = isinstance(value, str) and not value.isidentifier()
            if value not in builtin_names and not callable(self._get_function(name) if is_import_path else value):
                choices = "".join(f"{builtin_name}, " for builtin_name in builtin_names)
                raise CatebenchError(
                    f"{prefix}{name}={value} is not valid: expected {choices}a function or its import path"
                )

    def get_learning_rate(self, step: int) -> float:
        """Return the learning rate at `step`: a linear warm-up, times the decay of `scheduler`."""
        # Without a warm-up, Adam's first steps can leave a narrow network with dead ReLUs.
        warm_up_factor = min(1, (step + 1) / max(1, self.warm_up * self.steps))
        scheduler = _SCHEDULERS.get(str(self.scheduler)) or self._get_function("scheduler")
        return self.learning_rate * warm_up_factor * scheduler(step / self.steps)

    def get_jitter(self) -> int:
        """Return the maximum translation of training images, in pixels."""
        return 0

    def apply_loss(self, stage: Stage) -> Stage:
        """Return `stage` with `loss` in the roles that predict the outcome and declare no loss."""
        return replace(stage, roles=tuple(map(self._apply_role_loss, stage.roles)))

    def _apply_role_loss(self, role: Role) -> Role:
        if self.loss == "squared" or not role.predicts_outcome or role.loss is not None:
            return role
        if self.loss == "cross_entropy":
            return replace(role, loss=compute_cross_entropy, link="logit")
        return replace(role, loss=self._get_function("loss"))

    def _get_function(self, name: str) -> Any:
        value = getattr(self, name)
        try:
            return registry.import_target(value) if isinstance(value, str) else value
        except CatebenchError as error:
            raise CatebenchError(f"network.{name}={value} cannot be imported: {error.__cause__}") from error


@dataclass
class MLP(Network):
    """A multilayer perceptron. The other parameters are those of `Network`.

    Parameters
    ----------
    hidden : sequence of int
        The widths of the hidden layers.
    """

    hidden: Sequence[int] = (64, 64)

    parameter_constraints: ClassVar = {
        **Network.parameter_constraints,
        "hidden": "non-empty list of integer >= 1 <= 8192",
    }
    storage_schema = StorageSchema("network/mlp", 1, params=("hidden", *_STORED_PARAMS))

    def make_module(self, input_shape: tuple[int, ...], output_count: int) -> nn.Module:
        """Create the layers of `build_architecture` as a module, with the ELU activations of TARNet and DragonNet."""
        from catebench.nn.modules.adapters import BuiltinModule

        return BuiltinModule(self.build_architecture(input_shape, uses_treatment_input=False), output_count)

    def build_architecture(self, input_shape: Sequence[int], uses_treatment_input: bool) -> Architecture:
        """Build the layers for rows of `input_shape`, with the treatment as a further input if requested."""
        return build_architecture(input_shape, uses_treatment_input, self.hidden)


@dataclass
class CNN(MLP):
    """Strided convolutions below the dense layers of `MLP`, whose parameters it shares.

    Parameters
    ----------
    channels : sequence of int
        The output channels of each convolution.
    kernel, stride : int
        The kernel size and the stride of all convolutions.
    jitter : int
        The maximum translation of a batch, in pixels. It applies only while no layer is frozen.
    """

    hidden: Sequence[int] = (64,)
    steps: int = field(default=400, kw_only=True)
    channels: Sequence[int] = (16, 32)
    kernel: int = 5
    stride: int = 2
    jitter: int = 1

    parameter_constraints: ClassVar = {
        **MLP.parameter_constraints,
        "jitter": "integer >= 0 <= 16",
        "channels": "non-empty list of integer >= 1 <= 1024",
        "kernel": "integer >= 1",
        "stride": "integer >= 1",
    }
    storage_schema = StorageSchema(
        "network/cnn", 1, params=("hidden", *_STORED_PARAMS, "channels", "kernel", "stride", "jitter")
    )

    def build_architecture(self, input_shape: Sequence[int], uses_treatment_input: bool) -> Architecture:
        """Build the layers for images of `input_shape`, with the treatment as a further input if requested."""
        return build_architecture(
            input_shape, uses_treatment_input, self.hidden, self.channels, self.kernel, self.stride
        )

    def get_jitter(self) -> int:
        """Return `jitter`."""
        return self.jitter


@dataclass
class ModuleNetwork(Network):
    """Any `torch.nn.Module`. The other parameters are those of `Network`.

    Parameters
    ----------
    factory : callable or str
        ``factory(input_shape, output_count)`` returns a newly initialized module, which maps standardized covariates
        of shape (row_count, *input_shape) to outputs of shape (row_count, output_count).
    factory_arguments : dict, optional
        Further keyword arguments of `factory`.
    """

    factory: NetworkFactory | str | None = None
    factory_arguments: Mapping[str, Any] | None = None

    function_params: ClassVar = {**Network.function_params, "factory": ()}
    storage_schema = StorageSchema("network/module", 1, params=("factory", "factory_arguments", *_STORED_PARAMS))

    def validate_params(self, prefix: str = "") -> None:
        """Also reject a module in place of its factory."""
        if hasattr(self.factory, "state_dict") and not isinstance(self.factory, type):
            raise CatebenchError(
                f"{prefix}factory is a {type(self.factory).__name__} object: expected a function of "
                "(input_shape, output_count) that returns a new module, because every role and experiment needs one"
            )
        if not isinstance(self.factory_arguments, Mapping | None):
            raise CatebenchError(f"{prefix}factory_arguments={self.factory_arguments} is not valid: expected a dict")
        super().validate_params(prefix)

    def make_module(self, input_shape: tuple[int, ...], output_count: int) -> nn.Module:
        """Call `factory`."""
        from torch import nn

        module = self._get_function("factory")(input_shape, output_count, **self.factory_arguments or {})
        if not isinstance(module, nn.Module):
            raise CatebenchError(f"network.factory returns a {type(module).__name__}: expected a torch.nn.Module")
        return module

    def build_architecture(self, input_shape: Sequence[int], uses_treatment_input: bool) -> ModuleArchitecture:
        """Build the module for rows of `input_shape`, with the treatment as a further input if requested."""
        from catebench.nn.modules.adapters import FactoryRegressor
        from catebench.nn.modules.architecture import ModuleArchitecture

        build_module = partial(FactoryRegressor, self.make_module, input_shape, uses_treatment_input)
        return ModuleArchitecture(build_module, input_shape, f"{uses_treatment_input=}")
