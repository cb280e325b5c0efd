"""CRC-32C at the speed of memory, without any one CPU's instructions.

The polynomial divides x^209 + x^144 + x^54 + x^39 + x^14 + 1, and still does with x^64 in the
place of x. Dividing a message by that takes only XORs of bytes that lie far apart, and leaves a
short remainder with the same checksum, which a table finishes.
"""

import numpy as np

from feedline._native import vector
from feedline._native.jit import Bytes, inlined, routine
from feedline._native.memory import copy_bytes, read

_POLYNOMIAL = 0x82F63B78
_ONES = 0xFFFFFFFF
_LAGS = tuple(8 * (209 - power) for power in (144, 54, 39, 14, 0))
_HISTORY = max(_LAGS)
_LANES = 64
_BLOCK = 16384
SCRATCH_BYTES = _HISTORY + _BLOCK


def _byte_table() -> np.ndarray:
    table = np.arange(256, dtype=np.int64)
    for _ in range(8):
        table = table >> 1 ^ (table & 1) * _POLYNOMIAL
    return table


_TABLE = _byte_table()


@inlined
def _advance(state: int, byte: int) -> int:
    return read(_TABLE, (state ^ byte) & 255) ^ state >> 8


@routine
def _divide(data: Bytes, quotient: Bytes) -> None:
    """Leave the quotient's latest bytes at the start of its array."""
    for start in range(0, len(data), _BLOCK):
        size = min(_BLOCK, len(data) - start)
        for place in range(0, size, _LANES):
            run = vector.load(data, start + place, _LANES)
            for lag in _LAGS:
                run = run ^ vector.load(quotient, _HISTORY + place - lag, _LANES)
            vector.store(quotient, _HISTORY + place, run)
        for place in range(0, _HISTORY, 8):
            vector.store(quotient, place, vector.load(quotient, size + place, 8))


@routine
def crc32c(data: Bytes, scratch: Bytes) -> int:
    divided = (len(data) - _HISTORY) // _LANES * _LANES
    if divided <= 0:
        state = _ONES
        for place in range(len(data)):
            state = _advance(state, read(data, place))
        return state ^ _ONES
    scratch[:_HISTORY] = 0
    scratch[:4] = 255  # the initial state, which the longest lag adds to the first four bytes
    _divide(data[:divided], scratch)
    remainder = scratch[_HISTORY : _HISTORY + len(data) - divided]
    copy_bytes(remainder, data[divided:])
    for lag in _LAGS:
        for place in range(0, lag, 8):
            carried = vector.load(scratch, _HISTORY + place - lag, 8)
            vector.store(remainder, place, vector.load(remainder, place, 8) ^ carried)
    state = 0
    for place in range(len(remainder)):
        state = _advance(state, read(remainder, place))
    return state ^ _ONES
