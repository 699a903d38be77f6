"""The grouping of a module's tensors into named layers, in the order of its forward pass."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from catebench.core.errors import CatebenchError
from catebench.nn.roles import OUTPUT_KEY

_MIN_VARIANCE = 1e-12

_Unit = list[str]  # the names of tensors that are used together, such as a weight and its bias


@dataclass(frozen=True)
class TensorSpec:
    """A parameter or buffer: its name in the module, its shape, and whether a forward pass may update it."""

    name: str
    shape: tuple[int, ...]
    is_buffer: bool

    def encode(self, values: Tensor) -> Tensor:
        """Convert the module's `values` to those in `Weights`."""
        return values.clamp(min=_MIN_VARIANCE).log() if self._is_variance else values

    def decode(self, values: Tensor) -> Tensor:
        """Invert `encode`."""
        return values.exp() if self._is_variance else values

    @property
    def _is_variance(self) -> bool:
        """A variance is stored as its logarithm, so that it stays positive when a transfer method extrapolates."""
        return self.name.endswith("running_var")


@dataclass(frozen=True)
class ModuleLayer:
    """One entry of `Weights`: the concatenation of some flattened tensors.

    Parameters
    ----------
    name : str
        The name of its first weight matrix or kernel, without ``.weight``.
    parameters : tuple of TensorSpec
        The tensors that are trained, which come first.
    state : tuple of TensorSpec
        The buffers, and the parameters that do not require a gradient.
    """

    name: str
    parameters: tuple[TensorSpec, ...]
    state: tuple[TensorSpec, ...]

    @cached_property
    def parameter_sizes(self) -> list[int]:
        """The number of values in each of `parameters`."""
        return [math.prod(spec.shape) for spec in self.parameters]

    @cached_property
    def state_sizes(self) -> list[int]:
        """The number of values in each of `state`."""
        return [math.prod(spec.shape) for spec in self.state]


class ForwardRecorder(TorchFunctionMode):
    """Records which of `tensors` a forward pass uses, and its size.

    Attributes
    ----------
    used_names : dict
        Its keys are the names in `tensors`, in the order of first use.
    multiplication_count : int
        An estimate for the products with weight matrices and kernels.
    max_value_count : int
        The number of values in the largest result of such a product.
    """

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        super().__init__()
        self.used_names: dict[str, None] = {}
        self.multiplication_count = 0
        self.max_value_count = 0
        self._names_by_id = {id(tensor): name for name, tensor in tensors.items()}

    def __torch_function__(self, func: Callable, types: Any, args: Sequence = (), kwargs: dict | None = None) -> Any:
        result = func(*args, **kwargs or {})
        output = next(_iter_tensors([result]), None)
        if output is None:  # only metadata was read, such as a shape
            return result
        for tensor in _iter_tensors([*args, *(kwargs or {}).values()]):
            if name := self._names_by_id.get(id(tensor)):
                self.used_names[name] = None
        self._count_product(output, [tensor for tensor in _iter_tensors(args) if tensor.ndim > 1], func)
        return result

    def _count_product(self, output: Tensor, operands: list[Tensor], func: Callable) -> None:
        if len(operands) > 1 and any(word in func.__name__ for word in ("linear", "conv", "matmul", "attention")):
            self.multiplication_count += output.numel() * math.prod(operands[-1].shape[1:])
            self.max_value_count = max(self.max_value_count, output.numel())


def get_stored_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Return the tensors that `Weights` holds, by name: all but counters, indices, infinite masks and caches."""
    persistent_names = module.state_dict(keep_vars=True).keys()
    buffers = {
        name: buffer
        for name, buffer in module.named_buffers()
        if name in persistent_names and buffer.is_floating_point() and buffer.isfinite().all()
    }
    return dict(module.named_parameters()) | buffers


def group_layers(
    tensors: dict[str, Tensor], used_names: Iterable[str], run_forward: Callable[[], dict[str, Tensor]]
) -> list[ModuleLayer]:
    """Group a module's `tensors` into layers, and set those of the head to zero.

    A layer has one weight matrix or kernel, with the biases and normalizations that follow it. The last layer, the
    head, has the parameters from which the outputs are computed directly, in all parallel branches.

    Parameters
    ----------
    tensors : dict of Tensor
        The result of `get_stored_tensors`.
    used_names : iterable of str
        Its keys in the order of first use. The others join the first layer.
    run_forward : callable
        Applies the module to a fixed batch.
    """
    units = _split_units(tensors, used_names)
    head_names = _find_head(tensors, units, run_forward)
    groups: list[list[str]] = [[name for name in tensors if not any(name in unit for unit in units)]]
    has_matrix = False
    for unit in units:
        names = [name for name in unit if name not in head_names]
        if any(_is_matrix(tensors[name]) for name in names):
            if has_matrix:
                groups.append([])
            has_matrix = True
        groups[-1] += names
    return [_make_layer(tensors, names) for names in (*groups, head_names) if names]


def _iter_tensors(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _iter_tensors(value)


def _is_matrix(tensor: Tensor) -> bool:
    return isinstance(tensor, nn.Parameter) and tensor.ndim > 1


def _split_units(tensors: dict[str, Tensor], used_names: Iterable[str]) -> list[_Unit]:
    units: list[_Unit] = []
    previous_owner = None
    for name in used_names:
        owner = name.rpartition(".")[0]
        if owner != previous_owner or _is_matrix(tensors[name]):
            units.append([])
        units[-1].append(name)
        previous_owner = owner
    return units


def _find_head(
    tensors: dict[str, Tensor], units: list[_Unit], run_forward: Callable[[], dict[str, Tensor]]
) -> list[str]:
    trainable_units = [names for unit in units if (names := [name for name in unit if tensors[name].requires_grad])]

    def select_units_with_gradient(candidates: list[_Unit], is_auxiliary: bool) -> list[_Unit]:
        outputs = [output for key, output in run_forward().items() if (key != OUTPUT_KEY) == is_auxiliary]
        if not candidates or not (outputs := [output for output in outputs if output.requires_grad]):
            return []
        # Unequal weights, because the sum of normalized outputs is constant.
        total = torch.stack([output.flatten() @ torch.linspace(1, 2, output.numel()) for output in outputs]).sum()
        names = [name for unit in candidates for name in unit]
        gradients = torch.autograd.grad(total, [tensors[name] for name in names], materialize_grads=True)
        nonzero_names = {name for name, gradient in zip(names, gradients, strict=True) if gradient.abs().sum() > 0}
        return [unit for unit in candidates if nonzero_names.intersection(unit)]

    def zero_last_units(candidates: list[_Unit], is_auxiliary: bool) -> list[_Unit]:
        # A zero unit blocks the gradients of those below it, so a unit that still has one is in another branch.
        last_units: list[_Unit] = []
        while remaining_units := select_units_with_gradient(candidates, is_auxiliary):
            last_units.insert(0, remaining_units[-1])
            candidates = remaining_units[:-1]
            for name in last_units[0]:
                nn.init.zeros_(tensors[name])
        return last_units

    output_units = select_units_with_gradient(trainable_units, is_auxiliary=False)
    if not output_units:
        raise CatebenchError("the module's output has no gradient with respect to any parameter: it cannot be trained")
    head_units = zero_last_units(output_units, is_auxiliary=False)
    if not select_units_with_gradient(head_units, is_auxiliary=False):
        raise CatebenchError(
            f"the module's output has no gradient while {head_units[-1][0]} is zero, which is its initial value: "
            "end the module with a plain linear layer"
        )
    head_units += zero_last_units([unit for unit in trainable_units if unit not in output_units], is_auxiliary=True)
    return [name for unit in head_units for name in unit]


def _make_layer(tensors: dict[str, Tensor], names: list[str]) -> ModuleLayer:
    specs = [
        TensorSpec(name, tuple(tensors[name].shape), not isinstance(tensors[name], nn.Parameter)) for name in names
    ]
    matrix_name = next((name for name in names if _is_matrix(tensors[name])), names[0])
    return ModuleLayer(
        matrix_name.removeprefix("network.").removesuffix(".weight"),
        tuple(spec for spec in specs if tensors[spec.name].requires_grad),
        tuple(spec for spec in specs if not tensors[spec.name].requires_grad),
    )
