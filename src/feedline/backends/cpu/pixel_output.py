"""The end of the image kernel: a row of float pixels, in the output's order and element type."""

import numpy as np

from feedline.native import vector
from feedline.native.jit import Bytes, Float32s, inlined, routine
from feedline.native.memory import copy_bytes, read, write
from feedline.native.vector import Vector

LANES = 16
SLOTS = 4  # floats a pixel, however many channels it has
BLOCK = LANES * SLOTS  # the floats of as many pixels as a vector has lanes

# Element types, by their size in bytes.
UINT8, FLOAT16, FLOAT32 = 1, 2, 4

_first_channel = vector.shuffler(lambda lanes: range(0, lanes, SLOTS))
_second_channel = vector.shuffler(lambda lanes: range(1, lanes, SLOTS))
_third_channel = vector.shuffler(lambda lanes: range(2, lanes, SLOTS))
_three_channels = vector.shuffler(lambda lanes: [i for i in range(lanes) if i % SLOTS < 3])

_SIGN_BIT = -(1 << 31)
_DROPPED_BITS = 13  # of a float32's fraction, to make a float16's
_REBIAS = (127 - 15) << 23
_LEAST_NORMAL_HALF = (127 - 14) << 23  # as the bits of a float32
_HALF_INFINITY = 0x7C00
_SUBNORMAL_STEPS = float(1 << 24)


@inlined
def _to_half(values: Vector) -> Vector:
    """The bits of the nearest float16, with ties away from zero. It needs no CPU support."""
    bits = vector.reinterpret(values, np.int32)
    size = bits & ~_SIGN_BIT
    normal = (size - _REBIAS + (1 << (_DROPPED_BITS - 1))) >> _DROPPED_BITS
    small = vector.clamp(vector.reinterpret(size, np.float32), 0, 1)
    subnormal = vector.convert(small * _SUBNORMAL_STEPS + 0.5, np.int32)
    half = vector.where_less(size, _LEAST_NORMAL_HALF, subnormal, normal)
    sign = (bits & _SIGN_BIT) >> 16
    return vector.convert(vector.clamp(half, 0, _HALF_INFINITY) | sign, np.uint16)


@inlined
def round_to_level(values: Vector) -> Vector:
    return vector.convert(vector.clamp(values, 0, 255) + 0.5, np.int32)


@inlined
def _store(target: Bytes, offset: int, values: Vector, element: int) -> None:
    if element == FLOAT32:
        vector.store(target, offset, values)
    elif element == FLOAT16:
        vector.store(target, offset, _to_half(values))
    else:
        vector.store(target, offset, vector.convert(round_to_level(values), np.uint8))


@routine
def _emit(line: Float32s, target: Bytes, element: int, spare: Bytes) -> None:
    count = len(target) // element
    whole = count - count % LANES
    for index in range(0, whole, LANES):
        _store(target, index * element, vector.load(line, index, LANES), element)
    if whole < count:
        _store(spare, 0, vector.load(line, whole, LANES), element)
        copy_bytes(target[whole * element :], spare)


@routine
def _arrange(pixels: Float32s, width: int, channels: int, plane: int, line: Float32s) -> None:
    """Drop the unused slots. Channels go `plane` floats apart, or stay interleaved if it is 0."""
    if channels != 3:
        pixel_stride, channel_stride = (1, plane) if plane else (channels, 1)
        for channel in range(channels):
            for x in range(width):
                value = read(pixels, x * SLOTS + channel)
                write(line, x * pixel_stride + channel * channel_stride, value)
        return
    for x in range(0, width, LANES):
        block = vector.load(pixels, x * SLOTS, BLOCK)
        if plane:
            vector.store(line, x, _first_channel(block, block))
            vector.store(line, x + plane, _second_channel(block, block))
            vector.store(line, x + 2 * plane, _third_channel(block, block))
        else:
            vector.store(line, x * 3, _three_channels(block, block))


@routine
def write_row(
    pixels: Float32s,
    line: Float32s,
    spare: Bytes,
    target: Bytes,
    y: int,
    shape: tuple[int, int, int],
    element: int,
    planar: bool,
) -> None:
    """Write row `y` of an image of `shape`. `pixels` and `line` are padded to whole blocks."""
    height, width, channels = shape
    plane = len(pixels) // SLOTS if planar else 0
    _arrange(pixels, width, channels, plane, line)
    row_bytes = width * element * (1 if planar else channels)
    for channel in range(channels if planar else 1):
        start = (channel * height + y) * row_bytes
        _emit(line[channel * plane :], target[start : start + row_bytes], element, spare)
