"""Fixed-width vectors for kernels, as LLVM's portable vector types.

LLVM splits a vector that is wider than the CPU's registers, so one kernel serves AVX-512, AVX2,
SSE2 and NEON. Operators work lane by lane, and a scalar operand is repeated in every lane.
"""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

from feedline._native.deferred import deferred
from feedline._native.jit import intrinsic, intrinsic_of_constants, numba
from feedline._native.memory import cgutils, element_pointer, ir, types

extending = deferred("numba.extending")

Vector = Any  # for annotations: a vector exists only inside compiled code

# For each of Python's operators: LLVM's instruction on signed, unsigned and float lanes.
_OPERATORS = {
    operator.add: ("add", "add", "fadd"),
    operator.sub: ("sub", "sub", "fsub"),
    operator.mul: ("mul", "mul", "fmul"),
    operator.truediv: (None, None, "fdiv"),
    operator.and_: ("and_", "and_", None),
    operator.or_: ("or_", "or_", None),
    operator.xor: ("xor", "xor", None),
    operator.lshift: ("shl", "shl", None),
    operator.rshift: ("ashr", "lshr", None),
}


@functools.cache
def _type_class() -> Any:
    """Numba's type for vectors, which is made when one is first compiled."""

    class VectorType(types.Type):
        def __init__(self, element: Any, lanes: int) -> None:
            self.element, self.lanes = element, lanes
            self.is_float = isinstance(element, types.Float)
            self.byte_count = lanes * element.bitwidth // 8
            super().__init__(f"vector<{lanes} x {element}>")

    @extending.register_model(VectorType)
    class VectorModel(extending.models.PrimitiveModel):  # type: ignore[name-defined]
        def __init__(self, manager: Any, kind: VectorType) -> None:
            element = manager.lookup(kind.element).get_value_type()
            super().__init__(manager, kind, ir.VectorType(element, kind.lanes))

    for function, instructions in _OPERATORS.items():
        _define_operator(VectorType, function, *instructions)
    target = numba.core.registry.cpu_target
    target.typing_context.refresh()
    target.target_context.refresh()
    return VectorType


def _vector_type(element: Any, lanes: int) -> Any:
    return _type_class()(element, lanes)


def _lane_numbers(numbers: Iterable[int]) -> Any:
    chosen = [ir.IntType(32)(number) for number in numbers]
    return ir.Constant(ir.VectorType(ir.IntType(32), len(chosen)), chosen)


def _spread(context: Any, builder: Any, value: Any, given: Any, kind: Any) -> Any:
    """`value` as a vector of `kind`: itself, or a scalar in every lane."""
    if isinstance(given, _type_class()):
        return value
    empty = ir.Constant(context.get_value_type(kind), ir.Undefined)
    scalar = context.cast(builder, value, given, kind.element)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, _lane_numbers([0] * kind.lanes))


def _operands(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    return [
        _spread(context, builder, value, given, signature.return_type)
        for value, given in zip(arguments, signature.args, strict=True)
    ]


def _call_llvm(builder: Any, name: str, kind: Any, operands: list[Any]) -> Any:
    suffix = f"v{kind.lanes}{'f' if kind.is_float else 'i'}{kind.element.bitwidth}"
    shape = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.{suffix}")
    return builder.call(function, operands)


def _compare(builder: Any, kind: Any, relation: str, left: Any, right: Any) -> Any:
    if kind.is_float:
        return builder.fcmp_ordered(relation, left, right)
    compare = builder.icmp_signed if kind.element.signed else builder.icmp_unsigned
    return compare(relation, left, right)


@intrinsic_of_constants
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`array[index : index + lanes]`. The lane count is a constant."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    kind = _vector_type(array.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = element_pointer(context, builder, signature, arguments, kind.byte_count)
        pointer = builder.bitcast(place, context.get_value_type(kind).as_pointer())
        return builder.load(pointer, align=1)

    return kind(array, types.int64, lanes), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write the vector's bytes from `array[index]` on, whatever the array's element type."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = element_pointer(context, builder, signature, arguments, vector.byte_count)
        builder.store(arguments[2], builder.bitcast(place, arguments[2].type.as_pointer()), align=1)

    return types.void(array, types.int64, vector), generate


@intrinsic
def stream(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """`store` past the caches, at an address that is a multiple of the vector's size.

    Other threads see it after this thread's next atomic operation.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = element_pointer(context, builder, signature, arguments, vector.byte_count)
        pointer = builder.bitcast(place, arguments[2].type.as_pointer())
        instruction = builder.store(arguments[2], pointer, align=vector.byte_count)
        instruction.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return types.void(array, types.int64, vector), generate


@intrinsic_of_constants
def splat(_: Any, value: Any, element: Any, lanes: Any) -> Any:
    """A vector of a NumPy scalar type with `value` in every lane."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    kind = _vector_type(element.instance_type, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _spread(context, builder, arguments[0], value, kind)

    return kind(value, element, lanes), generate


@intrinsic
def convert(_: Any, vector: Any, element: Any) -> Any:
    """Each lane as another type. Integers wrap, and floats lose their fraction."""
    source, target = vector.element, element.instance_type
    kind = _vector_type(target, vector.lanes)
    if vector.is_float:
        instruction = "fptosi"
    elif kind.is_float:
        instruction = "sitofp" if source.signed else "uitofp"
    elif target.bitwidth > source.bitwidth:
        instruction = "sext" if source.signed else "zext"
    else:
        instruction = "trunc"

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(arguments[0], context.get_value_type(kind))

    return kind(vector, element), generate


@intrinsic
def reinterpret(_: Any, vector: Any, element: Any) -> Any:
    """The same bits as lanes of another type."""
    target = element.instance_type
    kind = _vector_type(target, vector.byte_count * 8 // target.bitwidth)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(kind))

    return kind(vector, element), generate


def shuffler(pattern: Callable[[int], Iterable[int]]) -> Any:
    """An operation that picks lanes from two vectors laid end to end.

    `pattern` maps the lane count of one operand to the lane numbers to pick.
    """

    @intrinsic
    def shuffle(_: Any, first: Any, second: Any) -> Any:
        numbers = list(pattern(first.lanes))

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.shuffle_vector(*arguments, _lane_numbers(numbers))

        return _vector_type(first.element, len(numbers))(first, second), generate

    return shuffle


join = shuffler(lambda lanes: range(2 * lanes))


def pair_weigher(first: int, second: int) -> Any:
    """An operation from each two int16 lanes (a, b) to one int32, `a * first + b * second`."""

    @intrinsic
    def weigh(_: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            wide = ir.VectorType(ir.IntType(32), vector.lanes)
            weights = ir.Constant(wide, [first, second] * (vector.lanes // 2))
            products = builder.mul(builder.sext(arguments[0], wide), weights)
            halves = (_lane_numbers(range(start, vector.lanes, 2)) for start in (0, 1))
            return builder.add(*(builder.shuffle_vector(products, products, x) for x in halves))

        return _vector_type(types.int32, vector.lanes // 2)(vector), generate

    return weigh


@intrinsic
def multiply_add(_: Any, vector: Any, factor: Any, addend: Any) -> Any:
    """`vector * factor + addend`, in one instruction where the CPU has one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = _operands(context, builder, signature, arguments)
        return _call_llvm(builder, "fmuladd", vector, operands)

    return vector(vector, factor, addend), generate


def _chooser(relation: str) -> Any:
    """An operation that keeps each lane that has the relation to the other operand's."""

    @intrinsic
    def choose(_: Any, vector: Any, other: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            both = _operands(context, builder, signature, arguments)
            return builder.select(_compare(builder, vector, relation, *both), *both)

        return vector(vector, other), generate

    return choose


minimum, maximum = _chooser("<"), _chooser(">")


@intrinsic
def clamp(_: Any, vector: Any, low: Any, high: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, least, most = _operands(context, builder, signature, arguments)
        value = builder.select(_compare(builder, vector, ">", value, least), value, least)
        return builder.select(_compare(builder, vector, "<", value, most), value, most)

    return vector(vector, low, high), generate


@intrinsic
def where_less(_: Any, vector: Any, limit: Any, below: Any, otherwise: Any) -> Any:
    """Lanes of `below` where `vector < limit`, and of `otherwise` elsewhere."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, bound, chosen, other = _operands(context, builder, signature, arguments)
        return builder.select(_compare(builder, vector, "<", value, bound), chosen, other)

    return vector(vector, limit, below, otherwise), generate


@intrinsic
def lanes_above(_: Any, vector: Any, limit: Any) -> Any:
    """An integer with a bit set for each lane that is above the limit, the first lane lowest."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bound = _spread(context, builder, arguments[1], limit, vector)
        flags = _compare(builder, vector, ">", arguments[0], bound)
        return builder.zext(builder.bitcast(flags, ir.IntType(vector.lanes)), ir.IntType(64))

    return types.int64(vector, limit), generate


@intrinsic
def lane(_: Any, vector: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return vector.element(vector, types.int64), generate


def _define_operator(
    vectors: Any, function: Any, signed: str | None, unsigned: str | None, floating: str | None
) -> None:
    @extending.type_callable(function)
    def result_type(_: Any) -> Any:
        def typer(left: Any, right: Any) -> Any:
            fits = right == left or isinstance(right, types.Number)
            return left if isinstance(left, vectors) and fits else None

        return typer

    @extending.lower_builtin(function, vectors, vectors)
    @extending.lower_builtin(function, vectors, types.Number)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = signature.return_type
        name = floating if kind.is_float else signed if kind.element.signed else unsigned
        return getattr(builder, str(name))(*_operands(context, builder, signature, arguments))
