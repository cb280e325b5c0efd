"""The samples of each component that a region needs, and their assembly into pixels."""

from typing import NamedTuple

import numpy as np

from feedline._formats.jpeg import color
from feedline._formats.jpeg.frame import BLOCK_SIDE, Frame
from feedline._formats.jpeg.idct import BLOCKS_AT_ONCE
from feedline._native.jit import Bytes, Int16s, inlined, routine, viewing
from feedline._native.memory import ALIGNMENT, carve, copy_bytes


class Box(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int


class Plane(NamedTuple):
    """One component's share of a region."""

    samples: Box
    blocks: Box
    stride: int
    offset: int
    """Where it begins in the buffer of all planes."""
    end: int


@inlined
def _needed(first: int, end: int, extent: int, is_halved: bool) -> tuple[int, int]:
    """Upsampling reads a neighbour on either side."""
    if is_halved:
        return max((first - 1) >> 1, 0), min((end >> 1) + 1, (extent + 1) >> 1)
    return first, end


@routine
def plane_for(frame: Frame, component: int, region: Box, offset: int) -> Plane:
    is_short = frame.down[component] < frame.down[0]
    is_narrow = frame.across[component] < frame.across[0]
    top, bottom = _needed(region.top, region.bottom, frame.height, is_short)
    left, right = _needed(region.left, region.right, frame.width, is_narrow)
    blocks = Box(top >> 3, left >> 3, (bottom + 7) >> 3, (right + 7) >> 3)
    stride = -((blocks.left - blocks.right) // BLOCKS_AT_ONCE) * BLOCKS_AT_ONCE * BLOCK_SIDE
    end = offset + (blocks.bottom - blocks.top) * BLOCK_SIDE * stride + color.ROW_PADDING
    return Plane(Box(top, left, bottom, right), blocks, stride, offset, end)


@viewing
def _row(buffer: Bytes, plane: Plane, y: int) -> Bytes:
    """From the first needed sample of a row on. Rows past an edge repeat that edge."""
    row = min(max(y, plane.samples.top), plane.samples.bottom - 1) - plane.blocks.top * BLOCK_SIDE
    column = plane.samples.left - plane.blocks.left * BLOCK_SIDE
    return buffer[plane.offset + row * plane.stride + column : plane.end]


@viewing
def _chroma_row(
    frame: Frame, buffer: Bytes, plane: Plane, region: Box, y: int, sums: Int16s, out: Bytes
) -> Bytes:
    """A row of a chroma plane at the image's resolution, from the region's left edge on."""
    is_short, count = frame.down[1] < frame.down[0], plane.samples.right - plane.samples.left
    near = _row(buffer, plane, y >> 1 if is_short else y)
    far = _row(buffer, plane, (y >> 1) + (1 if y & 1 else -1)) if is_short else near
    if frame.across[1] < frame.across[0]:
        color.upsample_across(near, far, count, is_short, sums, out)
        return out[region.left - 2 * plane.samples.left :]
    if is_short:
        color.upsample_down(near, far, count, y & 1 == 1, out)
        return out
    return near


@inlined
def assembly_bytes(width: int) -> int:
    return 4 * (width + color.ROW_PADDING + ALIGNMENT)


@routine
def assemble(
    frame: Frame,
    buffer: Bytes,
    planes: tuple[Plane, Plane, Plane],
    region: Box,
    channels: int,
    bgr: bool,
    out: Bytes,
    scratch: Bytes,
) -> None:
    width = region.right - region.left
    sums, scratch = carve(scratch, width + color.ROW_PADDING, np.int16)
    cb_row, scratch = carve(scratch, width + color.ROW_PADDING, np.uint8)
    cr_row, scratch = carve(scratch, width + color.ROW_PADDING, np.uint8)
    for y in range(region.top, region.bottom):
        luma, pixels = _row(buffer, planes[0], y), out[(y - region.top) * width * channels :]
        if channels == 1:
            copy_bytes(pixels, luma[:width])
        elif frame.components == 1:
            color.repeat_grey(luma, width, pixels)
        else:
            cb = _chroma_row(frame, buffer, planes[1], region, y, sums, cb_row)
            cr = _chroma_row(frame, buffer, planes[2], region, y, sums, cr_row)
            color.convert_row(luma, cb, cr, width, bgr, pixels)
