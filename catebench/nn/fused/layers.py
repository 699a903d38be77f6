"""The forward and backward pass of one layer, for many copies of its weights at once.

Inputs and outputs have shape (member_count, row_count, feature_count). Each block of ``member_count / copy_count``
consecutive members shares one copy of the weights. A convolution is a dense layer on the patches of its input.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from catebench.nn.architecture import Conv, Layer

_MAX_ROWS_PER_PRODUCT = 256  # of a weight gradient; a GPU would sum a longer one on a single multiprocessor


class LayerParameters(NamedTuple):
    """A layer's parameters, or their gradients."""

    weight: Tensor  # (copy_count, output_count, input_count)
    bias: Tensor  # (copy_count, 1, output_count)


def split_layer(layer_weights: Tensor) -> LayerParameters:
    """Convert one layer of `Weights` to a contiguous weight and bias."""
    copies = layer_weights.flatten(0, 1)
    return LayerParameters(copies[..., :-1].contiguous(), copies[:, None, :, -1].contiguous())


def extract_inputs(layer: Layer, x: Tensor, copy_count: int) -> Tensor:
    """Return the rows that each copy's weight multiplies, of shape (copy_count, product_row_count, input_count)."""
    if isinstance(layer, Conv):
        images = x.view(-1, layer.height, layer.width, layer.channel_count)
        x = images.unfold(1, layer.kernel_size, layer.stride).unfold(2, layer.kernel_size, layer.stride).movedim(3, -1)
    return x.reshape(copy_count, -1, layer.input_count)


def forward_layer(layer: Layer, inputs: Tensor, parameters: LayerParameters, member_count: int) -> Tensor:
    """Return the output of `layer` before the activation, for the result `inputs` of `extract_inputs`."""
    weight, bias = parameters
    # BLAS computes a row vector several times faster than a column vector.
    factors = (weight, inputs.mT) if layer.output_count == 1 else (inputs, weight.mT)
    return torch.baddbmm(bias, *factors).view(member_count, -1, layer.feature_count)


def compute_parameter_gradients(inputs: Tensor, output_gradient: Tensor, gradients: LayerParameters) -> None:
    """Overwrite `gradients`, given the `inputs` of `forward_layer` and the gradient with respect to its output."""
    copy_count, row_count, input_count = inputs.shape
    output_gradient = output_gradient.view(copy_count, row_count, -1)
    torch.sum(output_gradient, 1, keepdim=True, out=gradients.bias)
    part_size = next(size for size in range(_MAX_ROWS_PER_PRODUCT, 0, -1) if row_count % size == 0)
    if part_size == row_count or part_size < _MAX_ROWS_PER_PRODUCT // 8:
        torch.bmm(output_gradient.mT, inputs, out=gradients.weight)
        return
    part_inputs = inputs.view(-1, part_size, input_count)
    parts = torch.bmm(output_gradient.view(len(part_inputs), part_size, -1).mT, part_inputs)
    torch.sum(parts.unflatten(0, (copy_count, -1)), 1, out=gradients.weight)


def compute_input_gradient(layer: Layer, output_gradient: Tensor, weight: Tensor) -> Tensor:
    """Return the gradient with respect to the input of `layer`, given that with respect to its output."""
    multiply = torch.mul if layer.output_count == 1 else torch.bmm
    gradient = multiply(output_gradient.view(len(weight), -1, layer.output_count), weight)
    if isinstance(layer, Conv):
        gradient = _sum_patches(layer, gradient)
    return gradient.reshape(*output_gradient.shape[:2], -1)


def _sum_patches(layer: Conv, patches: Tensor) -> Tensor:
    """Add up overlapping `patches` to images of shape (image_count, height, width, channel_count)."""
    size = layer.kernel_size
    patches = patches.view(-1, *layer.output_size, size, size, layer.channel_count)
    image_count = len(patches)
    # `fold` launches one kernel for all channels, so the images are passed as the channels of a single image.
    columns = patches.permute(0, 5, 3, 4, 1, 2).reshape(1, image_count * layer.channel_count * size**2, -1)
    images = torch.nn.functional.fold(columns, (layer.height, layer.width), size, stride=layer.stride)
    return images.view(image_count, layer.channel_count, layer.height, layer.width).movedim(1, -1)
