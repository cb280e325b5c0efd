"""Raw memory for kernels: arrays at an address, unwrapped indexing and atomics.

Every access is checked when NUMBA_BOUNDSCHECK is set, and none is otherwise.
"""

from typing import Any

import numpy as np

from feedline._native.deferred import deferred
from feedline._native.jit import Bytes, Int64s, inlined, intrinsic, intrinsic_of_constants, kernel

ir, types = deferred("llvmlite.ir"), deferred("numba.types")
cgutils, arrayobj = deferred("numba.core.cgutils"), deferred("numba.np.arrayobj")
numpy_support = deferred("numba.np.numpy_support")

ALIGNMENT = 64  # a cache line, and the widest vector


def _word(value: int) -> Any:
    return ir.IntType(64)(value)


def element_pointer(
    context: Any, builder: Any, signature: Any, arguments: Any, byte_count: int
) -> Any:
    """The address of `array[index]`, the first two arguments, for an access of that many bytes."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    index = context.cast(builder, arguments[1], index_type, types.int64)
    if context.enable_boundscheck:
        last = builder.add(index, _word(-(-byte_count * 8 // array_type.dtype.bitwidth) - 1))
        outside = builder.or_(
            builder.icmp_signed("<", index, _word(0)),
            builder.icmp_signed(">=", last, array.nitems),
        )
        with cgutils.if_unlikely(builder, outside):
            context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))
    return builder.gep(array.data, [index], inbounds=True)


@intrinsic
def read(_: Any, array: Any, index: Any) -> Any:
    """`array[index]` without the test for a negative index. Integers widen to int64."""
    result = types.int64 if isinstance(array.dtype, types.Integer) else array.dtype

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = element_pointer(context, builder, signature, arguments, array.dtype.bitwidth // 8)
        return context.cast(builder, builder.load(place), array.dtype, result)

    return result(array, index), generate


@intrinsic
def write(_: Any, array: Any, index: Any, value: Any) -> Any:
    """`array[index] = value` without the test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = element_pointer(context, builder, signature, arguments, array.dtype.bitwidth // 8)
        builder.store(context.cast(builder, arguments[2], value, array.dtype), place)

    return types.void(array, index, value), generate


@intrinsic
def array_at(_: Any, address: Any, count: Any, element: Any) -> Any:
    """`count` elements of a NumPy type at `address`. The caller keeps them alive."""
    array_type = types.Array(element.dtype, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(array_type)(context, builder)
        size = _word(context.get_abi_sizeof(context.get_data_type(element.dtype)))
        data = builder.inttoptr(arguments[0], array.data.type)
        arrayobj.populate_array(array, data, [arguments[1]], [size], size, meminfo=None)
        return array._getvalue()

    return array_type(types.int64, types.int64, element), generate


@intrinsic
def address_of(_: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return builder.ptrtoint(data, ir.IntType(64))

    return types.int64(array), generate


@intrinsic
def copy_bytes(_: Any, target: Any, source: Any) -> Any:
    """Copy one contiguous array over another, as far as the shorter one goes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = [
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        sizes = [builder.mul(array.nitems, array.itemsize) for array in arrays]
        size = builder.select(builder.icmp_signed("<", *sizes), *sizes)
        cgutils.raw_memcpy(builder, arrays[0].data, arrays[1].data, size, 1)

    return types.void(target, source), generate


@intrinsic
def fetch_add(_: Any, array: Any, index: Any, amount: Any) -> Any:
    """Atomically add to an int64 element, and return what it held."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = element_pointer(context, builder, signature, arguments, 8)
        return builder.atomic_rmw("add", place, arguments[2], "seq_cst")

    return types.int64(array, index, types.int64), generate


@intrinsic
def swap_if(_: Any, array: Any, index: Any, expected: Any, value: Any) -> Any:
    """Atomically set an int64 element if it holds what is expected. Returns whether it did."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = element_pointer(context, builder, signature, arguments, 8)
        return builder.extract_value(builder.cmpxchg(place, *arguments[2:], "seq_cst"), 1)

    return types.boolean(array, index, types.int64, types.int64), generate


@intrinsic_of_constants
def stack_words(_: Any, count: Any) -> Any:
    """A constant number of int64 words, which last as long as the calling function."""
    array_type = types.Array(types.int64, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(array_type)(context, builder)
        data = cgutils.alloca_once(builder, ir.IntType(64), count.literal_value)
        extents = [_word(count.literal_value)]
        arrayobj.populate_array(array, data, extents, [_word(8)], _word(8), meminfo=None)
        return array._getvalue()

    return array_type(count), generate


@intrinsic
def bits_of(_: Any, value: Any) -> Any:
    return types.int64(types.float64), lambda _, builder, __, x: builder.bitcast(*x, ir.IntType(64))


@intrinsic
def float_from(_: Any, bits: Any) -> Any:
    return types.float64(types.int64), lambda _, builder, __, x: builder.bitcast(
        *x, ir.DoubleType()
    )


@intrinsic
def call_entry(_: Any, words: Any, results: Any) -> Any:
    """Make the call that a list of words stands for. Returns whether the kernel raised an error."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lists = [context.make_array(words)(context, builder, each).data for each in arguments]
        shape = ir.FunctionType(ir.IntType(64), [each.type for each in lists])
        entry = builder.inttoptr(builder.load(lists[0]), shape.as_pointer())
        return builder.icmp_signed("!=", builder.call(entry, lists), _word(0))

    return types.boolean(words, results), generate


def c_function(name: str, result: type[np.generic]) -> Any:
    """A function of the C library or of Python. Each argument is passed as the type that it has."""

    def call(_: Any, *given: Any) -> Any:
        returned = numpy_support.from_dtype(np.dtype(result))

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = cgutils.unpack_tuple(builder, arguments[0])
            shape = ir.FunctionType(context.get_value_type(returned), [x.type for x in values])
            return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), values)

        return returned(types.StarArgTuple.from_types(given)), generate

    return intrinsic(call)


def c_caller(result: type[np.generic]) -> Any:
    """Calls the C function whose address is its first argument. Otherwise as `c_function`."""

    def call(_: Any, *given: Any) -> Any:
        returned = numpy_support.from_dtype(np.dtype(result))

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            address, *values = cgutils.unpack_tuple(builder, arguments[0])
            shape = ir.FunctionType(context.get_value_type(returned), [x.type for x in values])
            return builder.call(builder.inttoptr(address, shape.as_pointer()), values)

        return returned(types.StarArgTuple.from_types(given)), generate

    return intrinsic(call)


@inlined
def claim(counter: Int64s) -> int:
    """The next sample that no worker has taken."""
    return fetch_add(counter, 0, 1)


@inlined
def carve(scratch: Bytes, count: int, element: Any) -> tuple[Any, Bytes]:
    """An array at the start of the scratch bytes, and the aligned rest of them."""
    array = array_at(address_of(scratch), count, element)
    byte_count = count * array.itemsize
    if byte_count > len(scratch):
        raise IndexError("the scratch memory is too small")
    return array, scratch[(byte_count + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT :]


def zeroed(count: int) -> Int64s:
    """Words that are cleared again in each replay."""
    _clear(words := np.empty(count, np.int64))
    return words


@kernel()
def _clear(words: Int64s) -> None:
    words[:] = 0


def taken(table: np.ndarray, rows: Int64s) -> np.ndarray:
    """`table[rows]`, taken again in each replay."""
    out = np.empty((len(rows), *table.shape[1:]), table.dtype)
    given, made = table.reshape(-1).view(np.uint8), out.reshape(-1).view(np.uint8)
    _take(given, made, np.ascontiguousarray(rows, np.int64))
    return out


@kernel()
def _take(table: Bytes, out: Bytes, rows: Int64s) -> None:
    size = len(out) // max(len(rows), 1)
    for number, row in enumerate(rows):
        if row < 0 or (row + 1) * size > len(table):
            raise IndexError("there is no such row")
        copy_bytes(out[number * size : (number + 1) * size], table[row * size :])


# Operations on the 64 bits of an integer. Shift counts are taken modulo 64, as CPUs take them.


@intrinsic
def read_big_endian(_: Any, data: Any, index: Any) -> Any:
    """Eight bytes, the first in the highest bits."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = element_pointer(context, builder, signature, arguments, 8)
        return builder.bswap(
            builder.load(builder.bitcast(place, ir.IntType(64).as_pointer()), align=1)
        )

    return types.int64(data, types.int64), generate


@intrinsic
def shift_left(_: Any, word: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.shl(arguments[0], builder.and_(arguments[1], ir.IntType(64)(63)))

    return types.int64(types.int64, types.int64), generate


@intrinsic
def top_bits(_: Any, word: Any, count: Any) -> Any:
    """The highest 1 to 63 bits, as a number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.lshr(
            arguments[0], builder.and_(builder.neg(arguments[1]), ir.IntType(64)(63))
        )

    return types.int64(types.int64, types.int64), generate


@intrinsic
def trailing_zeros(_: Any, word: Any) -> Any:
    """The place of the lowest set bit; 64 if there is none."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


@intrinsic
def leading_zeros(_: Any, word: Any) -> Any:
    """How many bits lie above the highest set bit; 64 if there is none."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctlz(arguments[0], ir.IntType(1)(0))

    return word(word), generate


@intrinsic
def count_ones(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, x: builder.ctpop(*x)


@intrinsic
def unlikely(_: Any, condition: Any) -> Any:
    """The condition, with a hint to keep its branch out of the way of the hot path."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        shape = ir.FunctionType(ir.IntType(1), [ir.IntType(1), ir.IntType(1)])
        expect = cgutils.get_or_insert_function(builder.module, shape, "llvm.expect.i1")
        return builder.call(expect, [arguments[0], ir.IntType(1)(0)])

    return types.boolean(types.boolean), generate
