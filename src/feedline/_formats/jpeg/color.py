"""Rows of samples to pixels: smooth upsampling and YCbCr to RGB, with libjpeg's roundings.

Every function here works in whole vectors, so its rows need `ROW_PADDING` bytes after them.
"""

import numpy as np

from feedline._formats.jpeg.arithmetic import (
    BLUE_CB,
    COLOR_BITS,
    COLOR_HALF,
    GREEN_CB,
    GREEN_CR,
    MID_LEVEL,
    RED_CR,
    ROUNDING_ACROSS,
    ROUNDING_BOTH_WAYS,
    ROUNDING_DOWN,
)
from feedline._native import vector
from feedline._native.jit import Bytes, Int16s, inlined, routine
from feedline._native.memory import read, write
from feedline._native.vector import Vector

ROW_PADDING = 192

_SAMPLES = 32  # in a vector of 16-bit sums
_PIXELS = 16  # in a vector of 32-bit products

_drop_fourth = vector.shuffler(lambda lanes: [i for i in range(lanes) if i % 4 < 3])
_triple = vector.shuffler(lambda lanes: [i // 3 for i in range(3 * lanes)])


@inlined
def _column_sums(near: Bytes, far: Bytes, x: int) -> Vector:
    """Four times the level a quarter of the way from the near row to the far one."""
    nearer = vector.convert(vector.load(near, x, _SAMPLES), np.int16)
    return nearer * 3 + vector.convert(vector.load(far, x, _SAMPLES), np.int16)


@routine
def upsample_down(near: Bytes, far: Bytes, count: int, is_lower: bool, out: Bytes) -> None:
    """One of the two rows that a row of half-height samples becomes."""
    rounding = ROUNDING_DOWN[1] if is_lower else ROUNDING_DOWN[0]
    for x in range(0, count, _SAMPLES):
        levels = (_column_sums(near, far, x) + rounding) >> 2
        vector.store(out, x, vector.convert(levels, np.uint8))


@routine
def upsample_across(
    near: Bytes, far: Bytes, count: int, both_ways: bool, sums: Int16s, out: Bytes
) -> None:
    """Twice `count` samples. If the height is not halved too, `far` is `near`."""
    for x in range(0, count, _SAMPLES):
        vector.store(sums, x + 1, _column_sums(near, far, x))
    write(sums, 0, 3 * read(near, 0) + read(far, 0))
    write(sums, count + 1, 3 * read(near, count - 1) + read(far, count - 1))
    left_rounding, right_rounding = ROUNDING_BOTH_WAYS if both_ways else ROUNDING_ACROSS
    for x in range(0, count, _SAMPLES):
        centre = vector.load(sums, x + 1, _SAMPLES) * 3
        left = (centre + vector.load(sums, x, _SAMPLES) + left_rounding) >> 4
        right = (centre + vector.load(sums, x + 2, _SAMPLES) + right_rounding) >> 4
        vector.store(out, 2 * x, left | right << 8)


@inlined
def _levels(row: Bytes, x: int) -> Vector:
    return vector.convert(vector.load(row, x, _PIXELS), np.int32)


@inlined
def _channel(luma: Vector, difference: Vector) -> Vector:
    return vector.clamp(luma + ((difference + COLOR_HALF) >> COLOR_BITS), 0, 255)


@routine
def convert_row(luma: Bytes, cb: Bytes, cr: Bytes, count: int, bgr: bool, out: Bytes) -> None:
    red_shift, blue_shift = (16, 0) if bgr else (0, 16)
    for x in range(0, count, _PIXELS):
        y, blueness, redness = (
            _levels(luma, x),
            _levels(cb, x) - MID_LEVEL,
            _levels(cr, x) - MID_LEVEL,
        )
        red, blue = _channel(y, redness * RED_CR), _channel(y, blueness * BLUE_CB)
        green = _channel(y, blueness * GREEN_CB + redness * GREEN_CR)
        packed = vector.reinterpret(red << red_shift | green << 8 | blue << blue_shift, np.uint8)
        vector.store(out, 3 * x, _drop_fourth(packed, packed))


@routine
def repeat_grey(luma: Bytes, count: int, out: Bytes) -> None:
    for x in range(0, count, _PIXELS):
        levels = vector.load(luma, x, _PIXELS)
        vector.store(out, 3 * x, _triple(levels, levels))
