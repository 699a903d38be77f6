"""The translation of an architecture to the kernel's instructions and memory layout.

Every layer's outputs are padded with zeros to whole panels of `PANEL_WIDTH` columns. A hidden layer's parameters have
shape (panel_count, depth + 1, PANEL_WIDTH): one row per padded input, one for the treatment if it is an input, and the
bias. The head's are a vector of its padded inputs, followed by a panel that starts with the bias. The padding gets no
gradient, and therefore stays zero.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np

from catebench.nn.architecture import Architecture, Conv, Layer
from catebench.nn.fused.cpu.kernel import (
    CLEAR,
    DOT,
    FIRST_LAYER_BASE,
    INSTRUCTION,
    LAYOUT,
    MASK,
    SCRATCH_BASE,
    SLOT_BASE,
    SPARSE_ADD,
    TERM_LIST_SIZE,
    TRANSPOSE,
)
from catebench.nn.fused.cpu.simd import ADD, BIAS_RELU, PANEL_WIDTH, RELU_GRADIENT

# A batch is processed in chunks of rows whose activations fit the L2 cache.
_MAX_ACTIVATIONS_PER_CHUNK = 40_000
_MIN_CHUNK_SIZE = 16
_MAX_CHUNK_SIZE = 96


@dataclass(frozen=True)
class Program:
    """The instructions that train one network on one chunk of rows.

    Attributes
    ----------
    instructions : `INSTRUCTION` ndarray
        Those that prepare a step, then the forward pass, then the backward pass.
    offsets : int32 ndarray
        The tables that the instructions refer to.
    layouts : `LAYOUT` ndarray of shape (1,)
        The positions of the inputs and outputs.
    parameter_sizes : list of int
        The padded size of one copy of each layer.
    parameter_indices : list of int ndarray of shape (output_count, input_count + 1)
        The position in that copy of each element of `Weights`.
    slot_size, scratch_size : int
        The size of one chunk's activations, and of the buffers that all members reuse.
    one_offset : int
        The position in the scratch buffers that must hold 1.
    """

    instructions: np.ndarray
    offsets: np.ndarray
    layouts: np.ndarray
    parameter_sizes: list[int]
    parameter_indices: list[np.ndarray]
    slot_size: int
    scratch_size: int
    one_offset: int

    @property
    def chunk_size(self) -> int:
        """The number of rows per chunk."""
        return int(self.layouts["chunk_size"][0])


class _Address(NamedTuple):
    base: int
    offset: int = 0


_TableOperand = tuple[_Address, np.ndarray, np.ndarray]


class _Panels(NamedTuple):
    """A matrix that is stored as panels of `PANEL_WIDTH` columns."""

    address: _Address
    column_count: int
    panel_stride: int
    row_stride: int = PANEL_WIDTH


class _Buffer(NamedTuple):
    """A layer's input for one chunk, of shape (chunk_size, position_count, channel_stride)."""

    values: _Address
    gradients: _Address
    position_count: int
    channel_count: int
    channel_stride: int

    @property
    def row_stride(self) -> int:
        return self.position_count * self.channel_stride


@lru_cache(maxsize=32)
def build_program(architecture: Architecture, feature_count: int, frozen_count: int, batch_size: int) -> Program:
    """Translate `architecture`, for rows of `feature_count` covariates and `frozen_count` layers without gradients."""
    max_chunk_size = _MAX_ACTIVATIONS_PER_CHUNK // max(architecture.max_feature_count, feature_count)
    chunk_count = math.ceil(batch_size / np.clip(max_chunk_size, _MIN_CHUNK_SIZE, _MAX_CHUNK_SIZE))
    return _ProgramBuilder(math.ceil(batch_size / chunk_count)).build(architecture, feature_count, frozen_count)


class _ProgramBuilder:
    def __init__(self, chunk_size: int) -> None:
        self._chunk_size = chunk_size
        self._sizes = {SCRATCH_BASE: pad_to_panels(TERM_LIST_SIZE), SLOT_BASE: 0}
        self._tables = [np.zeros(TERM_LIST_SIZE, int)]
        self._preparation: list[np.ndarray] = []
        self._forward: list[np.ndarray] = []
        self._backward: list[np.ndarray] = []
        self._parameter_sizes: list[int] = []
        self._parameter_indices: list[np.ndarray] = []
        self._layouts = np.zeros(1, LAYOUT)
        self._one = self._allocate(SCRATCH_BASE, 1)

    def build(self, architecture: Architecture, feature_count: int, frozen_count: int) -> Program:
        # The covariates are one position of unpadded channels, whatever the first layer makes of them.
        inputs = self._allocate_buffer(1, feature_count, architecture.treatment_layer_index == 0)
        self._layouts["input_stride"] = inputs.row_stride
        for index, layer in enumerate(architecture.layers):
            if index + 1 == len(architecture.layers):
                backward_pass = self._add_head(index, inputs, index > frozen_count)
            else:
                inputs, backward_pass = self._add_hidden_layer(architecture, index, layer, inputs, index > frozen_count)
            if index >= frozen_count:
                self._backward[:0] = backward_pass
        self._layouts["chunk_size"] = self._chunk_size
        self._layouts["forward_start"] = len(self._preparation)
        self._layouts["backward_start"] = len(self._preparation) + len(self._forward)
        return Program(
            instructions=np.concatenate(self._preparation + self._forward + self._backward),
            offsets=np.concatenate(self._tables).astype(np.int32),
            layouts=self._layouts,
            parameter_sizes=self._parameter_sizes,
            parameter_indices=self._parameter_indices,
            slot_size=self._sizes[SLOT_BASE],
            scratch_size=self._sizes[SCRATCH_BASE],
            one_offset=self._one.offset,
        )

    def _add_hidden_layer(
        self, architecture: Architecture, index: int, layer: Layer, inputs: _Buffer, needs_input_gradient: bool
    ) -> tuple[_Buffer, list[np.ndarray]]:
        """Append the forward pass of `layer`, and return its output buffer and its backward pass."""
        rows, depths, is_input = self._get_input_offsets(architecture, index, inputs)
        padded_input_count = len(depths)
        if index == architecture.treatment_layer_index:
            depths = np.append(depths, self._chunk_size * inputs.row_stride)
            is_input = np.append(is_input, True)
        depth = len(depths)
        has_treatment = index + 1 == architecture.treatment_layer_index
        outputs = self._allocate_buffer(len(rows) // self._chunk_size, layer.output_count, has_treatment)
        width = outputs.channel_stride
        panel_size = (depth + 1) * PANEL_WIDTH
        parameter_rows = np.arange(depth + 1) * PANEL_WIDTH
        parameter_panels = np.arange(width // PANEL_WIDTH) * panel_size
        columns = np.add.outer(parameter_panels, np.arange(PANEL_WIDTH)).ravel()[: layer.output_count]
        self._parameter_indices.append(np.add.outer(columns, parameter_rows[np.append(is_input, True)]))
        self._parameter_sizes.append(len(parameter_panels) * panel_size)

        parameters, gradients = _get_layer_addresses(index)
        output_rows = np.arange(len(rows)) * width
        self._forward.append(
            self._make_product(
                BIAS_RELU,
                (inputs.values, rows, depths),
                (parameters, PANEL_WIDTH, panel_size),
                (outputs.values, output_rows, np.arange(0, width, PANEL_WIDTH)),
            )
        )
        output_gradients = (outputs.gradients, width, PANEL_WIDTH)
        weight_gradient = self._make_product(
            ADD, (inputs.values, depths, rows), output_gradients, (gradients, parameter_rows[:-1], parameter_panels)
        )
        bias_gradient = self._make_column_sum(
            output_gradients, len(rows), (gradients, parameter_rows[-1:], parameter_panels)
        )
        if not needs_input_gradient:
            return outputs, [weight_gradient, bias_gradient]

        weights = _Panels(parameters, width, panel_size)
        transposed = self._allocate_transpose(padded_input_count, width)
        self._preparation.append(_make_transpose(weights, transposed))
        channels = np.arange(layer.output_count)
        input_panels = depths[:padded_input_count:PANEL_WIDTH]
        if not isinstance(layer, Conv):
            input_gradient = self._make_product(
                RELU_GRADIENT,
                (outputs.gradients, output_rows, channels),
                (transposed.address, PANEL_WIDTH, transposed.panel_stride),
                (inputs.gradients, rows, input_panels),
                inputs.values.offset,
            )
            return outputs, [weight_gradient, bias_gradient, input_gradient]

        # Most of an upper convolution's ReLUs are inactive, so both products skip the zeros of its output gradient.
        transposed_gradients = self._allocate_transpose(padded_input_count, width)
        transposed_tables = (channels * PANEL_WIDTH, np.arange(len(input_panels)) * transposed.panel_stride)
        input_size = self._chunk_size * inputs.row_stride
        padded_row_count = pad_to_panels(len(rows))
        channel_gradients = _Panels(
            self._allocate(SCRATCH_BASE, width * padded_row_count), padded_row_count, PANEL_WIDTH, padded_row_count
        )
        return outputs, [
            bias_gradient,
            _make_transpose(weights._replace(address=gradients), transposed_gradients),
            _make_transpose(_Panels(outputs.gradients, width, PANEL_WIDTH, width), channel_gradients),
            self._make_sparse_product(
                (channel_gradients.address, channels * padded_row_count, np.arange(len(rows))),
                (inputs.values, rows, input_panels),
                (transposed_gradients.address, *transposed_tables),
            ),
            _make_transpose(transposed_gradients, weights._replace(address=gradients)),
            # Patches overlap, so their gradients are summed before the ReLU's gradient is applied.
            _make_instruction(CLEAR, {"c": inputs.gradients}, row_count=input_size),
            self._make_sparse_product(
                (outputs.gradients, output_rows, channels),
                (transposed.address, *transposed_tables),
                (inputs.gradients, rows, input_panels),
            ),
            _make_instruction(MASK, {"a": inputs.values, "c": inputs.gradients}, row_count=input_size),
        ]

    def _add_head(self, index: int, inputs: _Buffer, needs_input_gradient: bool) -> list[np.ndarray]:
        """Append the forward pass of the head, and return its backward pass."""
        depth = inputs.row_stride
        is_input = np.arange(depth) % inputs.channel_stride < inputs.channel_count
        self._parameter_indices.append(np.append(np.flatnonzero(is_input), depth)[None])
        self._parameter_sizes.append(depth + PANEL_WIDTH)

        parameters, gradients = _get_layer_addresses(index)
        outputs = self._allocate(SCRATCH_BASE, self._chunk_size)
        output_gradients = self._allocate(SCRATCH_BASE, self._chunk_size * PANEL_WIDTH)  # in each panel's first column
        self._layouts["output_offset"] = outputs.offset
        self._layouts["output_gradient_offset"] = output_gradients.offset
        operands = {"a": inputs.values, "b": parameters, "c": outputs}
        self._forward.append(_make_instruction(DOT, operands, row_count=self._chunk_size, depth=depth))

        origin = np.zeros(1, int)
        rows = np.arange(self._chunk_size)
        panels = np.arange(0, depth, PANEL_WIDTH)
        backward_pass = [
            self._make_product(
                ADD,
                (output_gradients, origin, rows * PANEL_WIDTH),
                (inputs.values, depth, PANEL_WIDTH),
                (gradients, origin, panels),
            ),
            self._make_column_sum((output_gradients, PANEL_WIDTH, 0), len(rows), (gradients, origin + depth, origin)),
        ]
        if not needs_input_gradient:
            return backward_pass
        product = self._make_product(
            RELU_GRADIENT,
            (output_gradients, rows * PANEL_WIDTH, origin),
            (parameters, 0, PANEL_WIDTH),
            (inputs.gradients, rows * depth, panels),
            inputs.values.offset,
        )
        return [*backward_pass, product]

    def _get_input_offsets(
        self, architecture: Architecture, index: int, inputs: _Buffer
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the offsets of the rows and columns of a layer's input matrix, and which columns are real."""
        layer = architecture.layers[index]
        is_first_layer = index == 0
        rows = np.arange(self._chunk_size) * inputs.row_stride
        if not isinstance(layer, Conv):
            depths = np.arange(inputs.channel_count if is_first_layer else inputs.row_stride)
            return rows, depths, depths % inputs.channel_stride < inputs.channel_count
        channel_stride = layer.channel_count if is_first_layer else inputs.channel_stride
        height, width = (layer.height, layer.width) if is_first_layer else _get_used_size(architecture, index - 1)
        pixels = np.arange(height * width).reshape(height, width) * channel_stride
        output_height, output_width = _get_used_size(architecture, index)
        corners = pixels[:: layer.stride, :: layer.stride][:output_height, :output_width]
        depths = np.add.outer(pixels[: layer.kernel_size, : layer.kernel_size], np.arange(channel_stride)).ravel()
        return np.add.outer(rows, corners).ravel(), depths, depths % channel_stride < layer.channel_count

    def _allocate(self, base: int, size: int) -> _Address:
        address = _Address(base, self._sizes[base])
        self._sizes[base] += pad_to_panels(size)
        return address

    def _allocate_buffer(self, position_count: int, channel_count: int, has_treatment: bool) -> _Buffer:
        channel_stride = pad_to_panels(channel_count)
        row_stride = position_count * channel_stride
        size = self._chunk_size * row_stride
        values = self._allocate(SLOT_BASE, size)
        if has_treatment:  # one buffer after each row, so that it has the same offset from all of them
            self._layouts["treatment_offset"] = self._allocate(SLOT_BASE, size).offset
            self._layouts["treatment_stride"] = row_stride
        # A transposition reads whole panels of rows. The further ones stay zero.
        gradients = self._allocate(SCRATCH_BASE, pad_to_panels(self._chunk_size * position_count) * channel_stride)
        return _Buffer(values, gradients, position_count, channel_count, channel_stride)

    def _allocate_transpose(self, row_count: int, column_count: int) -> _Panels:
        """Allocate the transpose of a matrix with `row_count` rows and `column_count` columns."""
        return _Panels(self._allocate(SCRATCH_BASE, row_count * column_count), row_count, column_count * PANEL_WIDTH)

    def _add_table(self, offsets: np.ndarray) -> int:
        start = sum(map(len, self._tables))
        self._tables.append(offsets)
        return start

    def _make_product(
        self,
        mode: int,
        a: _TableOperand,
        b: tuple[_Address, int, int],
        c: _TableOperand,
        activation_offset: int = 0,
    ) -> np.ndarray:
        """Describe a product, as in `multiply_tile`.

        Each operand is an address followed by: the offsets of the rows and of the columns of `a`, the strides of the
        rows and of the panels of `b`, and the offsets of the rows and of the panels of `c`.
        """
        a_address, a_rows, a_depths = a
        b_address, b_stride, b_panel_stride = b
        c_address, c_rows, c_panels = c
        return _make_instruction(
            mode,
            {"a": a_address, "b": b_address, "c": c_address},
            row_count=len(a_rows),
            depth=len(a_depths),
            panel_count=len(c_panels),
            a_rows=self._add_table(a_rows),
            a_depths=self._add_table(a_depths),
            b_stride=b_stride,
            b_panel_stride=b_panel_stride,
            c_rows=self._add_table(c_rows),
            c_panels=self._add_table(c_panels),
            activation_offset=activation_offset,
        )

    def _make_sparse_product(self, a: _TableOperand, b: _TableOperand, c: _TableOperand) -> np.ndarray:
        """Describe ``c += a @ b``. Unlike in `_make_product`, `b` has the offsets of its rows and of its panels."""
        instruction = self._make_product(SPARSE_ADD, a, (b[0], 0, 0), c)
        # Divergence can turn the padding of `a` into NaN, whose rows of `b` are then read.
        instruction["b_rows"] = self._add_table(np.pad(b[1], (0, -len(b[1]) % PANEL_WIDTH)))
        instruction["b_panels"] = self._add_table(b[2])
        return instruction

    def _make_column_sum(self, b: tuple[_Address, int, int], row_count: int, c: _TableOperand) -> np.ndarray:
        """Describe the addition of the `row_count` rows of `b` to `c`, as a product with a row of ones."""
        return self._make_product(ADD, (self._one, np.zeros(1, int), np.zeros(row_count, int)), b, c)


def pad_to_panels(size: int) -> int:
    """Round `size` up to a multiple of `PANEL_WIDTH`."""
    return math.ceil(size / PANEL_WIDTH) * PANEL_WIDTH


def _get_used_size(architecture: Architecture, index: int) -> tuple[int, ...]:
    """Return the height and width of a convolution's output, without the margin that the next one's stride skips."""
    layer, next_layer = architecture.layers[index : index + 2]
    if not isinstance(next_layer, Conv):
        return cast(Conv, layer).output_size
    return tuple(
        (size - 1) * next_layer.stride + next_layer.kernel_size for size in _get_used_size(architecture, index + 1)
    )


def _get_layer_addresses(layer_index: int) -> tuple[_Address, _Address]:
    """Return the addresses of a layer's parameters and of its gradients."""
    base = FIRST_LAYER_BASE + 2 * layer_index
    return _Address(base), _Address(base + 1)


def _make_transpose(source: _Panels, destination: _Panels) -> np.ndarray:
    return _make_instruction(
        TRANSPOSE,
        {"a": source.address, "c": destination.address},
        row_count=destination.column_count,
        panel_count=source.column_count // PANEL_WIDTH,
        a_stride=source.row_stride,
        a_panel_stride=source.panel_stride,
        c_stride=destination.row_stride,
        c_panel_stride=destination.panel_stride,
    )


def _make_instruction(operation: int, operands: dict[str, _Address], **fields: int) -> np.ndarray:
    instruction = np.zeros(1, INSTRUCTION)
    instruction["operation"] = operation
    for name, (base, offset) in operands.items():
        instruction[f"{name}_base"] = base
        instruction[f"{name}_offset"] = offset
    for name, value in fields.items():
        instruction[name] = value
    return instruction
