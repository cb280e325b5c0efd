"""Protocol Buffers' wire format, read in place: the library would copy every image."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline._native.jit import Bytes, inlined, kernel, routine
from feedline._native.memory import address_of, array_at, copy_bytes, read, write

VARINT, FIXED64, SIZED, FIXED32 = 0, 1, 2, 5
MALFORMED = -1
_LONGEST_VARINT = 10


@inlined
def _varint_at(data: Bytes, place: int, end: int) -> tuple[int, int]:
    """The number and the place after it."""
    number = 0
    for byte in range(min(_LONGEST_VARINT, end - place)):
        digit = read(data, place + byte)
        number |= (digit & 127) << 7 * byte
        if digit < 128:
            return number, place + byte + 1
    return 0, MALFORMED


@routine
def field_at(data: Bytes, place: int, end: int) -> tuple[int, int, int, int]:
    """A field's number and wire type, and where its content starts and ends."""
    tag, start = _varint_at(data, place, end)
    wire, stop = tag & 7, MALFORMED
    if start != MALFORMED and tag >> 3 > 0:
        if wire == VARINT:
            _, stop = _varint_at(data, start, end)
        elif wire == SIZED:
            size, start = _varint_at(data, start, end)
            stop = start + size if start != MALFORMED and 0 <= size <= end else MALFORMED
        elif wire in (FIXED32, FIXED64):
            stop = start + (4 if wire == FIXED32 else 8)
    if not 0 <= stop <= end:
        return MALFORMED, 0, end, end
    return tag >> 3, wire, start, stop


@routine
def repeated_numbers(message: Bytes, wanted: int, item_wire: int, out: Bytes) -> int:
    """Count a field's values, packed or not, and put those that fit in `out`.

    Values of wire type VARINT become int64, and those of FIXED32 keep their bytes.
    """
    integers = array_at(address_of(out), len(out) // 8, np.int64)
    count = end = 0
    while end < len(message):
        number, wire, start, end = field_at(message, end, len(message))
        if number == MALFORMED or (number == wanted and wire not in (SIZED, item_wire)):
            return MALFORMED
        if number != wanted:
            continue
        if item_wire == FIXED32:
            if (end - start) % 4:
                return MALFORMED
            copy_bytes(out[4 * count :], message[start:end])
            count += (end - start) // 4
            continue
        while start < end:
            value, start = _varint_at(message, start, end)
            if start == MALFORMED:
                return MALFORMED
            if count < len(integers):
                write(integers, count, value)
            count += 1
    return count


@kernel()
def _field(message: Bytes, place: int) -> tuple[int, int, int, int]:
    return field_at(message, place, len(message))


@kernel()
def _numbers(message: Bytes, wanted: int, item_wire: int, out: Bytes) -> int:
    return repeated_numbers(message, wanted, item_wire, out)


KERNELS = (_field, _numbers)
_NOWHERE = np.empty(0, np.uint8)
_NOT_A_MESSAGE = "it is not a protobuf message of that type"


def sized_fields(message: np.ndarray, wanted: int) -> Iterator[np.ndarray]:
    """Views of each string or inner message with this field number."""
    end = 0
    while end < len(message):
        number, wire, start, end = _field(message, end)
        if number == MALFORMED or (number == wanted and wire != SIZED):
            raise ValueError(_NOT_A_MESSAGE)
        if number == wanted:
            yield message[start:end]


def numbers(message: np.ndarray, wanted: int, dtype: Any) -> np.ndarray:
    """A field's values, as float32 or as integers of this type."""
    wire, stored = (FIXED32, "<f4") if dtype == np.float32 else (VARINT, "=i8")
    count = _numbers(message, wanted, wire, _NOWHERE)
    if count == MALFORMED:
        raise ValueError(_NOT_A_MESSAGE)
    values = np.empty(count, stored)
    _numbers(message, wanted, wire, values.view(np.uint8))
    return values.astype(dtype, copy=False)
