"""The forward pass of a module for many members, each with its own or shared weights."""

import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call, vmap

from catebench.core.errors import CatebenchError
from catebench.nn.modules.architecture import ModuleArchitecture
from catebench.nn.modules.guards import convert_errors, seed_default_generators
from catebench.nn.modules.layers import TensorSpec
from catebench.nn.roles import OUTPUT_KEY
from catebench.nn.weights import Weights

_MAX_ACTIVATIONS_PER_CHUNK = 2**20
# Above this size of one member's forward pass, a CPU gains nothing from batching, and grouped convolutions are slower.
_MAX_MULTIPLICATIONS_FOR_VMAP = 5e6

_vmap_support: WeakKeyDictionary[ModuleArchitecture, dict[tuple, bool]] = WeakKeyDictionary()

Tensors = dict[str, Tensor]


class LayerValues(NamedTuple):
    """The two parts of a `ModuleLayer`, each of shape (role_count or 1, experiment_count or 1, size)."""

    parameters: Tensor
    state: Tensor


class _Segment(NamedTuple):
    """One part of `LayerValues`, with the tensors that it concatenates."""

    values: Tensor
    specs: Sequence[TensorSpec]
    sizes: list[int]

    def unflatten(self, values: Tensor) -> Tensors:
        """Split the last axis of some copies of `values` into the module's tensors."""
        parts = values.split(self.sizes, -1) if len(self.specs) > 1 else [values]
        shapes = [(*values.shape[:-1], *spec.shape) for spec in self.specs]
        return {
            spec.name: spec.decode(part if part.shape == shape else part.view(shape))
            for spec, part, shape in zip(self.specs, parts, shapes, strict=True)
        }


class ModuleStack:
    """Applies a module with `torch.func.vmap`, or to one member at a time where that fails or is slower.

    All members draw the same random numbers, so a member's dropout masks do not depend on the other members. One
    thread at a time may use an instance.

    Parameters
    ----------
    architecture : ModuleArchitecture
        The module and its layers.
    device : torch.device
        The device of all arguments.
    batch_size : int
        The number of rows per member in training. If 0, `vmap` is not used.
    frozen_count : int
        The number of first layers whose buffers stay fixed: their normalizations use the stored statistics.
    """

    def __init__(
        self, architecture: ModuleArchitecture, device: torch.device, batch_size: int = 0, frozen_count: int = 0
    ) -> None:
        self.architecture = architecture
        self.module = deepcopy(architecture.template).to(device)
        self._device = device
        self._is_training: bool | None = None
        layer_buffers = [[spec for spec in layer.state if spec.is_buffer] for layer in architecture.module_layers]
        self._frozen_buffers = [spec for specs in layer_buffers[:frozen_count] for spec in specs]
        self._updated_buffers = [spec for specs in layer_buffers[frozen_count:] for spec in specs]

        is_small = batch_size * architecture.multiplication_count <= _MAX_MULTIPLICATIONS_FOR_VMAP
        prefers_vmap = batch_size > 0 and (is_small or device.type != "cpu")
        self.uses_vmap = {
            is_training: prefers_vmap and self._supports_vmap(is_training) for is_training in (False, True)
        }

    def split_weights(self, weights: Weights) -> list[LayerValues]:
        """View each layer of `weights` as its parameters and its state."""
        layers = []
        for layer_weights, layer in zip(weights, self.architecture.module_layers, strict=True):
            parameters, state = layer_weights.flatten(2).split([sum(layer.parameter_sizes), sum(layer.state_sizes)], 2)
            layers.append(LayerValues(parameters, state.detach()))
        return layers

    def run_training(self, layers: Sequence[LayerValues], x: Tensor, w: Tensor, seed: int) -> tuple[Tensors, Tensors]:
        """Run the forward pass in training mode.

        Parameters
        ----------
        layers : sequence of LayerValues
            The result of `split_weights`, which is not modified.
        x : Tensor of shape (role_count, experiment_count, row_count, feature_count)
            Standardized covariates. Images are flattened with the channels last.
        w : Tensor of shape (role_count, experiment_count, row_count)
            The treatments.
        seed : int
            Seeds the module's random numbers.

        Returns
        -------
        outputs, buffers : dict of Tensor of shape (role_count, experiment_count, ...)
            The module's outputs, and its updated buffers for `store_buffers`.
        """
        return self._run(layers, x, w, seed, self.uses_vmap[True])

    @torch.no_grad()
    def run_evaluation(self, layers: Sequence[LayerValues], x: Tensor, w: Tensor) -> Tensors:
        """Return the outputs in evaluation mode. The parameters are those of `run_training`."""
        return self._run(layers, x, w, None, self.uses_vmap[False])[0]

    @torch.no_grad()
    def store_buffers(self, layers: Sequence[LayerValues], buffers: Tensors, member_weights: Tensor) -> None:
        """Write `buffers` into `layers`. A shared one gets the mean under `member_weights`, of shape (roles, tasks)."""
        if not buffers:
            return
        for values, layer in zip(layers, self.architecture.module_layers, strict=True):
            if not any(spec.name in buffers for spec in layer.state):
                continue
            weights = member_weights[..., None]
            weight_sums = weights.sum_to_size(*values.state.shape[:2], 1).clamp(min=1e-12)
            for spec, stored in zip(layer.state, values.state.split(layer.state_sizes, 2), strict=True):
                if spec.name in buffers:
                    changes = spec.encode(buffers[spec.name]).reshape(*member_weights.shape, -1) - stored
                    stored += (weights * changes).sum_to_size(stored.shape) / weight_sums

    def get_chunk_size(self, member_count: int) -> int:
        """Return the number of rows per member that one call of `run_evaluation` should have."""
        return max(32, _MAX_ACTIVATIONS_PER_CHUNK // (member_count * self.architecture.max_feature_count))

    def _run(
        self, layers: Sequence[LayerValues], x: Tensor, w: Tensor, seed: int | None, use_vmap: bool
    ) -> tuple[Tensors, Tensors]:
        self._set_training(seed is not None)
        member_shape = w.shape[:2]
        input_shape = self.architecture.input_shape
        if len(input_shape) == 3:
            x = x.unflatten(3, (*input_shape[1:], input_shape[0])).movedim(-1, 3).contiguous()
        segments = [
            _Segment(*fields)
            for values, layer in zip(layers, self.architecture.module_layers, strict=True)
            for fields in (
                (values.parameters, layer.parameters, layer.parameter_sizes),
                (values.state, layer.state, layer.state_sizes),
            )
            if fields[1]
        ]
        with convert_errors(f"the module fails on inputs of shape {list(x.shape[2:])}"):
            run_members = self._run_vectorized if use_vmap and member_shape.numel() > 1 else self._run_sequentially
            outputs, buffers = run_members(segments, x, w, seed)
        return (
            {key: output.unflatten(0, member_shape) for key, output in outputs.items()},
            {name: buffer.unflatten(0, member_shape) for name, buffer in buffers.items()},
        )

    def _run_vectorized(
        self, segments: list[_Segment], x: Tensor, w: Tensor, seed: int | None
    ) -> tuple[Tensors, Tensors]:
        member_shape = w.shape[:2]
        shared_tensors: Tensors = {}
        member_tensors: Tensors = {}
        for segment in segments:
            values = segment.values
            if values.shape[:2] == (1, 1):  # one large product is faster than a batch of products
                shared_tensors |= segment.unflatten(values.view(-1))
            else:
                values = values if values.shape[:2] == member_shape else values.expand(*member_shape, -1)
                member_tensors |= segment.unflatten(values.flatten(0, 1))
        for spec in self._get_updated_buffers():
            buffer = shared_tensors.pop(spec.name) if spec.name in shared_tensors else member_tensors[spec.name]
            member_tensors[spec.name] = buffer.expand(member_shape.numel(), *spec.shape).clone()
        output_keys: list[str] = []

        # Flat tuples, because `vmap` spends more time on nested containers than a small network on its products.
        def run_member(member_x: Tensor, member_w: Tensor, *values: Tensor) -> tuple[Tensor, ...]:
            tensors = shared_tensors | dict(zip(member_tensors, values, strict=True))
            outputs, buffers = self._run_member(tensors, member_x, member_w)
            output_keys.extend(outputs)
            return *outputs.values(), *buffers.values()

        with self._seed_generators(seed):
            results = vmap(run_member, randomness="same")(x.flatten(0, 1), w.flatten(0, 1), *member_tensors.values())
        buffer_names = [spec.name for spec in self._get_updated_buffers()]
        return (
            dict(zip(output_keys, results[: len(output_keys)], strict=True)),
            dict(zip(buffer_names, results[len(output_keys) :], strict=True)),
        )

    def _run_sequentially(
        self, segments: list[_Segment], x: Tensor, w: Tensor, seed: int | None
    ) -> tuple[Tensors, Tensors]:
        copies = [[segment.unflatten(values) for values in _unbind_copies(segment.values)] for segment in segments]
        results = []
        for member in np.ndindex(*w.shape[:2]):
            tensors: Tensors = {}
            for segment, segment_copies in zip(segments, copies, strict=True):
                role_count, experiment_count = segment.values.shape[:2]
                tensors |= segment_copies[member[0] % role_count * experiment_count + member[1] % experiment_count]
            tensors |= {spec.name: tensors[spec.name].clone() for spec in self._get_updated_buffers()}
            with self._seed_generators(seed):
                results.append(self._run_member(tensors, x[member], w[member]))
        outputs, buffers = zip(*results, strict=True)
        return _stack_tensors(outputs), _stack_tensors(buffers)

    def _run_member(self, tensors: Tensors, x: Tensor, w: Tensor) -> tuple[Tensors, Tensors]:
        outputs = functional_call(self.module, tensors, (x, w), tie_weights=self.architecture.has_tied_tensors)
        return outputs, {spec.name: tensors[spec.name] for spec in self._get_updated_buffers()}

    def _get_updated_buffers(self) -> list[TensorSpec]:
        """Return the buffers of which each member needs its own copy in the current mode."""
        return self._updated_buffers if self._is_training else []

    def _set_training(self, is_training: bool) -> None:
        if is_training != self._is_training:
            self._is_training = is_training
            self.module.train(is_training)
            for spec in self._frozen_buffers:
                self.module.get_submodule(spec.name.rpartition(".")[0]).training = False

    def _seed_generators(self, seed: int | None) -> AbstractContextManager:
        if seed is None or not self.architecture.is_stochastic:
            return nullcontext()
        return seed_default_generators(seed, self._device)

    def _supports_vmap(self, is_training: bool) -> bool:
        """Try two members. PyTorch warns if an operation has no batching rule, and is then slower than a loop."""
        results = _vmap_support.setdefault(self.architecture, {})
        key = (self._device, is_training, len(self._frozen_buffers))
        if key not in results:
            x, w = (tensor.to(self._device) for tensor in self.architecture.make_probe_batch())
            arrays = self.architecture.initialize_weights(np.random.default_rng(0))
            weights = [torch.tensor(array, device=self._device).repeat(1, 2, 1, 1).requires_grad_() for array in arrays]
            batch = (x.flatten(1).repeat(1, 2, 1, 1), w.repeat(1, 2, 1))
            with warnings.catch_warnings(record=True) as caught, torch.set_grad_enabled(is_training):
                warnings.simplefilter("always")
                try:
                    outputs, _ = self._run(self.split_weights(weights), *batch, 0 if is_training else None, True)
                    if is_training:
                        outputs[OUTPUT_KEY].sum().backward()
                    results[key] = not any("batching rule" in str(warning.message) for warning in caught)
                except (CatebenchError, RuntimeError):
                    results[key] = False
            self.module = deepcopy(self.architecture.template).to(self._device)
            self._is_training = None
        return results[key]


def predict_module_outputs(
    architecture: ModuleArchitecture, weights: Weights, x: Tensor, w: Tensor, key: str = OUTPUT_KEY
) -> Tensor:
    """Apply a single network in evaluation mode.

    Parameters
    ----------
    architecture : ModuleArchitecture
        The module and its layers.
    weights : Weights
        The layers of one role and one experiment.
    x, w : Tensor of shape (row_count, feature_count) and (row_count,)
        Standardized covariates, and treatments.
    key : str
        The output to return, whose first axis has length row_count.
    """
    stack = ModuleStack(architecture, x.device)
    layers = stack.split_weights(weights)
    chunk_size = stack.get_chunk_size(1)
    chunks = zip(x[None, None].split(chunk_size, 2), w[None, None].split(chunk_size, 2), strict=True)
    return torch.cat([stack.run_evaluation(layers, *chunk)[key][0, 0] for chunk in chunks])


def _unbind_copies(tensor: Tensor) -> Sequence[Tensor]:
    """List the copies. A single one avoids `unbind`, whose gradient copies the tensor."""
    return [tensor.squeeze((0, 1))] if tensor.shape[:2] == (1, 1) else tensor.flatten(0, 1).unbind()


def _stack_tensors(member_tensors: Sequence[Tensors]) -> Tensors:
    return {key: torch.stack([tensors[key] for tensors in member_tensors]) for key in member_tensors[0]}
