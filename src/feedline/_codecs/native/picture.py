"""What a native codec is asked, and what it answers.

A codec is one kernel, named `decode`, with these parameters:

    data: Bytes, pictures: Pictures, library: Int64s, index: Int64s, out: Bytes, scratch: Bytes

It reads the header and calls `described`. If pixels are wanted, it returns the bytes of scratch
that it needs, unless it has them: then it fills `out` with the picture's box as that is stored, row
after row. It may write `ROW_PADDING` bytes more. If it puts each row where `bands.room_at` says,
the next kernel gets the rows while they are in cache. `library` has the addresses of the C
functions that it lists, and `index` is a store in which it may note what speeds up its next visit.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from feedline._native import vector
from feedline._native.jit import ArrayOf, Bytes, inlined, routine
from feedline._native.memory import copy_bytes, read, write

ROW_PADDING = 192

DONE, DECLINED, NOT_LOADED, WANTED = range(0, -4, -1)
# The forms of a result: grey or red first; blue first; a palette's indices or unscaled grey; and a
# JPEG's quantizers and blocks, for a GPU.
PLAIN, BLUE_FIRST, INDICES, COEFFICIENTS = range(4)

PICTURE = np.dtype(
    [
        *((name, np.int64) for name in ("codec", "outcome")),
        # The header. The coded pixels begin at `start`.
        *((name, np.int64) for name in ("height", "width", "channels", "orientation", "start")),
        # What is wanted. With a `depth` of no channels, that is only the header.
        *((name, np.int64) for name in ("top", "left", "bottom", "right", "depth", "form")),
        ("band", np.int64),  # its address
    ]
)
Picture = Any  # one such record
Pictures = Annotated[np.ndarray, ArrayOf(PICTURE)]

UPRIGHT = 1
UNUSUAL = 0  # for a library to judge

_LITTLE_ENDIAN, _BIG_ENDIAN = 0x49492A00, 0x4D4D002A
_ORIENTATION_TAG = 274
_SHORT_TYPE = 3
_HEADER_BYTES = 8
_ENTRY_BYTES = 12

_TILE = 64  # rows and columns that are turned together, so that both sides stay in cache


class Box(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int


@inlined
def described(picture: Picture, shape: tuple[int, int, int], orientation: int, start: int) -> int:
    """WANTED, or else what the codec is to return."""
    if picture.depth:  # borrowed bytes may have changed since the header was read
        return WANTED if shape == (picture.height, picture.width, picture.channels) else DECLINED
    picture.height, picture.width, picture.channels = shape
    picture.orientation, picture.start = orientation, start
    return DECLINED if orientation == UNUSUAL or min(shape) < 1 else DONE


@inlined
def wanted_box(picture: Picture) -> Box:
    return Box(picture.top, picture.left, picture.bottom, picture.right)


@inlined
def is_empty(box: Box) -> bool:
    return box.top == box.bottom or box.left == box.right


@inlined
def pixel_bytes(box: Box, channels: int) -> int:
    return (box.bottom - box.top) * (box.right - box.left) * channels + ROW_PADDING


@inlined
def read_integer(data: Bytes, start: int, length: int, big_endian: bool) -> int:
    value = 0
    for place in range(length):
        value = value << 8 | data[start + (place if big_endian else length - 1 - place)]
    return value


@routine
def read_orientation(tiff: Bytes) -> int:
    """From the TIFF structure that follows the EXIF signature. Damage means upright."""
    if len(tiff) < _HEADER_BYTES:
        return UPRIGHT
    signature = read_integer(tiff, 0, 4, True)
    if signature != _LITTLE_ENDIAN and signature != _BIG_ENDIAN:
        return UNUSUAL
    big = signature == _BIG_ENDIAN
    first_entry = read_integer(tiff, 4, 4, big) + 2
    if first_entry > len(tiff):
        return UPRIGHT
    end = first_entry + read_integer(tiff, first_entry - 2, 2, big) * _ENTRY_BYTES
    if end > len(tiff):
        return UPRIGHT
    orientation = UPRIGHT
    for entry in range(first_entry, end, _ENTRY_BYTES):
        if read_integer(tiff, entry, 2, big) == _ORIENTATION_TAG:
            kind, count = (
                read_integer(tiff, entry + 2, 2, big),
                read_integer(tiff, entry + 4, 4, big),
            )
            if kind != _SHORT_TYPE or count != 1:
                return UNUSUAL
            orientation = read_integer(tiff, entry + 8, 2, big)
    return orientation if 1 <= orientation <= 8 else UPRIGHT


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
def stored_region(picture: Picture, window: Box) -> Box:
    top, left, bottom, right = window
    if swaps_axes(picture.orientation):
        top, left, bottom, right = left, top, right, bottom
    if _reverses_rows(picture.orientation):
        top, bottom = picture.height - bottom, picture.height - top
    if _reverses_columns(picture.orientation):
        left, right = picture.width - right, picture.width - left
    return Box(top, left, bottom, right)


@routine
def copy_upright(
    stored: Bytes, stride: int, region: Box, orientation: int, channels: int, out: Bytes
) -> None:
    """A region of an image whose rows are `stride` bytes apart."""
    height, width = region.bottom - region.top, region.right - region.left
    origin, down, across = region.top * stride + region.left * channels, stride, channels
    if orientation == UPRIGHT:
        for y in range(height):
            start = origin + y * stride
            copy_bytes(out[y * width * channels :], stored[start : start + width * channels])
        return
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
                    if channels == 3:
                        vector.store(out, target, vector.load(stored, source, 3))
                        continue
                    for channel in range(channels):
                        write(out, target + channel, read(stored, source + channel))
