"""A GPU kernel that takes a whole block of Adam steps of an MLP with two hidden layers. Importing it loads Triton.

A step of PyTorch operations is about 30 kernels, each of which takes longer to start than to run. Here one program
per member keeps the parameters and the Adam state in registers for the whole block.
"""

import triton
import triton.language as tl

from catebench.nn.fused import adam

_BETA2 = tl.constexpr(adam.BETA2)
_PRECISION = tl.constexpr("tf32x3")  # three tensor core products, whose sum has nearly the accuracy of float32


@triton.jit
def _load_state(addresses, mask, stride):  # type: ignore[no-untyped-def]
    return (
        tl.load(addresses, mask, 0.0),
        tl.load(addresses + stride, mask, 0.0),
        tl.load(addresses + 2 * stride, mask, 0.0),
        tl.load(addresses + 3 * stride, mask, 0.0),
    )


@triton.jit
def _store_state(addresses, mask, stride, state):  # type: ignore[no-untyped-def]
    for index in tl.static_range(4):
        tl.store(addresses + index * stride, state[index], mask)


@triton.jit
def _update_state(state, gradient, step_size, epsilon, averaging_rate, beta1):  # type: ignore[no-untyped-def]
    """Return the parameters, their average and their two moments after one step."""
    parameters, average, first_moment, second_moment = state
    first_moment = beta1 * first_moment + (1 - beta1) * gradient
    second_moment += (1 - _BETA2) * (gradient * gradient - second_moment)
    parameters -= step_size * first_moment / (tl.sqrt(second_moment) + epsilon)
    return parameters, average + averaging_rate * (parameters - average), first_moment, second_moment


@triton.jit(do_not_specialize=["step_count", "member_count", "batch_size", "input_count", "width1", "width2", "stride"])
def train_mlp(  # type: ignore[no-untyped-def]
    state,
    inputs,
    targets,
    gradient_scales,
    coefficients,
    outputs,
    step_count,
    member_count,
    batch_size,
    input_count,
    width1,
    width2,
    stride,
    multiplier1,
    multiplier2,
    multiplier3,
    beta1,
    input_size: tl.constexpr,
    tile_size: tl.constexpr,
):
    """Train the member whose index is the program's.

    Parameters
    ----------
    state : Tensor of shape (4, stride)
        The parameters, their average and their two moments, in the layout of `BatchedNetworks`.
    inputs : Tensor of shape (step_count, member_count, batch_size, input_count)
        The inputs of the first layer.
    targets, gradient_scales : Tensor of shape (step_count, member_count, batch_size)
        A row's output gradient is its residual times its scale.
    coefficients : Tensor of shape (3, step_count)
        The two results of `compute_adam_coefficients`, and the averaging rates.
    outputs : Tensor of shape (member_count, batch_size)
        Overwritten with the outputs of the last step.
    step_count, member_count, batch_size, input_count, width1, width2, stride : int
        The sizes, with the widths of the hidden layers.
    multiplier1, multiplier2, multiplier3, beta1 : float
        The multiplier of each layer's learning rate, and the decay of the first moments.
    input_size, tile_size : int
        Powers of two: above `input_count`, and no less than the widths and `batch_size`.
    """
    member = tl.program_id(0).to(tl.int64)
    stride = stride.to(tl.int64)
    units = tl.arange(0, tile_size)
    columns = tl.arange(0, input_size)[None, :]
    is_row = units < batch_size

    # The first layer's bias is the weight of a further input, which is 1.
    units1 = member * width1 + units[:, None]
    biases1 = member_count * width1 * input_count + units1
    addresses1 = state + tl.where(columns < input_count, units1 * input_count + columns, biases1)
    mask1 = (units[:, None] < width1) & (columns <= input_count)
    start2 = state + member_count * width1 * (input_count + 1)
    units2 = member * width2 + units
    addresses2 = start2 + units2[:, None] * width1 + units[None, :]
    is_unit2 = units < width2
    mask2 = is_unit2[:, None] & (units[None, :] < width1)
    bias_addresses2 = start2 + member_count * width2 * width1 + units2
    start3 = start2 + member_count * width2 * (width1 + 1)
    bias_address3 = start3 + member_count * width2 + member

    weight1 = _load_state(addresses1, mask1, stride)
    weight2 = _load_state(addresses2, mask2, stride)
    bias2 = _load_state(bias_addresses2, is_unit2, stride)
    weight3 = _load_state(start3 + units2, is_unit2, stride)
    bias3 = _load_state(bias_address3, member >= 0, stride)
    output = tl.zeros([tile_size], tl.float32)
    for step in range(step_count):
        rows = (step * member_count + member) * batch_size + units
        x = tl.load(inputs + rows[:, None] * input_count + columns, is_row[:, None] & (columns < input_count), 0.0)
        x = tl.where(columns == input_count, 1.0, x)
        target = tl.load(targets + rows, is_row, 0.0)
        gradient_scale = tl.load(gradient_scales + rows, is_row, 0.0)
        step_size = tl.load(coefficients + step)
        epsilon = tl.load(coefficients + step_count + step)
        averaging_rate = tl.load(coefficients + 2 * step_count + step)

        hidden1 = tl.maximum(tl.dot(x, tl.trans(weight1[0]), input_precision=_PRECISION), 0.0)
        hidden2 = tl.dot(hidden1, tl.trans(weight2[0]), input_precision=_PRECISION)
        hidden2 = tl.maximum(hidden2 + bias2[0][None, :], 0.0)
        output = tl.sum(hidden2 * weight3[0][None, :], 1) + bias3[0]

        gradient3 = (output - target) * gradient_scale
        gradient2 = tl.where(hidden2 > 0, gradient3[:, None] * weight3[0][None, :], 0.0)
        gradient1 = tl.where(hidden1 > 0, tl.dot(gradient2, weight2[0], input_precision=_PRECISION), 0.0)
        weight_gradient1 = tl.dot(tl.trans(gradient1), x, input_precision=_PRECISION)
        weight_gradient2 = tl.dot(tl.trans(gradient2), hidden1, input_precision=_PRECISION)
        weight_gradient3 = tl.sum(gradient3[:, None] * hidden2, 0)

        weight1 = _update_state(weight1, weight_gradient1, step_size * multiplier1, epsilon, averaging_rate, beta1)
        weight2 = _update_state(weight2, weight_gradient2, step_size * multiplier2, epsilon, averaging_rate, beta1)
        bias2 = _update_state(bias2, tl.sum(gradient2, 0), step_size * multiplier2, epsilon, averaging_rate, beta1)
        weight3 = _update_state(weight3, weight_gradient3, step_size * multiplier3, epsilon, averaging_rate, beta1)
        bias3 = _update_state(bias3, tl.sum(gradient3, 0), step_size * multiplier3, epsilon, averaging_rate, beta1)

    _store_state(addresses1, mask1, stride, weight1)
    _store_state(addresses2, mask2, stride, weight2)
    _store_state(bias_addresses2, is_unit2, stride, bias2)
    _store_state(start3 + units2, is_unit2, stride, weight3)
    _store_state(bias_address3, member >= 0, stride, bias3)
    tl.store(outputs + member * batch_size + units, output, is_row)
