"""A numba vector type and its intrinsics, for loops that LLVM does not auto-vectorize.

`float32x16` and `float64x8` build on this module. The operations are LLVM's portable vector
instructions, so they compile on every processor. They address a contiguous array by flat index,
without bounds checks.
"""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

VECTOR_WIDTH = 8
ELEMENT_TYPE = object()
_INT32 = ir.IntType(32)


def round_up_to_multiple(count: int, multiple: int = VECTOR_WIDTH) -> int:
    """Round `count` up to a multiple of `multiple`."""
    return -(-count // multiple) * multiple


@cache
def has_wide_registers() -> bool:
    """Return whether one register holds eight float64 lanes.

    Callers may use this to choose a faster path, but never one with a different result.
    """
    return "+avx512f" in codegen.get_host_cpu_features()


class VectorType(types.Type):  # type: ignore[misc]
    """The numba type of a vector of `lane_count` floats of `element_type`."""

    def __init__(self, element_type: Any, lane_count: int) -> None:
        super().__init__(name=f"Vector({element_type}, {lane_count})")
        self.element_type, self.lane_count = element_type, lane_count

    @property
    def llvm_type(self) -> Any:
        return ir.VectorType(
            ir.FloatType() if self.element_type == types.float32 else ir.DoubleType(),
            self.lane_count,
        )


register_model(VectorType)(
    lambda manager, value_type: models.PrimitiveModel(manager, value_type, value_type.llvm_type)
)


def define_intrinsic(
    return_type: Any, *parameter_types: Any
) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that makes `emit_ir(builder, *values)` callable from kernels.

    An array argument is passed as its data pointer. `None` in `parameter_types` accepts any type. A
    `return_type` of `None` is the type of the last argument, and `ELEMENT_TYPE` is the element type
    of the first.
    """

    def wrap_emitter(emit_ir: Callable[..., Any]) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit_ir(
                builder,
                *(
                    context.make_array(value_type)(context, builder, value).data
                    if isinstance(value_type, types.Array)
                    else value
                    for value_type, value in zip(signature.args, values, strict=True)
                ),
            )

        def resolve_signature(*actual_types: Any) -> Any:
            argument_types = (
                declared_type or value_type
                for declared_type, value_type in zip(parameter_types, actual_types, strict=True)
            )
            resolved_return_type = (
                actual_types[0].element_type
                if return_type is ELEMENT_TYPE
                else return_type or actual_types[-1]
            )
            return resolved_return_type(*argument_types), generate_code

        # numba reads the arity from the signature.
        resolvers_by_arity = (
            lambda _, a: resolve_signature(a),
            lambda _, a, b: resolve_signature(a, b),
            lambda _, a, b, c: resolve_signature(a, b, c),
            lambda _, a, b, c, d: resolve_signature(a, b, c, d),
        )
        return intrinsic(resolvers_by_arity[len(parameter_types) - 1])

    return wrap_emitter


def emit_shuffle(builder: Any, vector: Any, lane_indices: list[int]) -> Any:
    """Emit a vector of the lanes of `vector` at `lane_indices`."""
    return builder.shuffle_vector(
        vector, vector, ir.VectorType(_INT32, len(lane_indices))(lane_indices)
    )


def emit_reduction(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Emit a pairwise tree reduction of the lanes of `vector` with `combine`."""
    while (lane_count := vector.type.count) > 1:
        halves = range(lane_count // 2), range(lane_count // 2, lane_count)
        vector = combine(*(emit_shuffle(builder, vector, list(half)) for half in halves))
    return builder.extract_element(vector, _INT32(0))


def emit_compare_select(builder: Any, comparison: str, a: Any, b: Any) -> Any:
    """Emit `a` in the lanes where `comparison` holds between `a` and `b`, and `b` elsewhere."""
    return builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


def emit_llvm_call(builder: Any, name: str, *vectors: Any) -> Any:
    """Emit a call of the LLVM intrinsic `name`, which maps `vectors` to one vector."""
    function_type = ir.FunctionType(vectors[0].type, [vector.type for vector in vectors])
    name = f"llvm.{name}.v{vectors[0].type.count}{vectors[0].type.element.intrinsic_name}"
    return builder.call(
        cgutils.get_or_insert_function(builder.module, function_type, name), vectors
    )


class MemoryIntrinsics(NamedTuple):
    """The load, store and broadcast intrinsics of one vector type."""

    load_vector: Any  # (array, index): consecutive elements from `index`
    store_vector: Any  # (array, index, vector)
    broadcast_scalar: Any  # (value): `value` in every lane
    load_broadcast: Any  # (array, index): the element at `index` in every lane


def define_memory_intrinsics(vector_type: VectorType) -> MemoryIntrinsics:
    """Define the load, store and broadcast intrinsics of `vector_type`."""
    alignment = vector_type.element_type.bitwidth // 8

    def emit_address(builder: Any, pointer: Any, index: Any) -> Any:
        return builder.bitcast(builder.gep(pointer, [index]), vector_type.llvm_type.as_pointer())

    def emit_load(builder: Any, pointer: Any, index: Any) -> Any:
        return builder.load(emit_address(builder, pointer, index), align=alignment)

    def emit_store(builder: Any, pointer: Any, index: Any, vector: Any) -> Any:
        builder.store(vector, emit_address(builder, pointer, index), align=alignment)
        return cgutils.voidptr_t(None)

    def emit_broadcast(builder: Any, value: Any) -> Any:
        vector = builder.insert_element(vector_type.llvm_type(ir.Undefined), value, _INT32(0))
        return emit_shuffle(builder, vector, [0] * vector_type.lane_count)

    def emit_load_broadcast(builder: Any, pointer: Any, index: Any) -> Any:
        return emit_broadcast(builder, builder.load(builder.gep(pointer, [index])))

    return MemoryIntrinsics(
        define_intrinsic(vector_type, None, types.int64)(emit_load),
        define_intrinsic(types.none, None, types.int64, vector_type)(emit_store),
        define_intrinsic(vector_type, vector_type.element_type)(emit_broadcast),
        define_intrinsic(vector_type, None, types.int64)(emit_load_broadcast),
    )


@define_intrinsic(ELEMENT_TYPE, None, types.int64)
def extract_lane(builder: Any, vector: Any, index: Any) -> Any:
    """`extract_lane(vector, index)`: return the value of lane `index`."""
    return builder.extract_element(vector, index)


@define_intrinsic(ELEMENT_TYPE, None)
def sum_lanes(builder: Any, vector: Any) -> Any:
    """Return the sum of the lanes of `vector`."""
    return emit_reduction(builder, vector, builder.fadd)


@define_intrinsic(None, None, None)
def select_min(builder: Any, a: Any, b: Any) -> Any:
    """Return the lane-wise minimum, or `b` in lanes where either operand is NaN."""
    return emit_compare_select(builder, "<", a, b)


@define_intrinsic(None, None, None)
def select_max(builder: Any, a: Any, b: Any) -> Any:
    """Return the lane-wise maximum, or `b` in lanes where either operand is NaN."""
    return emit_compare_select(builder, ">", a, b)


@define_intrinsic(None, None, None, None)
def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c`, fused if the processor supports it."""
    return emit_llvm_call(builder, "fmuladd", a, b, c)


@define_intrinsic(types.none, None, types.int64)
def prefetch_element(builder: Any, pointer: Any, index: Any) -> Any:
    """`prefetch_element(array, index)`: prefetch its cache line. `index` may be out of bounds."""
    function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
    prefetch_function = cgutils.get_or_insert_function(
        builder.module, function_type, "llvm.prefetch.p0"
    )
    address = builder.bitcast(builder.gep(pointer, [index]), cgutils.voidptr_t)
    builder.call(prefetch_function, [address, _INT32(0), _INT32(3), _INT32(1)])
    return cgutils.voidptr_t(None)


def _define_operator(python_operator: Any, llvm_instruction: str) -> None:
    type_callable(python_operator)(
        lambda _: lambda a, b: a if a == b and isinstance(a, VectorType) else None
    )
    lower_builtin(python_operator, VectorType, VectorType)(
        lambda context, builder, signature, values: getattr(builder, llvm_instruction)(*values)
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
