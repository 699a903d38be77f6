"""The layer shapes of the built-in networks. Importing this module loads neither PyTorch nor NumPy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from catebench.core.errors import CatebenchError

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True)
class Dense:
    """A fully connected layer, whose weight has shape (output_count, input_count)."""

    input_count: int
    output_count: int

    @property
    def feature_count(self) -> int:
        """The number of output values per row."""
        return self.output_count

    @property
    def multiplication_count(self) -> int:
        """The number of multiplications per row in a forward pass."""
        return self.input_count * self.output_count


@dataclass(frozen=True)
class Conv:
    """A strided convolution without padding, of images that are flattened as (height, width, channel_count).

    Its weight has shape (output_count, input_count): one flattened square kernel per output channel.
    """

    height: int
    width: int
    channel_count: int
    output_count: int
    kernel_size: int
    stride: int

    @property
    def input_count(self) -> int:
        """The number of values in one kernel."""
        return self.kernel_size**2 * self.channel_count

    @property
    def output_size(self) -> tuple[int, int]:
        """The height and width of the output."""
        return (self.height - self.kernel_size) // self.stride + 1, (self.width - self.kernel_size) // self.stride + 1

    @property
    def feature_count(self) -> int:
        """The number of output values per row."""
        return math.prod(self.output_size) * self.output_count

    @property
    def multiplication_count(self) -> int:
        """The number of multiplications per row in a forward pass."""
        return self.input_count * self.feature_count


Layer = Dense | Conv


@dataclass(frozen=True)
class Architecture:
    """A sequence of layers with a ReLU after each but the last.

    Parameters
    ----------
    layers : tuple of Dense or Conv
        The last layer is the head, which has one output.
    treatment_layer_index : int or None
        The layer whose last input is the treatment, coded as -1 or 1. None if the treatment is not an input.
    """

    layers: tuple[Layer, ...]
    treatment_layer_index: int | None

    @property
    def layer_names(self) -> list[str]:
        """The name of each layer."""
        return [f"layer{index}" for index in range(len(self.layers))]

    @property
    def max_feature_count(self) -> int:
        """The number of output values per row of the widest layer."""
        return max(layer.feature_count for layer in self.layers)

    @property
    def multiplication_count(self) -> int:
        """The number of multiplications per row in a forward pass."""
        return sum(layer.multiplication_count for layer in self.layers)

    def initialize_weights(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Draw one network's weights as `torch.nn` does, but with a zero head, so that the initial effect is 0.

        Returns
        -------
        list of float32 ndarray of shape (output_count, input_count + 1)
            One array per layer, with the bias in the last column.
        """
        weights = [
            rng.uniform(-1, 1, (layer.output_count, layer.input_count + 1)) / math.sqrt(layer.input_count)
            for layer in self.layers
        ]
        weights[-1][:] = 0
        return [layer_weights.astype("float32") for layer_weights in weights]

    def get_jitter_shifts(self, jitter: int) -> list[int]:
        """List the rolls of a flattened image that translate it by up to `jitter` pixels along each axis."""
        first_layer = self.layers[0]
        if not isinstance(first_layer, Conv):
            return [0]
        return list_image_shifts(first_layer.width, first_layer.channel_count, jitter)


def list_image_shifts(width: int, channel_count: int, jitter: int) -> list[int]:
    """Implement `Architecture.get_jitter_shifts` for images of `width` pixels and `channel_count` channels."""
    offsets = range(-jitter, jitter + 1)
    return [(row_offset * width + column_offset) * channel_count for row_offset in offsets for column_offset in offsets]


def build_architecture(
    input_shape: Sequence[int],
    uses_treatment_input: bool,
    hidden_widths: Sequence[int],
    channel_counts: Sequence[int] = (),
    kernel_size: int = 1,
    stride: int = 1,
) -> Architecture:
    """Build optional convolutions, followed by dense layers and a head.

    Parameters
    ----------
    input_shape : sequence of int
        (feature_count,) or (channel_count, height, width).
    uses_treatment_input : bool
        Whether the treatment is an input of the first dense layer.
    hidden_widths : sequence of int
        The output count of each dense layer below the head.
    channel_counts : sequence of int
        The output channels of each convolution.
    kernel_size, stride : int
        The same for all convolutions.
    """
    convolutions: list[Conv] = []
    shape = input_shape
    for output_count in channel_counts:
        if len(shape) != 3 or min(shape[1:]) < kernel_size:
            raise CatebenchError(
                f"network.channels={list(channel_counts)} with network.kernel={kernel_size} needs larger images: "
                f"convolution {len(convolutions) + 1} would read inputs of shape {list(shape)}"
            )
        channel_count, height, width = shape
        convolutions.append(Conv(height, width, channel_count, output_count, kernel_size, stride))
        shape = (output_count, *convolutions[-1].output_size)

    widths = [math.prod(shape), *hidden_widths, 1]
    treatment_layer_index = None
    if uses_treatment_input:
        widths[0] += 1
        treatment_layer_index = len(convolutions)
    return Architecture((*convolutions, *map(Dense, widths, widths[1:])), treatment_layer_index)
