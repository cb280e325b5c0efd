"""EXIF orientations: from a window of the upright image to the stored pixels, and back."""

from feedline._formats.jpeg.frame import Frame
from feedline._formats.jpeg.planes import Box
from feedline._native import vector
from feedline._native.jit import Bytes, inlined, routine
from feedline._native.memory import read, write

_TILE = 64  # rows and columns that are turned together, so that both sides stay in cache


@inlined
def swaps_axes(orientation: int) -> bool:
    return orientation >= 5


@inlined
def _reverses_rows(orientation: int) -> bool:
    return orientation in (3, 4, 6, 7)


@inlined
def _reverses_columns(orientation: int) -> bool:
    return orientation in (2, 3, 7, 8)


@inlined
def stored_region(frame: Frame, window: Box) -> Box:
    top, left, bottom, right = window
    if swaps_axes(frame.orientation):
        top, left, bottom, right = left, top, right, bottom
    if _reverses_rows(frame.orientation):
        top, bottom = frame.height - bottom, frame.height - top
    if _reverses_columns(frame.orientation):
        left, right = frame.width - right, frame.width - left
    return Box(top, left, bottom, right)


@routine
def turn_upright(stored: Bytes, region: Box, orientation: int, channels: int, out: Bytes) -> None:
    height, width = region.bottom - region.top, region.right - region.left
    origin, down, across = 0, width * channels, channels
    if _reverses_rows(orientation):
        origin, down = origin + (height - 1) * down, -down
    if _reverses_columns(orientation):
        origin, across = origin + (width - 1) * across, -across
    if swaps_axes(orientation):
        height, width, down, across = width, height, across, down
    for top in range(0, height, _TILE):
        for left in range(0, width, _TILE):
            for y in range(top, min(top + _TILE, height)):
                for x in range(left, min(left + _TILE, width)):
                    source, target = origin + y * down + x * across, (y * width + x) * channels
                    if channels == 1:
                        write(out, target, read(stored, source))
                    else:
                        vector.store(out, target, vector.load(stored, source, 3))
