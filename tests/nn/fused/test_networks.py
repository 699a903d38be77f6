"""The hand-written gradients, compared with autograd."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import conv2d, linear

from catebench.nn.config import CNN, MLP
from catebench.nn.fused.layers import LayerParameters, split_layer
from catebench.nn.fused.networks import backward_network, forward_network

MEMBER_COUNT = 4
ROW_COUNT = 8
CHANNEL_COUNT = 2
HEIGHT = 11
WIDTH = 9
KERNEL_SIZE = 3


def forward_with_autograd(x, w, layers, convolution_count, stride):
    """Apply one member's (weight, bias) `layers`. `w` is None if the treatment is not an input."""
    values = x
    if convolution_count:
        values = values.view(ROW_COUNT, HEIGHT, WIDTH, CHANNEL_COUNT).permute(0, 3, 1, 2)
        for weight, bias in layers[:convolution_count]:
            kernels = weight.view(len(weight), KERNEL_SIZE, KERNEL_SIZE, -1).permute(0, 3, 1, 2)
            values = conv2d(values, kernels, bias, stride).relu()
        values = values.permute(0, 2, 3, 1).flatten(1)
    if w is not None:
        values = torch.column_stack([values, 2 * w - 1])
    for weight, bias in layers[convolution_count:-1]:
        values = linear(values, weight, bias).relu()
    return linear(values, *layers[-1])


@given(
    seed=st.integers(0, 99),
    has_images=st.booleans(),
    uses_treatment_input=st.booleans(),
    trunk_copy_count=st.sampled_from([1, 2, 4]),
    stride=st.integers(1, 2),
)
def test_gradients_match_autograd(seed, has_images, uses_treatment_input, trunk_copy_count, stride):
    generator = torch.Generator().manual_seed(seed)

    def draw_normal(*shape):
        return torch.randn(shape, generator=generator, dtype=torch.float64)

    if has_images:
        network = CNN(hidden=[5], channels=[3, 2], kernel=KERNEL_SIZE, stride=stride)
        input_shape = torch.Size([CHANNEL_COUNT, HEIGHT, WIDTH])
        convolution_count = 2
    else:
        network = MLP(hidden=[5])
        input_shape = torch.Size([4])
        convolution_count = 0
    architecture = network.build_architecture(input_shape, uses_treatment_input)
    copy_counts = [trunk_copy_count] * (len(architecture.layers) - 1) + [MEMBER_COUNT]
    parameters = [
        split_layer(draw_normal(1, copy_count, layer.output_count, layer.input_count + 1))
        for copy_count, layer in zip(copy_counts, architecture.layers, strict=True)
    ]
    x = draw_normal(MEMBER_COUNT, ROW_COUNT, input_shape.numel())
    w = torch.randint(2, (MEMBER_COUNT, ROW_COUNT), generator=generator).double()
    output_gradient = draw_normal(MEMBER_COUNT, ROW_COUNT, 1)

    forward_pass = forward_network(architecture, x, 2 * w - 1, parameters)
    gradients = [LayerParameters(torch.empty_like(weight), torch.empty_like(bias)) for weight, bias in parameters]
    backward_network(architecture, forward_pass, output_gradient, parameters, gradients)

    leaves = [(weight.clone().requires_grad_(), bias.clone().requires_grad_()) for weight, bias in parameters]
    for member_index in range(MEMBER_COUNT):
        member_layers = []
        for weight, bias in leaves:
            copy_index = member_index * len(weight) // MEMBER_COUNT
            member_layers.append((weight[copy_index], bias[copy_index, 0]))
        member_w = w[member_index] if uses_treatment_input else None
        expected = forward_with_autograd(x[member_index], member_w, member_layers, convolution_count, stride)
        torch.testing.assert_close(forward_pass.outputs[-1][member_index], expected.detach())
        expected.backward(output_gradient[member_index])
    torch.testing.assert_close(gradients, [(weight.grad, bias.grad) for weight, bias in leaves])
