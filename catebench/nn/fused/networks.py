"""The forward and backward pass of whole networks."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from catebench.nn.architecture import Architecture, Conv, Layer
from catebench.nn.fused.layers import (
    LayerParameters,
    compute_input_gradient,
    compute_parameter_gradients,
    extract_inputs,
    forward_layer,
    split_layer,
)
from catebench.nn.weights import Weights

# Without a backward pass, rows are chunked so that a layer's output stays in a CPU's cache, or bounds a GPU's memory.
MAX_ACTIVATIONS_PER_CHUNK = {"cpu": 2**18, "cuda": 2**25}


class ForwardPass(NamedTuple):
    """The tensors that the backward pass reads, with one entry per layer."""

    inputs: list[Tensor]  # the results of `extract_inputs`
    outputs: list[Tensor]  # after the activation; the last has shape (member_count, row_count, 1)


def forward_network(
    architecture: Architecture, x: Tensor, treatment_signs: Tensor | None, parameters: Sequence[LayerParameters]
) -> ForwardPass:
    """Run the forward pass of all members.

    Parameters
    ----------
    architecture : Architecture
        The layers' shapes.
    x : Tensor of shape (member_count, row_count, feature_count)
        Standardized covariates.
    treatment_signs : Tensor of shape (member_count, row_count) or None
        1 for treated and -1 for control, if `architecture` has a treatment input.
    parameters : sequence of LayerParameters
        One per layer.
    """
    result = ForwardPass([], [])
    for index, (layer, layer_parameters) in enumerate(zip(architecture.layers, parameters, strict=True)):
        if index == architecture.treatment_layer_index and treatment_signs is not None:
            x = torch.cat([x, treatment_signs[..., None]], -1)
        result.inputs.append(extract_inputs(layer, x, len(layer_parameters.weight)))
        x = forward_layer(layer, result.inputs[-1], layer_parameters, len(x))
        result.outputs.append(x.relu_() if index + 1 < len(architecture.layers) else x)
    return result


def backward_network(
    architecture: Architecture,
    forward_pass: ForwardPass,
    output_gradient: Tensor,
    parameters: Sequence[LayerParameters],
    gradients: Sequence[LayerParameters],
) -> None:
    """Backpropagate through the trainable layers.

    Parameters
    ----------
    architecture, parameters
        As in `forward_network`.
    forward_pass : ForwardPass
        The result of `forward_network`.
    output_gradient : Tensor of shape (member_count, row_count, 1)
        The gradient of the loss with respect to the output.
    gradients : sequence of LayerParameters
        Overwritten with the gradients of the last ``len(gradients)`` layers. The layers below them are frozen.
    """
    frozen_count = len(architecture.layers) - len(gradients)
    for index in reversed(range(frozen_count, len(architecture.layers))):
        compute_parameter_gradients(forward_pass.inputs[index], output_gradient, gradients[index - frozen_count])
        if index > frozen_count:
            activations = forward_pass.outputs[index - 1]
            input_gradient = compute_input_gradient(architecture.layers[index], output_gradient, parameters[index][0])
            input_gradient = input_gradient[..., : activations.shape[-1]]  # without the treatment's column
            output_gradient = torch.ops.aten.threshold_backward(input_gradient, activations, 0).contiguous()


def predict_outputs(architecture: Architecture, weights: Weights, x: Tensor, w: Tensor) -> Tensor:
    """Apply a single network.

    Parameters
    ----------
    architecture : Architecture
        The layers' shapes.
    weights : Weights
        The layers of one role and one experiment.
    x : Tensor of shape (row_count, feature_count)
        Standardized covariates.
    w : Tensor of shape (row_count,)
        The treatments, which are ignored unless `architecture` has a treatment input.

    Returns
    -------
    Tensor of shape (row_count,)
    """
    return apply_layers(architecture, weights, x, w).flatten()


def compute_hidden_features(layers: Sequence[Layer], weights: Weights, x: Tensor) -> Tensor:
    """Apply a single network's hidden `layers`, each with its ReLU, to `x` of shape (row_count, feature_count)."""
    return apply_layers(Architecture(tuple(layers), None), weights, x, x[:, 0]).relu_()


def apply_layers(architecture: Architecture, weights: Weights, x: Tensor, w: Tensor) -> Tensor:
    """Apply the first ``len(weights)`` layers of a single network, with a ReLU after each but the last of them.

    The parameters are those of `predict_outputs`. The result has shape (row_count, feature_count).
    """
    parameters = [split_layer(layer_weights) for layer_weights in weights]

    def apply_to_chunk(values: Tensor, treatments: Tensor) -> Tensor:
        for index, layer_parameters in enumerate(parameters):
            if index > 0:
                values.relu_()
            if index == architecture.treatment_layer_index:
                values = torch.column_stack([values, 2 * treatments - 1])
            layer = architecture.layers[index]
            if isinstance(layer, Conv):
                values = _convolve(layer, values, layer_parameters)
            else:
                values = forward_layer(layer, values[None], layer_parameters, 1)[0]
        return values

    chunk_size = max(256, MAX_ACTIVATIONS_PER_CHUNK[x.device.type] // architecture.max_feature_count)
    return torch.cat(list(map(apply_to_chunk, x.split(chunk_size), w.split(chunk_size))))


def _convolve(layer: Conv, x: Tensor, parameters: LayerParameters) -> Tensor:
    """Apply a single copy of `layer`, for which a direct convolution is faster than a product of patches."""
    images = x.view(-1, layer.height, layer.width, layer.channel_count).movedim(-1, 1)
    kernels = parameters.weight.view(layer.output_count, layer.kernel_size, layer.kernel_size, -1).movedim(-1, 1)
    outputs = conv2d(images, kernels, parameters.bias.flatten(), layer.stride)
    return outputs.movedim(1, -1).reshape(len(x), layer.feature_count)
