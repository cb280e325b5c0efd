"""Raw memory for kernels: arrays at an address, unwrapped indexing and atomics.

Every access is checked when NUMBA_BOUNDSCHECK is set, and none is otherwise.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from feedline._native.jit import Bytes, Int64s, inlined

ALIGNMENT = 64  # a cache line, and the widest vector

_INDEX = ir.IntType(64)


def element_pointer(
    context: Any, builder: Any, signature: Any, arguments: Any, byte_count: int
) -> Any:
    """The address of `array[index]`, the first two arguments, for an access of that many bytes."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    index = context.cast(builder, arguments[1], index_type, types.int64)
    if context.enable_boundscheck:
        last = builder.add(index, _INDEX(-(-byte_count * 8 // array_type.dtype.bitwidth) - 1))
        outside = builder.or_(
            builder.icmp_signed("<", index, _INDEX(0)),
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
        size = _INDEX(context.get_abi_sizeof(context.get_data_type(element.dtype)))
        data = builder.inttoptr(arguments[0], array.data.type)
        populate_array(array, data, [arguments[1]], [size], size, meminfo=None)
        return array._getvalue()

    return array_type(types.int64, types.int64, element), generate


@intrinsic
def address_of(_: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return builder.ptrtoint(data, _INDEX)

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
