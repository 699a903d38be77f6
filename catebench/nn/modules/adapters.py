"""The modules that represent the built-in architectures and users' networks."""

from collections.abc import Callable, Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, elu, linear

from catebench.core.errors import CatebenchError
from catebench.nn.architecture import Architecture, Conv, Dense
from catebench.nn.roles import OUTPUT_KEY, NetworkFactory


class BuiltinModule(nn.Module):
    """The layers of `architecture` with ELU activations and `output_count` outputs, as part of a learner's module."""

    def __init__(self, architecture: Architecture, output_count: int) -> None:
        super().__init__()
        self.architecture = Architecture(
            (*architecture.layers[:-1], Dense(architecture.layers[-1].input_count, output_count)), None
        )
        self.layers = nn.ModuleList(
            nn.Linear(layer.input_count, layer.output_count) for layer in self.architecture.layers
        )

    def forward(self, x: Tensor) -> Tensor:
        """Return the outputs, of shape (row_count, output_count)."""
        parameters = [(cast(Tensor, layer.weight), cast(Tensor, layer.bias)) for layer in self.layers]
        return _apply_layers(self.architecture, parameters, elu, x)


class BuiltinRegressor(nn.Module):
    """The network of a role as the fused backend computes it, with one parameter per entry of `Weights`."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        # Positive placeholders, so that no ReLU is inactive while `ModuleArchitecture` finds the layers.
        self.layers = nn.ParameterList(
            torch.rand(layer.output_count, layer.input_count + 1) / layer.input_count for layer in architecture.layers
        )

    def forward(self, x: Tensor, w: Tensor) -> dict[str, Tensor]:
        """Return the single output."""
        parts = [layer.split([layer.shape[1] - 1, 1], 1) for layer in self.layers]
        parameters = [(weight, bias.squeeze(1)) for weight, bias in parts]
        return {OUTPUT_KEY: _apply_layers(self.architecture, parameters, torch.relu, x, w).squeeze(1)}


class FactoryRegressor(nn.Module):
    """The module of `make_network` as the network of a role.

    If `uses_treatment_input`, the treatment is coded as -1 or 1, and appended as a column or as a constant channel.
    """

    def __init__(self, make_network: NetworkFactory, input_shape: Sequence[int], uses_treatment_input: bool) -> None:
        super().__init__()
        self.uses_treatment_input = uses_treatment_input
        self.network = make_network((input_shape[0] + int(uses_treatment_input), *input_shape[1:]), 1)

    def forward(self, x: Tensor, w: Tensor) -> dict[str, Tensor]:
        """Return the single output."""
        if self.uses_treatment_input:
            signs = (2 * w - 1).view(-1, *[1] * (x.ndim - 1))
            x = torch.cat([x, signs.expand_as(x[:, :1])], 1)
        output = self.network(x)
        if not isinstance(output, Tensor) or output.shape not in ((len(x),), (len(x), 1)):
            actual = f"shape {list(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
            raise CatebenchError(
                f"the module of network.factory returns {actual} for inputs of shape {list(x.shape)}: "
                f"expected a tensor of shape {[len(x), 1]}"
            )
        return {OUTPUT_KEY: output.reshape(-1)}


def _apply_layers(
    architecture: Architecture,
    parameters: Sequence[tuple[Tensor, Tensor]],
    activation: Callable[[Tensor], Tensor],
    x: Tensor,
    w: Tensor | None = None,
) -> Tensor:
    """Apply each layer's weight and bias. Between the layers, images are flattened with the channels last."""
    values = x.movedim(1, -1).flatten(1) if x.ndim > 2 else x
    for index, (layer, (weight, bias)) in enumerate(zip(architecture.layers, parameters, strict=True)):
        if index > 0:
            values = activation(values)
        if index == architecture.treatment_layer_index and w is not None:
            values = torch.cat([values, 2 * w[:, None] - 1], 1)
        if isinstance(layer, Conv):
            images = values.unflatten(1, (layer.height, layer.width, -1)).movedim(-1, 1)
            kernels = weight.unflatten(1, (layer.kernel_size, layer.kernel_size, -1)).movedim(-1, 1)
            values = conv2d(images, kernels, bias, layer.stride).movedim(1, -1).flatten(1)
        else:
            values = linear(values, weight, bias)
    return values
