"""The compiled training loop, and the records that it reads. `program` creates them."""

import math

import numpy as np

from catebench.core.jit import kernel, subroutine
from catebench.nn.fused.cpu.simd import (
    ADD,
    MAX_TILE_SIZE,
    PANEL_WIDTH,
    TRANSPOSE_SIZE,
    find_lowest_bit,
    find_nonzeros,
    multiply_sparse_row,
    multiply_tile,
    transpose_square,
)

# The operations besides the three modes of a product.
TRANSPOSE = 3  # C = the transpose of A, both in panels
DOT = 4  # C = the rows of A times the vector B, plus the bias that follows it
CLEAR = 5  # C = 0
MASK = 6  # C = 0 where A is not positive
SPARSE_ADD = 7  # C += A times B, skipping the zeros of A, whose rows are contiguous and whole panels

# An address is a base address, selected by its index in a member's list of them, plus an offset.
SCRATCH_BASE = 0  # buffers that all members reuse
SLOT_BASE = 1  # the activations of one chunk of rows
FIRST_LAYER_BASE = 2  # followed by each layer's parameters and gradients

INSTRUCTION = np.dtype(
    [
        (name, np.int64)
        for names in (
            "operation row_count depth panel_count",
            "a_base a_offset a_rows a_depths a_stride a_panel_stride",
            "b_base b_offset b_stride b_panel_stride b_rows b_panels",
            "c_base c_offset c_rows c_panels c_stride c_panel_stride",
            "activation_offset",
        )
        for name in names.split()
    ]
)
LAYOUT = np.dtype(
    [
        (name, np.int64)
        for names in (
            "chunk_size input_stride treatment_offset treatment_stride output_offset output_gradient_offset",
            "forward_start backward_start",  # in the instructions, which start with those that run once per step
        )
        for name in names.split()
    ]
)
# The parameters of one layer of one group of members.
UPDATE = np.dtype([("start", np.int64), ("size", np.int64), ("rate_multiplier", np.float32)], align=True)
STEP = np.dtype(
    [("step_size", np.float32), ("epsilon", np.float32), ("averaging_rate", np.float32), ("input_shift", np.int32)]
)
# The buffers that follow the parameters in memory, each `buffer_stride` after the previous one.
GRADIENTS, FIRST_MOMENTS, SECOND_MOMENTS, AVERAGE = range(1, 5)

_MAX_DEPTH_PER_PASS = 128  # the rows of B that one pass of a sum keeps in the L1 cache
_MAX_SPARSE_ROW_COUNT = 64
_MASK_SIZE = 64  # bits
# A sparse product lists its terms at the start of the scratch buffers and of `offsets`, and each row's end after them.
_MAX_TERM_COUNT = _MAX_SPARSE_ROW_COUNT * _MAX_DEPTH_PER_PASS
TERM_LIST_SIZE = _MAX_TERM_COUNT + _MAX_SPARSE_ROW_COUNT


@kernel
def run_steps(
    memory: np.ndarray,
    offsets: np.ndarray,
    instructions: np.ndarray,
    layouts: np.ndarray,
    bases: np.ndarray,
    slots: np.ndarray,
    groups: np.ndarray,
    updates: np.ndarray,
    buffer_stride: int,
    betas: np.ndarray,
    x: np.ndarray,
    x_offsets: np.ndarray,
    w: np.ndarray,
    row_counts: np.ndarray,
    gradient_scales: np.ndarray,
    outputs: np.ndarray,
    steps: np.ndarray,
    row_indices: np.ndarray,
    targets: np.ndarray,
    row_weights: np.ndarray,
    runs_forward: bool,
    runs_backward: bool,
) -> None:
    """Run the forward pass, the backward pass with its Adam update, or both, for each of `steps`.

    Parameters
    ----------
    memory : float32 ndarray of shape (address_count,)
        The parameters, the optimizer state and the activations.
    offsets, instructions, layouts : ndarray
        The fields of a `Program`. `offsets` is modified, so it must be a copy.
    bases : int64 ndarray of shape (member_count, base_count)
        Each member's base addresses.
    slots : int64 ndarray of shape (member_count, chunk_count)
        The address of each chunk's activations. They must be distinct if the two passes are separate calls.
    groups : int64 ndarray of shape (group_count, group_size)
        The members that share parameters. One group takes all its steps before the next one starts.
    updates : `UPDATE` ndarray of shape (group_count, update_count)
        Each group's trainable parameters.
    buffer_stride : int
        The distance from a parameter to its gradient.
    betas : float64 ndarray of shape (2,)
        Adam's decay rates.
    x, x_offsets, w : ndarray
        A member reads the covariates ``x[row + x_offsets[member]]`` and the treatment ``w[row]``.
    row_counts : int64 ndarray of shape (member_count,)
        The number of rows per step. A member with 0 rows is skipped.
    gradient_scales : float32 ndarray of shape (member_count,)
        The factor between a member's weighted residuals and its output gradients.
    outputs : float32 ndarray of shape (member_count, max_row_count)
        The forward pass writes it, and the backward pass reads it.
    steps : `STEP` ndarray of shape (step_count,)
        The coefficients of `compute_adam_coefficients`, the averaging rate, and the roll of the covariates.
    row_indices, targets, row_weights : ndarray of shape (step_count, member_count, max_row_count)
        The batches. `row_weights` is empty if they are all 1.
    runs_forward, runs_backward : bool
        The passes to run.
    """
    layout = layouts[0]
    chunk_size = layout.chunk_size
    for group in range(len(groups)):
        for step in range(len(steps)):
            has_gradients = False
            for position in range(groups.shape[1]):
                member = groups[group, position]
                row_count = row_counts[member]
                member_bases = bases[member]
                if runs_backward and row_count:
                    _execute(memory, offsets, instructions[: layout.forward_start], member_bases)
                    has_gradients = True
                for first_row in range(0, row_count, chunk_size):
                    slot = slots[member, first_row // chunk_size]
                    member_bases[SLOT_BASE] = slot
                    scratch = member_bases[SCRATCH_BASE]
                    valid_count = min(chunk_size, row_count - first_row)
                    if runs_forward:
                        for index in range(chunk_size):  # the last row pads the last chunk
                            row = row_indices[step, member, first_row + min(index, valid_count - 1)]
                            destination = memory[slot + index * layout.input_stride :]
                            _copy_rolled(x[row + x_offsets[member]], destination, steps[step].input_shift)
                            if layout.treatment_stride:
                                memory[slot + layout.treatment_offset + index * layout.treatment_stride] = (
                                    2 * w[row] - 1
                                )
                        forward_pass = instructions[layout.forward_start : layout.backward_start]
                        _execute(memory, offsets, forward_pass, member_bases)
                        for index in range(valid_count):
                            outputs[member, first_row + index] = memory[scratch + layout.output_offset + index]
                    if runs_backward:
                        for index in range(chunk_size):
                            gradient = np.float32(0)
                            if index < valid_count:
                                gradient = outputs[member, first_row + index] - targets[step, member, first_row + index]
                                if len(row_weights):
                                    gradient *= row_weights[step, member, first_row + index]
                            address = scratch + layout.output_gradient_offset + index * PANEL_WIDTH
                            memory[address] = gradient * gradient_scales[member]
                        _execute(memory, offsets, instructions[layout.backward_start :], member_bases)
            if has_gradients:
                for index in range(updates.shape[1]):
                    _update_parameters(memory, updates[group, index], buffer_stride, betas, steps[step])


@subroutine
def _copy_rolled(source: np.ndarray, destination: np.ndarray, shift: int) -> None:
    """Copy `source`, rolled by ``0 <= shift < len(source)``, to the start of `destination`."""
    shifted = destination[shift:]
    for index in range(len(source) - shift):
        shifted[index] = source[index]
    wrapped = source[len(source) - shift :]
    for index in range(shift):
        destination[index] = wrapped[index]


@subroutine
def _execute(memory: np.ndarray, offsets: np.ndarray, instructions: np.ndarray, bases: np.ndarray) -> None:
    for instruction_index in range(len(instructions)):
        instruction = instructions[instruction_index]
        operation = instruction.operation
        row_count = instruction.row_count
        a = bases[instruction.a_base] + instruction.a_offset
        b = bases[instruction.b_base] + instruction.b_offset
        c = bases[instruction.c_base] + instruction.c_offset
        a_values = memory[a:]
        c_values = memory[c:]
        if operation == TRANSPOSE:
            for column in range(0, instruction.panel_count * PANEL_WIDTH, TRANSPOSE_SIZE):
                for row in range(0, row_count, TRANSPOSE_SIZE):
                    source = a + column // PANEL_WIDTH * instruction.a_panel_stride + column % PANEL_WIDTH
                    destination = c + row // PANEL_WIDTH * instruction.c_panel_stride + row % PANEL_WIDTH
                    source += row * instruction.a_stride
                    destination += column * instruction.c_stride
                    transpose_square(memory, source, instruction.a_stride, destination, instruction.c_stride)
        elif operation == DOT:
            depth = instruction.depth
            vector = memory[b:]
            for row in range(row_count):
                row_values = a_values[row * depth :]
                total = vector[depth]
                for index in range(depth):
                    total += row_values[index] * vector[index]
                c_values[row] = total
        elif operation == CLEAR:
            for index in range(row_count):
                c_values[index] = 0
        elif operation == MASK:
            for index in range(row_count):
                c_values[index] *= np.float32(a_values[index] > 0)  # a condition would compile to slow masked stores
        elif operation == SPARSE_ADD:
            _multiply_sparse(memory, offsets, instruction, a, b, c, bases[SCRATCH_BASE])
        else:
            _multiply_dense(memory, offsets, instruction, a, b, c, bases[SLOT_BASE] + instruction.activation_offset)


@subroutine
def _multiply_dense(
    memory: np.ndarray, offsets: np.ndarray, instruction: np.record, a: int, b: int, c: int, activations: int
) -> None:
    depth = instruction.depth
    tile_count = (instruction.row_count + MAX_TILE_SIZE - 1) // MAX_TILE_SIZE
    min_height, taller_count = divmod(instruction.row_count, tile_count)  # a low tile would wait for its own sums
    pass_depth = _MAX_DEPTH_PER_PASS if instruction.operation == ADD else depth
    for first in range(0, depth, pass_depth):
        for panel in range(instruction.panel_count):
            panel_offset = offsets[instruction.c_panels + panel]
            row = 0
            for tile in range(tile_count):
                height = min_height + (tile < taller_count)
                multiply_tile(
                    memory,
                    offsets,
                    height,
                    instruction.operation,
                    min(pass_depth, depth - first),
                    a,
                    instruction.a_rows + row,
                    instruction.a_depths + first,
                    b + panel * instruction.b_panel_stride + first * instruction.b_stride,
                    instruction.b_stride,
                    c + panel_offset,
                    instruction.c_rows + row,
                    activations + panel_offset,
                )
                row += height


@subroutine
def _multiply_sparse(
    memory: np.ndarray, offsets: np.ndarray, instruction: np.record, a: int, b: int, c: int, scratch: int
) -> None:
    values = memory[scratch:]
    tile_count = (instruction.panel_count + MAX_TILE_SIZE - 1) // MAX_TILE_SIZE
    tile_size = (instruction.panel_count + tile_count - 1) // tile_count
    for first in range(0, instruction.depth, _MAX_DEPTH_PER_PASS):
        depth = min(_MAX_DEPTH_PER_PASS, instruction.depth - first)
        b_rows = offsets[instruction.b_rows + first :]
        for first_row in range(0, instruction.row_count, _MAX_SPARSE_ROW_COUNT):
            row_count = min(_MAX_SPARSE_ROW_COUNT, instruction.row_count - first_row)
            term_count = np.uint64(0)  # unsigned indices need no check for negative values
            for row in range(row_count):
                a_row = a + offsets[instruction.a_rows + first_row + row] + first
                for word_start in range(0, depth, _MASK_SIZE):
                    mask = 0
                    for bit in range(0, min(_MASK_SIZE, depth - word_start), PANEL_WIDTH):
                        mask |= find_nonzeros(memory, a_row + word_start + bit) << bit
                    while mask:
                        index = word_start + find_lowest_bit(mask)
                        values[term_count] = memory[np.uint64(a_row + index)]
                        offsets[term_count] = b_rows[np.uint64(index)]
                        term_count += np.uint64(1)
                        mask &= mask - 1
                offsets[_MAX_TERM_COUNT + row] = term_count
            for panel in range(0, instruction.panel_count, tile_size):
                start = 0
                for row in range(row_count):
                    stop = offsets[_MAX_TERM_COUNT + row]
                    multiply_sparse_row(
                        memory,
                        offsets,
                        min(tile_size, instruction.panel_count - panel),
                        stop - start,
                        scratch + start,
                        start,
                        b,
                        instruction.b_panels + panel,
                        c + offsets[instruction.c_rows + first_row + row],
                        instruction.c_panels + panel,
                    )
                    start = stop


@subroutine
def _update_parameters(
    memory: np.ndarray, update: np.record, buffer_stride: int, betas: np.ndarray, step: np.record
) -> None:
    """Take an Adam step, clear the gradients, and update the moving average."""
    parameters = memory[update.start :]
    gradients = parameters[GRADIENTS * buffer_stride :]
    first_moments = parameters[FIRST_MOMENTS * buffer_stride :]
    second_moments = parameters[SECOND_MOMENTS * buffer_stride :]
    first_rate = np.float32(1 - betas[0])
    second_rate = np.float32(1 - betas[1])
    step_size = step.step_size * update.rate_multiplier
    epsilon = step.epsilon
    for index in range(update.size):
        gradient = gradients[index]
        gradients[index] = 0
        first_moment = first_moments[index] + first_rate * (gradient - first_moments[index])
        second_moment = second_moments[index] + second_rate * (gradient * gradient - second_moments[index])
        first_moments[index] = first_moment
        second_moments[index] = second_moment
        parameters[index] -= step_size * first_moment / (math.sqrt(second_moment) + epsilon)
    averaging_rate = step.averaging_rate
    if averaging_rate:
        average = parameters[AVERAGE * buffer_stride :]
        for index in range(update.size):
            average[index] += averaging_rate * (parameters[index] - average[index])
