"""The part of an image that is in memory, moving its pixels, and writing them as a result."""

import math
from typing import NamedTuple

import numpy as np

from feedline._codecs.native.picture import Box
from feedline._native import vector
from feedline._native.hashing import unit_draw
from feedline._native.jit import Bytes, Float32s, Float64s, Int32s, inlined, routine, viewing
from feedline._native.memory import address_of, array_at, copy_bytes, read, stack_words, write
from feedline._native.vector import Vector
from feedline._ops.geometry.plan import OUTSIDE, origin_of
from feedline._recipes import recipe

DEPTH = 4  # bytes a pixel: red, green, blue and one that means nothing. Grey has three equal ones
RUN = 16  # the pixels in a vector
RUN_BYTES = RUN * DEPTH

_LEAST_STREAMED = 256 << 10  # bytes; a smaller result may still be in cache when it is read

_from_triples = vector.shuffler(lambda lanes: [i // 4 * 3 + i % 4 for i in range(lanes)])
_from_singles = vector.shuffler(lambda lanes: [i // 4 for i in range(lanes)])
_reversed = vector.shuffler(lambda lanes: range(lanes - 1, -1, -1))


class Canvas(NamedTuple):
    """Rows can be read in whole vectors. With `DEPTH` bytes a pixel, they can be written so too."""

    address: int
    stride: int
    depth: int
    top: int
    left: int
    height: int
    width: int


@inlined
def padded(width: int) -> int:
    return (width + RUN - 1) // RUN * RUN


@inlined
def canvas_bytes(region: Box) -> int:
    return (region.bottom - region.top) * padded(region.right - region.left) * DEPTH + 2 * RUN_BYTES


@inlined
def canvas_in(memory: Bytes, region: Box) -> Canvas:
    (top, left, bottom, right), address = region, address_of(memory)
    return Canvas(
        address, padded(right - left) * DEPTH, DEPTH, top, left, bottom - top, right - left
    )


@inlined
def narrowed(canvas: Canvas, region: Box, down: int, across: int) -> Canvas:
    """A region of the image whose first pixel is this far into the canvas's image."""
    top, left, bottom, right = region
    skipped = (top + down - canvas.top) * canvas.stride + (
        left + across - canvas.left
    ) * canvas.depth
    start = canvas.address + skipped
    return Canvas(start, canvas.stride, canvas.depth, top, left, bottom - top, right - left)


@viewing
def bytes_in(canvas: Canvas, row: int) -> Bytes:
    size = padded(canvas.width) * canvas.depth + RUN_BYTES
    return array_at(canvas.address + row * canvas.stride, size, np.uint8)


@viewing
def pixels_in(canvas: Canvas, row: int) -> Int32s:
    return array_at(canvas.address + row * canvas.stride, padded(canvas.width) + RUN, np.int32)


@inlined
def run_at(row: Bytes, x: int, depth: int) -> Vector:
    """Whole pixels, from a row of any depth."""
    levels = vector.load(row, x * depth, RUN_BYTES)
    if depth == 3:
        levels = _from_triples(levels, levels)
    elif depth == 1:
        levels = _from_singles(levels, levels)
    return vector.reinterpret(levels, np.int32)


@routine
def widen(source: Canvas, target: Canvas) -> None:
    for y in range(target.height):
        row, out = bytes_in(source, y), pixels_in(target, y)
        for x in range(0, target.width, RUN):
            vector.store(out, x, run_at(row, x, source.depth))


@routine
def flip(source: Canvas, axis: int, target: Canvas) -> None:
    width, whole = target.width, target.width - target.width % RUN
    for y in range(target.height):
        out = pixels_in(target, y)
        if axis == recipe.DOWN:
            copy_bytes(out[:width], pixels_in(source, target.height - 1 - y))
            continue
        row = pixels_in(source, y)
        for x in range(0, whole, RUN):
            run = vector.load(row, width - RUN - x, RUN)
            vector.store(out, x, _reversed(run, run))
        for x in range(whole, width):
            write(out, x, read(row, width - 1 - x))


@routine
def pad(
    source: Canvas,
    size: tuple[int, int],
    corner: tuple[int, int],
    border: int,
    fill: int,
    target: Canvas,
) -> None:
    """A window with that corner, which reaches outside an image of that size."""
    first = target.left + corner[1]
    start = min(max(-first, 0), target.width)
    end = max(min(size[1] - first, target.width), start)
    for y in range(target.height):
        origin, out = origin_of(target.top + y + corner[0], size[0], border), pixels_in(target, y)
        if origin == OUTSIDE:
            out[: target.width] = fill
            continue
        row = pixels_in(source, origin - source.top)
        if start < end:
            copy_bytes(out[start:end], row[first + start - source.left :])
        for number in range(target.width - (end - start)):
            x = number if number < start else number + end - start
            column = origin_of(first + x, size[1], border)
            write(out, x, fill if column == OUTSIDE else read(row, column - source.left))


@inlined
def _write_plane_row(
    row: Int32s, shift: int, factor: float, addend: float, form: int, streams: bool, out: Bytes
) -> None:
    size = 4 if form == recipe.FLOATS else 1
    spare = array_at(address_of(stack_words(8)), RUN_BYTES, np.uint8)
    for x in range(0, len(out) // size, RUN):
        levels, is_whole = vector.load(row, x, RUN) >> shift & 0xFF, (x + RUN) * size <= len(out)
        place = out[x * size :] if is_whole else spare
        values = vector.multiply_add(vector.convert(levels, np.float32), factor, addend)
        if streams:
            vector.stream(out, x * size, values)
        elif size == 4:
            vector.store(place, 0, values)
        else:
            vector.store(place, 0, vector.convert(levels, np.uint8))
        if not is_whole:
            copy_bytes(out[x * size :], spare)


@routine
def write_result(canvas: Canvas, words: Float64s, may_stream: bool, address: int) -> None:
    """As the recipe's first row says. A large one goes past the caches, if that is allowed."""
    form, channels = int(words[recipe.FORM]), int(words[recipe.CHANNELS])
    row_bytes = canvas.width * (1 if form == recipe.BYTES else 4)
    is_aligned = form == recipe.FLOATS and (address | row_bytes) % RUN_BYTES == 0
    streams = may_stream and is_aligned and channels * canvas.height * row_bytes >= _LEAST_STREAMED
    for y in range(canvas.height):
        if form == recipe.PIXELS:
            copy_bytes(array_at(address + y * row_bytes, row_bytes, np.uint8), bytes_in(canvas, y))
            continue
        for channel in range(channels):
            out = array_at(address + (channel * canvas.height + y) * row_bytes, row_bytes, np.uint8)
            factor, addend = words[recipe.FACTORS + channel], words[recipe.ADDENDS + channel]
            _write_plane_row(pixels_in(canvas, y), 8 * channel, factor, addend, form, streams, out)


@inlined
def _two_normals(key: int, number: int) -> tuple[float, float]:
    """Marsaglia's polar method."""
    attempt = 0
    while True:
        u, v = 2 * unit_draw(key, number, attempt) - 1, 2 * unit_draw(key, number, attempt + 1) - 1
        square, attempt = u * u + v * v, attempt + 2
        if 0 < square < 1:
            scale = math.sqrt(-2 * math.log(square) / square)
            return u * scale, v * scale


@routine
def erase(planes: Float32s, height: int, width: int, values: Float64s, mode: int, key: int) -> None:
    top, left, bottom, right = int(values[0]), int(values[1]), int(values[2]), int(values[3])
    for channel in range(len(planes) // (height * width)):
        value = values[4 + channel] if mode == recipe.VALUES else _two_normals(key, channel)[0]
        for y in range(top, bottom):
            start = (channel * height + y) * width
            if mode != recipe.NOISE:
                planes[start + left : start + right] = value
                continue
            for x in range(start + left, start + right, 2):
                planes[min(x + 1, start + right - 1)], planes[x] = _two_normals(key, x)
