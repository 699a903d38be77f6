"""The counterpart of `catebench.nn.architecture.Architecture` for any module."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor, nn

from catebench.core.errors import CatebenchError
from catebench.nn.architecture import Architecture, Conv, list_image_shifts
from catebench.nn.modules.adapters import BuiltinRegressor
from catebench.nn.modules.guards import convert_errors, seed_default_generators
from catebench.nn.modules.layers import ForwardRecorder, get_stored_tensors, group_layers
from catebench.nn.roles import OUTPUT_KEY

_PROBE_ROW_COUNT = 6
_CPU = torch.device("cpu")


class ModuleArchitecture:
    """The layers of a module. The constructor runs it on a few random rows, and rejects it if it is unsupported.

    Parameters
    ----------
    build_module : callable
        Returns a newly initialized module, which follows the convention of `catebench.nn.modules`.
    input_shape : sequence of int
        (feature_count,) or (channel_count, height, width).
    description : str
        Identifies the module in cache keys.

    Attributes
    ----------
    module_layers : list of ModuleLayer
        The tensors in each entry of `Weights`. The last is the head.
    template : Module
        A module in which those tensors are empty.
    has_tied_tensors : bool
        Whether a parameter or buffer has several names.
    is_stochastic : bool
        Whether it draws random numbers in training mode.
    multiplication_count, max_feature_count : int
        Estimates of the multiplications and of the widest layer's outputs, per row.
    """

    def __init__(self, build_module: Callable[[], nn.Module], input_shape: Sequence[int], description: str) -> None:
        self.input_shape = tuple(input_shape)
        self._build_module = build_module
        self._description = description
        # The factory may return a module that the user also holds.
        with convert_errors("the module cannot be copied"):
            self.template = deepcopy(self._create_module(seed=0))
        tensors = get_stored_tensors(self.template)
        named_tensors = self.template.state_dict(keep_vars=True)
        self.has_tied_tensors = len(set(map(id, named_tensors.values()))) < len(named_tensors)
        x, w = self.make_probe_batch()
        context = f"the module fails on inputs of shape {list(x.shape)}"
        with seed_default_generators(0, _CPU), torch.enable_grad(), convert_errors(context):
            self._check_outputs(x, w)
            self.template.train()
            generator_state = torch.get_rng_state()
            with ForwardRecorder(tensors) as recorder:
                self.template(x, w)
            self.is_stochastic = not torch.equal(generator_state, torch.get_rng_state())
            self.module_layers = group_layers(tensors, recorder.used_names, partial(self.template, x, w))
        self.multiplication_count = max(1, recorder.multiplication_count // len(x))
        self.max_feature_count = max(recorder.max_value_count // len(x), math.prod(input_shape))
        for tensor in tensors.values():
            tensor.data = torch.empty(0)

    def __repr__(self) -> str:
        return f"ModuleArchitecture({self._description}, {self.input_shape}, {self.template})"

    @property
    def layer_names(self) -> list[str]:
        """The name of each layer."""
        return [layer.name for layer in self.module_layers]

    def describe_tensors(self) -> list[list[str]]:
        """List the names and shapes of each layer's tensors, which determine the meaning of `Weights`."""
        return [
            [f"{spec.name} {list(spec.shape)}" for spec in layer.parameters + layer.state]
            for layer in self.module_layers
        ]

    def initialize_weights(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Build one network, and return a float32 array of shape (1, size) per layer. The head is zero."""
        tensors = get_stored_tensors(self._create_module(seed=int(rng.integers(2**32))))
        layer_specs = [layer.parameters + layer.state for layer in self.module_layers]
        expected_shapes = {spec.name: spec.shape for specs in layer_specs for spec in specs}
        if {name: tuple(tensor.shape) for name, tensor in tensors.items()} != expected_shapes:
            raise CatebenchError("network.factory returns modules of different shapes: expected one architecture")
        weights = [
            torch.cat([spec.encode(tensors[spec.name].detach()).flatten() for spec in specs])[None].numpy()
            for specs in layer_specs
        ]
        weights[-1][:] = 0
        return weights

    def get_jitter_shifts(self, jitter: int) -> list[int]:
        """List the rolls of a flattened image that translate it by up to `jitter` pixels along each axis."""
        if len(self.input_shape) == 1:
            return [0]
        return list_image_shifts(self.input_shape[2], self.input_shape[0], jitter)

    def make_probe_batch(self) -> tuple[Tensor, Tensor]:
        """Return fixed random covariates, and treatments of both arms."""
        x = torch.randn(_PROBE_ROW_COUNT, *self.input_shape, generator=torch.Generator().manual_seed(0))
        return x, torch.arange(_PROBE_ROW_COUNT) % 2.0

    def _create_module(self, seed: int) -> nn.Module:
        with seed_default_generators(seed, _CPU), convert_errors("the module cannot be built"):
            module = self._build_module().to(_CPU, torch.float32)
            if any(map(nn.parameter.is_lazy, module.parameters())):
                module.eval()(*self.make_probe_batch())
        return module

    @torch.no_grad()
    def _check_outputs(self, x: Tensor, w: Tensor) -> None:
        for submodule in self.template.modules():
            if isinstance(submodule, torch.jit.ScriptModule | nn.DataParallel):
                raise CatebenchError(f"the module contains a {type(submodule).__name__}: expected plain nn.Modules")
        self.template.eval()
        outputs = self.template(x, w)
        output = outputs.get(OUTPUT_KEY) if isinstance(outputs, dict) else None
        if not isinstance(output, Tensor) or output.shape != w.shape:
            raise CatebenchError(f"the learner's module must return a dict with {OUTPUT_KEY!r}, of shape (row_count,)")
        if not output.isfinite().all():
            raise CatebenchError("the module's output is not finite on standardized covariates, which can be negative")
        partial_output = self.template(x[:2], w[:2])[OUTPUT_KEY]
        if (partial_output - output[:2]).abs().max() > 1e-3 * output.abs().max() + 1e-6:
            raise CatebenchError(
                "in evaluation mode, the module's output for a row is random or depends on the other rows: "
                "check batch_first, track_running_stats and the training argument of dropout"
            )


def convert_architecture(architecture: Architecture | ModuleArchitecture) -> ModuleArchitecture:
    """Return the module that computes `architecture` from the same `Weights`."""
    return _convert_builtin(architecture) if isinstance(architecture, Architecture) else architecture


@lru_cache(maxsize=16)
def _convert_builtin(architecture: Architecture) -> ModuleArchitecture:
    first_layer = architecture.layers[0]
    input_shape: tuple[int, ...] = (first_layer.input_count - int(architecture.treatment_layer_index == 0),)
    if isinstance(first_layer, Conv):
        input_shape = (first_layer.channel_count, first_layer.height, first_layer.width)
    return ModuleArchitecture(partial(BuiltinRegressor, architecture), input_shape, repr(architecture))
