"""The innermost loops, in explicit SIMD vectors that LLVM lowers to the processor's instruction set.

An address is an index in the float32 array `memory`, and a table is an index in the int32 array `offsets`.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

intrinsic: Any = extending.intrinsic  # callers omit the first parameter, which Numba's type hints do not express

# A tile's sums fill 12 of the 16 vector registers of AVX2, which leaves enough for its operands.
PANEL_WIDTH = 16
MAX_TILE_SIZE = 6  # rows of one panel, or panels of one row
TRANSPOSE_SIZE = 8

# How a tile's product is written to its result C.
ADD = 0  # C += product
BIAS_RELU = 1  # C = max(product + bias, 0), where the bias is the row of B that follows the last one
RELU_GRADIENT = 2  # C = product where the activation is positive, and 0 elsewhere

_FLOAT = ir.FloatType()
_INDEX = ir.IntType(64)
_PANEL = ir.VectorType(_FLOAT, PANEL_WIDTH)
_ZEROS = _PANEL([0.0] * PANEL_WIDTH)


@intrinsic
def multiply_tile(
    typing_context: Any,
    memory: Any,
    offsets: Any,
    height: Any,
    mode: Any,
    depth: Any,
    a: Any,
    a_rows: Any,
    a_depths: Any,
    b: Any,
    b_stride: Any,
    c: Any,
    c_rows: Any,
    activations: Any,
) -> Any:
    """Multiply `height` rows of A by a panel of B, which has `depth` rows and `PANEL_WIDTH` columns.

    Element (i, k) of A is at ``a + offsets[a_rows + i] + offsets[a_depths + k]``, so A can be a matrix, its transpose
    or the patches of images without being copied. Row k of B starts at ``b + k * b_stride``. Row i of C starts at
    ``c + offsets[c_rows + i]``, and its activations at the same offset from `activations`. `mode` selects the result.
    """
    return types.none(memory, offsets, *[types.int64] * 11), _make_tile_codegen(_emit_dense_tile)


@intrinsic
def multiply_sparse_row(
    typing_context: Any,
    memory: Any,
    offsets: Any,
    panel_count: Any,
    term_count: Any,
    values: Any,
    b_rows: Any,
    b: Any,
    b_panels: Any,
    c: Any,
    c_panels: Any,
) -> Any:
    """Add `term_count` scaled rows of B to one row of C, in `panel_count` panels.

    Term k is ``memory[values + k]`` times the row at ``b + offsets[b_rows + k]``. Panel j of that row has the further
    offset ``offsets[b_panels + j]``, and panel j of C starts at ``c + offsets[c_panels + j]``.
    """
    return types.none(memory, offsets, *[types.int64] * 8), _make_tile_codegen(_emit_sparse_tile)


@intrinsic
def find_nonzeros(typing_context: Any, memory: Any, address: Any) -> Any:
    """Return a mask whose bit k is set unless ``memory[address + k]`` is zero, for k below `PANEL_WIDTH`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(memory)(context, builder, args[0]).data
        values = builder.load(_get_pointer(builder, data, args[1], _PANEL), align=4)
        bits = builder.bitcast(builder.fcmp_unordered("!=", values, _ZEROS), ir.IntType(PANEL_WIDTH))
        return builder.zext(bits, _INDEX)

    return types.int64(memory, types.int64), codegen


@intrinsic
def find_lowest_bit(typing_context: Any, mask: Any) -> Any:
    """Return the index of the lowest set bit of `mask`, which must not be 0."""
    return types.int64(types.int64), lambda context, builder, signature, args: builder.cttz(args[0], ir.IntType(1)(1))


@intrinsic
def transpose_square(
    typing_context: Any, memory: Any, source: Any, source_stride: Any, destination: Any, destination_stride: Any
) -> Any:
    """Transpose `TRANSPOSE_SIZE` rows and columns. A stride is the distance between two rows."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(memory)(context, builder, args[0]).data
        row_type = ir.VectorType(_FLOAT, TRANSPOSE_SIZE)

        def get_row_pointers(start: Any, stride: Any) -> list[Any]:
            addresses = [builder.add(start, builder.mul(stride, _INDEX(row))) for row in range(TRANSPOSE_SIZE)]
            return [_get_pointer(builder, data, address, row_type) for address in addresses]

        rows = [builder.load(pointer, align=4) for pointer in get_row_pointers(*args[1:3])]
        for bit in (1, 2, 4):  # exchanges this bit of the row index with that of the column index
            lower_lanes = [lane - bit + TRANSPOSE_SIZE if lane & bit else lane for lane in range(TRANSPOSE_SIZE)]
            upper_lanes = [lane + bit for lane in lower_lanes]
            rows = [
                _shuffle(builder, rows[row & ~bit], rows[row | bit], upper_lanes if row & bit else lower_lanes)
                for row in range(TRANSPOSE_SIZE)
            ]
        for row, pointer in zip(rows, get_row_pointers(*args[3:]), strict=True):
            builder.store(row, pointer, align=4)
        return context.get_dummy_value()

    return types.none(memory, *[types.int64] * 4), codegen


class _Emitter:
    """Emits the operations that the tiles consist of."""

    def __init__(self, builder: Any, memory_pointer: Any, offsets_pointer: Any) -> None:
        self.builder = builder
        self._memory_pointer = memory_pointer
        self._offsets_pointer = offsets_pointer

    def load_offset(self, table: Any, index: Any) -> Any:
        pointer = self.builder.gep(self._offsets_pointer, [self.builder.add(table, index)])
        return self.builder.sext(self.builder.load(pointer), _INDEX)

    def get_pointer(self, address: Any) -> Any:
        return self.builder.gep(self._memory_pointer, [address])

    def get_table_pointers(self, address: Any, table: Any, count: int) -> list[Any]:
        """Return pointers to `address` plus each of the first `count` offsets of `table`."""
        offsets = [self.load_offset(table, _INDEX(index)) for index in range(count)]
        return [self.get_pointer(self.builder.add(address, offset)) for offset in offsets]

    def load_panel(self, pointer: Any, offset: Any = _INDEX(0)) -> Any:  # noqa: B008
        return self.builder.load(_get_pointer(self.builder, pointer, offset, _PANEL), align=4)

    def store_panel(self, panel: Any, pointer: Any) -> None:
        self.builder.store(panel, self.builder.bitcast(pointer, _PANEL.as_pointer()), align=4)

    def load_broadcast(self, pointer: Any, offset: Any) -> Any:
        vector = self.builder.insert_element(_ZEROS, self.builder.load(self.builder.gep(pointer, [offset])), _INDEX(0))
        return _shuffle(self.builder, vector, vector, [0] * PANEL_WIDTH)

    def allocate_sums(self, count: int) -> list[Any]:
        return [cgutils.alloca_once_value(self.builder, _ZEROS) for _ in range(count)]

    def add_product(self, total: Any, first: Any, second: Any) -> None:
        function_type = ir.FunctionType(_PANEL, [_PANEL] * 3)
        function = cgutils.get_or_insert_function(self.builder.module, function_type, f"llvm.fmuladd.v{PANEL_WIDTH}f32")
        self.builder.store(self.builder.call(function, [first, second, self.builder.load(total)]), total)


def _make_tile_codegen(emit_tile: Callable[[_Emitter, int, Sequence[Any]], None]) -> Callable:
    """Emit one unrolled version of a tile per size. The arguments start with `memory`, `offsets` and the size."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = [context.make_array(signature.args[index])(context, builder, args[index]).data for index in (0, 1)]
        end_block = builder.append_basic_block("end")
        switch = builder.switch(args[2], end_block)
        for size in range(1, MAX_TILE_SIZE + 1):
            block = builder.append_basic_block(f"size{size}")
            switch.add_case(_INDEX(size), block)
            builder.position_at_end(block)
            emit_tile(_Emitter(builder, *pointers), size, args[3:])
            builder.branch(end_block)
        builder.position_at_end(end_block)
        return context.get_dummy_value()

    return codegen


def _emit_dense_tile(emitter: _Emitter, height: int, args: Sequence[Any]) -> None:
    mode, depth, a, a_rows, a_depths, b, b_stride, c, c_rows, activations = args
    builder = emitter.builder
    row_pointers = emitter.get_table_pointers(a, a_rows, height)
    b_pointer = emitter.get_pointer(b)
    sums = emitter.allocate_sums(height)
    with cgutils.for_range(builder, depth) as loop:
        b_row = emitter.load_panel(b_pointer, builder.mul(loop.index, b_stride))
        a_offset = emitter.load_offset(a_depths, loop.index)
        for row_pointer, total in zip(row_pointers, sums, strict=True):
            emitter.add_product(total, emitter.load_broadcast(row_pointer, a_offset), b_row)

    for static_mode in (ADD, BIAS_RELU, RELU_GRADIENT):
        with builder.if_then(builder.icmp_signed("==", mode, _INDEX(static_mode))):
            for row, total in enumerate(sums):
                offset = emitter.load_offset(c_rows, _INDEX(row))
                c_pointer = emitter.get_pointer(builder.add(c, offset))
                result = builder.load(total)
                if static_mode == ADD:
                    result = builder.fadd(result, emitter.load_panel(c_pointer))
                elif static_mode == BIAS_RELU:  # NaN passes, so that divergence is detected
                    result = builder.fadd(result, emitter.load_panel(b_pointer, builder.mul(depth, b_stride)))
                    result = builder.select(builder.fcmp_ordered("<", result, _ZEROS), _ZEROS, result)
                else:
                    activation = emitter.load_panel(emitter.get_pointer(activations), offset)
                    result = builder.select(builder.fcmp_ordered(">", activation, _ZEROS), result, _ZEROS)
                emitter.store_panel(result, c_pointer)


def _emit_sparse_tile(emitter: _Emitter, panel_count: int, args: Sequence[Any]) -> None:
    term_count, values, b_rows, b, b_panels, c, c_panels = args
    builder = emitter.builder
    panel_pointers = emitter.get_table_pointers(b, b_panels, panel_count)
    sums = emitter.allocate_sums(panel_count)
    with cgutils.for_range(builder, term_count) as loop:
        value = emitter.load_broadcast(emitter.get_pointer(values), loop.index)
        b_offset = emitter.load_offset(b_rows, loop.index)
        for panel_pointer, total in zip(panel_pointers, sums, strict=True):
            emitter.add_product(total, value, emitter.load_panel(panel_pointer, b_offset))
    for c_pointer, total in zip(emitter.get_table_pointers(c, c_panels, panel_count), sums, strict=True):
        emitter.store_panel(builder.fadd(builder.load(total), emitter.load_panel(c_pointer)), c_pointer)


def _get_pointer(builder: Any, data: Any, address: Any, vector_type: Any) -> Any:
    return builder.bitcast(builder.gep(data, [address]), vector_type.as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(lanes))(lanes))
