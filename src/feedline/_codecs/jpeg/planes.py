"""From rows of blocks to planes, and from those to interleaved pixels, with libjpeg's roundings.

A plane holds only the latest rows of MCUs, as a ring, so that it stays in cache.
Upsampling and colour conversion work in whole vectors, so rows need `ROW_PADDING` bytes after them.
"""

from typing import NamedTuple

import numpy as np

from feedline._codecs.jpeg.dct import (
    BLOCKS_AT_ONCE,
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
    invert_blocks,
)
from feedline._codecs.jpeg.frame import BLOCK_SIDE, BLOCK_SIZE, MAX_COMPONENTS, Frame
from feedline._codecs.native.picture import ROW_PADDING, Box
from feedline._native import bands, vector
from feedline._native.jit import Bytes, Int16s, hot_loop, inlined, routine, viewing
from feedline._native.memory import ALIGNMENT, carve, copy_bytes, read, write
from feedline._native.vector import Vector

QUANTIZER_BYTES = 2 * MAX_COMPONENTS * BLOCK_SIZE

_RING_ROWS = 8  # of MCUs; a power of two
ROWS_AHEAD = _RING_ROWS - 1
"""So many rows may be taken from the first that is not assembled. The one above is still read."""

_SAMPLES = 32  # in a vector of 16-bit sums
_HALF_BLOCK = BLOCK_SIZE // 2

_ONE = 1 << COLOR_BITS

_side_by_side = vector.shuffler(lambda lanes: [i // 2 + i % 2 * lanes for i in range(2 * lanes)])
_weigh_for_green = vector.pair_weigher(GREEN_CB, GREEN_CR + _ONE)
_as_pixels = vector.shuffler(lambda _: [i // 3 + i % 3 * _SAMPLES for i in range(3 * _SAMPLES)])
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
    return vector.convert(vector.load(row, x, _SAMPLES), np.int16)


@inlined
def _times(chroma: Vector, fraction: int) -> Vector:
    """Rounded as in 32 bits, but with only the upper half of a product."""
    product = vector.convert(chroma + chroma, np.int32) * fraction
    return (vector.convert(product >> COLOR_BITS, np.int16) + 1) >> 1


@inlined
def _as_bytes(levels: Vector) -> Vector:
    return vector.convert(vector.clamp(levels, 0, 255), np.uint8)


@routine
def convert_row(luma: Bytes, cb: Bytes, cr: Bytes, count: int, bgr: bool, out: Bytes) -> None:
    """Each factor is split into a whole number and a fraction that fits 16 bits."""
    for x in range(0, count, _SAMPLES):
        y, blueness, redness = (
            _levels(luma, x),
            _levels(cb, x) - MID_LEVEL,
            _levels(cr, x) - MID_LEVEL,
        )
        red = y + redness + _times(redness, RED_CR - _ONE)
        blue = y + blueness + blueness + _times(blueness, BLUE_CB - 2 * _ONE)
        greenness = (_weigh_for_green(_side_by_side(blueness, redness)) + COLOR_HALF) >> COLOR_BITS
        green = _as_bytes(y - redness + vector.convert(greenness, np.int16))
        first, last = _as_bytes(blue if bgr else red), _as_bytes(red if bgr else blue)
        vector.store(out, 3 * x, _as_pixels(vector.join(first, green), vector.join(last, last)))


@routine
def repeat_grey(luma: Bytes, count: int, out: Bytes) -> None:
    for x in range(0, count, _SAMPLES):
        levels = vector.load(luma, x, _SAMPLES)
        vector.store(out, 3 * x, _triple(levels, levels))


class Plane(NamedTuple):
    """One component's share of a region."""

    samples: Box
    blocks: Box
    stride: int
    ring: int
    """Its most rows of samples."""
    offset: int
    """Where it begins in the buffer of all planes."""
    end: int


Planes = tuple[Plane, Plane, Plane]


class Pixels(NamedTuple):
    """What the planes are assembled into."""

    region: Box
    depth: int
    bgr: bool
    band: int
    out: Bytes
    scratch: Bytes


class Target(NamedTuple):
    """What takes the rows of MCUs under a region."""

    planes: Planes
    mcus: Box
    components: int
    quantizers: Int16s
    buffer: Bytes
    keeps_coefficients: bool
    """The buffer then gets the planes' blocks as they are, plane after plane and row after row."""
    pixels: Pixels


@inlined
def _needed(first: int, end: int, extent: int, is_halved: bool) -> tuple[int, int]:
    """Upsampling reads a neighbour on either side."""
    if is_halved:
        return max((first - 1) >> 1, 0), min((end >> 1) + 1, (extent + 1) >> 1)
    return first, end


@routine
def _plane_for(frame: Frame, component: int, region: Box, offset: int) -> Plane:
    is_short = frame.down[component] < frame.down[0]
    is_narrow = frame.across[component] < frame.across[0]
    top, bottom = _needed(region.top, region.bottom, frame.height, is_short)
    left, right = _needed(region.left, region.right, frame.width, is_narrow)
    blocks = Box(top >> 3, left >> 3, (bottom + 7) >> 3, (right + 7) >> 3)
    stride = -((blocks.left - blocks.right) // BLOCKS_AT_ONCE) * BLOCKS_AT_ONCE * BLOCK_SIDE
    ring = _RING_ROWS * frame.down[component] * BLOCK_SIDE
    end = offset + min((blocks.bottom - blocks.top) * BLOCK_SIDE, ring) * stride + ROW_PADDING
    return Plane(Box(top, left, bottom, right), blocks, stride, ring, offset, end)


@inlined
def planes_under(frame: Frame, region: Box) -> Planes:
    luma = _plane_for(frame, 0, region, 0)
    if frame.components == 1:
        return luma, luma, luma
    cb = _plane_for(frame, 1, region, luma.end)
    return luma, cb, _plane_for(frame, 2, region, cb.end)


@inlined
def mcus_under(frame: Frame, planes: Planes) -> Box:
    """Chroma's blocks reach at least as far as luma's."""
    last = frame.components - 1
    blocks, across, down = planes[last].blocks, frame.across[last], frame.down[last]
    bottom, right = -(-blocks.bottom // down), -(-blocks.right // across)
    return Box(blocks.top // down, blocks.left // across, bottom, right)


@inlined
def _copy_blocks(cells: Int16s, first: int, count: int, across: int, step: int, out: Bytes) -> None:
    """As `invert_blocks` finds them. They go past the caches, as only a GPU will read them."""
    for block in range(first, first + count):
        start = (block >> (across - 1)) * step + (block & (across - 1)) * BLOCK_SIZE
        for half in (0, _HALF_BLOCK):
            place = 2 * ((block - first) * BLOCK_SIZE + half)
            vector.stream(out, place, vector.load(cells, start + half, _HALF_BLOCK))


@routine
def take_row(frame: Frame, cells: Int16s, row: int, first_column: int, target: Target) -> None:
    """The cells are a row of MCUs from that column on."""
    step, blocks_before = frame.blocks_per_mcu * BLOCK_SIZE, 0
    for component in range(target.components):
        plane = target.planes[component]
        across, down = frame.across[component], frame.down[component]
        top, left, bottom, right = plane.blocks
        first, count = left - first_column * across, right - left
        for line in range(max(row * down, top), min((row + 1) * down, bottom)):
            own = cells[
                (frame.first_block[component] + (line - row * down) * across) * BLOCK_SIZE :
            ]
            if target.keeps_coefficients:
                start = 2 * (blocks_before + (line - top) * count) * BLOCK_SIZE
                _copy_blocks(own, first, count, across, step, target.buffer[start:])
            else:
                start = plane.offset + ((line - top) * BLOCK_SIDE & plane.ring - 1) * plane.stride
                steps, out = target.quantizers[component * BLOCK_SIZE :], target.buffer[: plane.end]
                invert_blocks(own, steps, first, count, across, step, out[start:], plane.stride)
        blocks_before += (bottom - top) * count


@viewing
def _row(buffer: Bytes, plane: Plane, y: int) -> Bytes:
    """From the first needed sample of a row on. Rows past an edge repeat that edge."""
    row = min(max(y, plane.samples.top), plane.samples.bottom - 1) - plane.blocks.top * BLOCK_SIDE
    column = plane.samples.left - plane.blocks.left * BLOCK_SIDE
    return buffer[plane.offset + (row & plane.ring - 1) * plane.stride + column : plane.end]


@viewing
def _chroma_row(
    frame: Frame, buffer: Bytes, plane: Plane, region: Box, y: int, sums: Int16s, out: Bytes
) -> Bytes:
    """A row of a chroma plane at the image's resolution, from the region's left edge on."""
    is_short, count = frame.down[1] < frame.down[0], plane.samples.right - plane.samples.left
    near = _row(buffer, plane, y >> 1 if is_short else y)
    far = _row(buffer, plane, (y >> 1) + (1 if y & 1 else -1)) if is_short else near
    if frame.across[1] < frame.across[0]:
        upsample_across(near, far, count, is_short, sums, out)
        return out[region.left - 2 * plane.samples.left :]
    if is_short:
        upsample_down(near, far, count, y & 1 == 1, out)
        return out
    return near


@inlined
def assembly_bytes(width: int) -> int:
    return 4 * (width + ROW_PADDING + ALIGNMENT)


@hot_loop
def assemble(frame: Frame, first: int, end: int, target: Target) -> None:
    """The pixels of these rows of MCUs, a row late, as upsampling reads the samples below."""
    if target.keeps_coefficients:
        return
    region, depth, bgr, band, out, scratch = target.pixels
    planes, buffer = target.planes, target.buffer
    width, side = region.right - region.left, frame.down[0] * BLOCK_SIDE
    sums, scratch = carve(scratch, width + ROW_PADDING, np.int16)
    cb_row, scratch = carve(scratch, width + ROW_PADDING, np.uint8)
    cr_row, scratch = carve(scratch, width + ROW_PADDING, np.uint8)
    bottom = region.bottom if end == target.mcus.bottom else min(end * side - 1, region.bottom)
    for y in range(max(first * side - 1, region.top), bottom):
        luma = _row(buffer, planes[0], y)
        pixels = bands.room_at(band, out, (y - region.top) * width * depth)
        if depth == 1:
            copy_bytes(pixels, luma[:width])
        elif frame.components == 1:
            repeat_grey(luma, width, pixels)
        else:
            cb = _chroma_row(frame, buffer, planes[1], region, y, sums, cb_row)
            cr = _chroma_row(frame, buffer, planes[2], region, y, sums, cr_row)
            convert_row(luma, cb, cr, width, bgr, pixels)
