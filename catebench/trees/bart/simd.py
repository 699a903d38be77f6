"""SIMD vectors for compiled code, which LLVM lowers to the processor's instruction set.

LLVM's auto-vectorizer skips masked sums unless it may reorder them. Explicit vectors fix the order of additions, and
make the passes over rows many times faster.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

VECTOR_WIDTH = 32

intrinsic: Any = extending.intrinsic  # callers omit the first parameter, which Numba's type hints do not express

_ELEMENT_TYPES: dict = {types.float32: ir.FloatType(), types.uint8: ir.IntType(8), types.boolean: ir.IntType(1)}
_PREFETCH_ARGUMENTS = (0, 2, 1)  # for reading, into the L2 cache, as data


class VectorType(types.Type):
    """The Numba type of `VECTOR_WIDTH` values of `dtype` in registers."""

    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        self.llvm_type = ir.VectorType(_ELEMENT_TYPES[dtype], VECTOR_WIDTH)
        super().__init__(f"Vector({dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        super().__init__(manager, vector_type, vector_type.llvm_type)


def _get_element_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _get_vector_pointer(context: Any, builder: Any, array_type: Any, array: Any, start: Any) -> Any:
    pointer = _get_element_pointer(context, builder, array_type, array, start)
    return builder.bitcast(pointer, VectorType(array_type.dtype).llvm_type.as_pointer())


@intrinsic
def load(typing_context: Any, array: Any, start: Any) -> Any:
    """Load ``array[start : start + VECTOR_WIDTH]`` from a contiguous `array`."""
    if array.layout != "C":
        return None

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_get_vector_pointer(context, builder, array, *args), align=1)

    return VectorType(array.dtype)(array, types.intp), codegen


@intrinsic
def store(typing_context: Any, array: Any, start: Any, vector: Any) -> Any:
    """Store `vector` in ``array[start : start + VECTOR_WIDTH]`` of a contiguous `array`."""
    if array.layout != "C":
        return None

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _get_vector_pointer(context, builder, array, *args[:2]), align=1)
        return context.get_dummy_value()

    return types.none(array, types.intp, VectorType(array.dtype)), codegen


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Prefetch the cache line of the flat `index`, which may be past the end of `array`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _get_element_pointer(context, builder, array, *args)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(
            function, [builder.bitcast(pointer, cgutils.voidptr_t), *map(cgutils.int32_t, _PREFETCH_ARGUMENTS)]
        )
        return context.get_dummy_value()

    return types.none(array, types.intp), codegen


def _make_broadcast(dtype: types.Type) -> Any:
    """Create an intrinsic that casts a scalar to `dtype` and copies it to every lane."""
    vector_type = VectorType(dtype)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scalar = context.cast(builder, args[0], signature.args[0], dtype)
        vector = builder.insert_element(vector_type.llvm_type(ir.Undefined), scalar, cgutils.int32_t(0))
        return builder.shuffle_vector(vector, vector, ir.VectorType(cgutils.int32_t, VECTOR_WIDTH)(None))

    return intrinsic(lambda typing_context, scalar: (vector_type(scalar), codegen))


broadcast_f32 = _make_broadcast(types.float32)
broadcast_u8 = _make_broadcast(types.uint8)


@intrinsic
def select(typing_context: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Take each lane from `if_true` where `mask` is set, and from `if_false` elsewhere."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(*args)

    return if_true(mask, if_true, if_false), codegen


@intrinsic
def sum_lanes(typing_context: Any, vector: Any) -> Any:
    """Sum the lanes of a float32 `vector` by repeatedly adding its two halves."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = args[0]
        half_width = VECTOR_WIDTH // 2
        while half_width:
            mask_type = ir.VectorType(cgutils.int32_t, half_width)
            lower_half = builder.shuffle_vector(sums, sums, mask_type(list(range(half_width))))
            upper_half = builder.shuffle_vector(sums, sums, mask_type(list(range(half_width, 2 * half_width))))
            sums = builder.fadd(lower_half, upper_half)
            half_width //= 2
        return builder.extract_element(sums, cgutils.int32_t(0))

    return types.float32(vector), codegen


def _overload_operator(operation: Callable, dtype: types.Type, result_dtype: types.Type, emit: Callable) -> None:
    """Implement the binary `operation` on vectors of `dtype` as ``emit(builder, left, right)``."""
    vector_type = VectorType(dtype)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *args)

    @intrinsic
    def apply_operation(typing_context: Any, left: Any, right: Any) -> Any:
        return VectorType(result_dtype)(vector_type, vector_type), codegen

    def implementation(left: Any, right: Any) -> Any:
        return apply_operation(left, right)

    @overload(operation)
    def resolve_implementation(left: Any, right: Any) -> Any:
        return implementation if left == right == vector_type else None


_overload_operator(operator.add, types.float32, types.float32, ir.IRBuilder.fadd)
_overload_operator(operator.sub, types.float32, types.float32, ir.IRBuilder.fsub)
_overload_operator(operator.mul, types.float32, types.float32, ir.IRBuilder.fmul)
_overload_operator(operator.or_, types.boolean, types.boolean, ir.IRBuilder.or_)
_overload_operator(operator.and_, types.boolean, types.boolean, ir.IRBuilder.and_)
_overload_operator(operator.eq, types.uint8, types.boolean, lambda builder, *args: builder.icmp_unsigned("==", *args))
_overload_operator(operator.le, types.uint8, types.boolean, lambda builder, *args: builder.icmp_unsigned("<=", *args))
_overload_operator(operator.gt, types.uint8, types.boolean, lambda builder, *args: builder.icmp_unsigned(">", *args))
