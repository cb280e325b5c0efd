"""Still WebP images. libwebp decodes them, as far as the region's last row.

It can't see damage below that. So a first visit goes on to the image's last row, and notes in the
index that the file is sound.
"""

import numpy as np

from feedline._codecs.native.digests import digest_of_any
from feedline._codecs.native.picture import (
    BLUE_FIRST,
    DECLINED,
    DONE,
    UPRIGHT,
    WANTED,
    Box,
    Pictures,
    copy_upright,
    described,
    pixel_bytes,
    read_integer,
    read_orientation,
    wanted_box,
)
from feedline._native.jit import Bytes, Int64s, inlined, kernel, routine
from feedline._native.memory import address_of, array_at, c_caller, stack_words
from feedline._storage import records

LIBRARY = "_webp"
FUNCTIONS = ("WebPInitDecoderConfigInternal", "WebPDecode")
_INITIALIZE, _DECODE = range(2)
_call = c_caller(np.int32)

_LOSSY, _LOSSLESS, _EXTENDED, _EXIF = (
    int.from_bytes(name, "big") for name in (b"VP8 ", b"VP8L", b"VP8X", b"EXIF")
)
_EXIF_PREFIX = int.from_bytes(b"Exif\0\0", "big")
_FIRST_CHUNK, _FIRST_PAYLOAD, _SHORTEST = 12, 20, 30
_ANIMATION_FLAG, _ALPHA_FLAG = 0x02, 0x10
_SIDE_MASK = 0x3FFF
_MARGIN = 2  # colours are interpolated, and libwebp takes a crop's edge for the image's

# The part of libwebp's `WebPDecoderConfig` that is set here. Its version changes with the layout.
_INTERFACE_VERSION = 0x0209
_CONFIG_WORDS = 32
_FIELDS = {
    "colorspace": (np.int32, 40),
    "is_external_memory": (np.int32, 52),
    "pixels": (np.int64, 56),
    "stride": (np.int32, 64),
    "size": (np.int64, 72),
    "use_cropping": (np.int32, 168),
    **{name: (np.int32, 172 + 4 * n) for n, name in enumerate(("left", "top", "width", "height"))},
}
_CONFIG = np.dtype(_FIELDS)  # type: ignore[call-overload]
_RGB, _RGBA, _BGR = range(3)


@inlined
def _number(data: Bytes, start: int, length: int) -> int:
    return read_integer(data, start, length, False)


@inlined
def _read_shape(data: Bytes) -> tuple[int, int, int]:
    """Zeros if it is not a still image."""
    kind, header = read_integer(data, _FIRST_CHUNK, 4, True), data[_FIRST_PAYLOAD:]
    if kind == _LOSSY:
        return _number(header, 8, 2) & _SIDE_MASK, _number(header, 6, 2) & _SIDE_MASK, 3
    if kind == _LOSSLESS:
        bits = _number(header, 1, 4)
        return (bits >> 14 & _SIDE_MASK) + 1, (bits & _SIDE_MASK) + 1, 3 + (bits >> 28 & 1)
    if kind == _EXTENDED and not header[0] & _ANIMATION_FLAG:
        channels = 4 if header[0] & _ALPHA_FLAG else 3
        return _number(header, 7, 3) + 1, _number(header, 4, 3) + 1, channels
    return 0, 0, 0


@routine
def _read_chunks(data: Bytes) -> tuple[bool, int]:
    """Whether the image is all there and does not end in zeros, and the orientation."""
    start, is_whole, has_exif, orientation = _FIRST_CHUNK, False, False, UPRIGHT
    is_extended = read_integer(data, start, 4, True) == _EXTENDED
    while start + 8 <= len(data):
        kind, length = read_integer(data, start, 4, True), _number(data, start + 4, 4)
        payload = data[start + 8 : start + 8 + length]
        if len(payload) < length or kind == 0:
            return False, UPRIGHT
        if kind in (_LOSSY, _LOSSLESS):
            is_whole = length > 4 and _number(payload, length - 4, 4) != 0
        elif kind == _EXIF and is_extended and not has_exif:
            has_prefix = length >= 6 and read_integer(payload, 0, 6, True) == _EXIF_PREFIX
            has_exif, orientation = True, read_orientation(payload[6 * has_prefix :])
        start += 8 + length + length % 2
    return is_whole, orientation


@inlined
def _widened(first: int, end: int, extent: int) -> tuple[int, int]:
    """libwebp begins at an even place."""
    return max(first - _MARGIN, 0) & ~1, min(end + _MARGIN, extent)


@kernel(nogil=True)
def decode(
    data: Bytes, pictures: Pictures, library: Int64s, index: Int64s, out: Bytes, scratch: Bytes
) -> int:
    if len(data) < _SHORTEST or not _SHORTEST <= 8 + _number(data, 4, 4) <= len(data):
        return DECLINED
    picture, data = pictures[0], data[: 8 + _number(data, 4, 4)]  # libwebp would read on
    is_whole, orientation = _read_chunks(data)
    outcome = described(picture, _read_shape(data), orientation, 0) if is_whole else DECLINED
    if outcome != WANTED or picture.depth < 3:
        return DECLINED if outcome == WANTED else outcome
    region, depth = wanted_box(picture), picture.depth
    top, bottom = _widened(region.top, region.bottom, picture.height)
    left, right = _widened(region.left, region.right, picture.width)
    need = pixel_bytes(Box(top, left, picture.height, right), depth)
    if need > len(scratch):
        return need
    key = digest_of_any(data, 0)
    is_known = len(records.find(index, key, 1)) > 0
    bottom = bottom if is_known else picture.height

    address = address_of(stack_words(_CONFIG_WORDS))
    if not _call(library[_INITIALIZE], address, np.int32(_INTERFACE_VERSION)):
        return DECLINED
    config, is_exact = array_at(address, 1, _CONFIG)[0], Box(top, left, bottom, right) == region
    config.colorspace = _RGBA if depth == 4 else _BGR if picture.form == BLUE_FIRST else _RGB
    config.is_external_memory = config.use_cropping = True
    config.left, config.top, config.width, config.height = left, top, right - left, bottom - top
    config.pixels = address_of(out if is_exact else scratch)
    config.stride, config.size = (right - left) * depth, need
    if _call(library[_DECODE], address_of(data), len(data), address) != 0:
        return DECLINED
    if not is_known:
        records.offer(index, key, data[:8])  # any one word
    if not is_exact:
        inside = Box(region.top - top, region.left - left, region.bottom - top, region.right - left)
        copy_upright(scratch, config.stride, inside, UPRIGHT, depth, out)
    return DONE
