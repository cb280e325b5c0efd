"""PNG files of up to 8 bits that are not interlaced. libdeflate inflates them.

All data is inflated and every checksum verified, so the verdict does not depend on the region.
Filters are undone only as far as the region needs.
"""

import numpy as np

from feedline._codecs.native.picture import (
    BLUE_FIRST,
    DECLINED,
    DONE,
    INDICES,
    UPRIGHT,
    WANTED,
    Picture,
    Pictures,
    described,
    read_integer,
    read_orientation,
    wanted_box,
)
from feedline._native import bands, vector
from feedline._native.jit import Bytes, Int64s, hot_loop, inlined, kernel, routine
from feedline._native.memory import (
    ALIGNMENT,
    address_of,
    c_caller,
    carve,
    copy_bytes,
    read,
    unlikely,
    write,
)
from feedline._native.vector import Vector

LIBRARY = "_deflate"
FUNCTIONS = tuple(
    f"libdeflate_{name}"
    for name in ("alloc_decompressor", "free_decompressor", "zlib_decompress", "crc32")
)
_NEW, _FREE, _INFLATE, _CRC = range(4)
_call_for_address, _call_for_int = c_caller(np.int64), c_caller(np.uint32)

_HEADER, _PALETTE, _DATA, _EXIF, _END = (
    int.from_bytes(name, "big") for name in (b"IHDR", b"PLTE", b"IDAT", b"eXIf", b"IEND")
)
_FIRST_CHUNK, _HEADER_BYTES = 8, 13
_CHUNK_FRAME = 12  # its length and kind before it, and its checksum after
_GREY, _RGB, _INDEXED, _GREY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_COLORS = 256
_MOST_PIXELS_A_SIDE = 1_000_000  # libpng's limit
_DEFLATE_RATIO = 1032

_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)
_PIXEL, _TWO_PIXELS = 4, 8  # bytes at most
_STRIDE = 64
_SLACK = _STRIDE + _PIXEL
_SCRATCH_PARTS = 6

_first_half = vector.shuffler(lambda _: range(_PIXEL))
_second_half = vector.shuffler(lambda _: range(_PIXEL, _TWO_PIXELS))


@inlined
def _number(data: Bytes, start: int) -> int:
    return read_integer(data, start, 4, True)


@routine
def _read_chunks(data: Bytes) -> tuple[int, int, int]:
    """The bytes of image data, or 0 if the chunks are irregular; the palette; the orientation."""
    start, data_bytes, palette, orientation = _FIRST_CHUNK, 0, 0, UPRIGHT
    while start + _CHUNK_FRAME <= len(data):
        length, kind = _number(data, start), _number(data, start + 4)
        is_misplaced = kind == _PALETTE and (palette or data_bytes)
        if start + _CHUNK_FRAME + length > len(data) or is_misplaced or kind == 0:
            break
        if (kind == _HEADER) != (start == _FIRST_CHUNK):
            break
        if kind == _END:
            return data_bytes, palette, orientation
        if kind == _EXIF:
            orientation = read_orientation(data[start + 8 : start + 8 + length])
        data_bytes += length if kind == _DATA else 0
        palette, start = start if kind == _PALETTE else palette, start + _CHUNK_FRAME + length
    return 0, 0, UPRIGHT


@routine
def _inflate(data: Bytes, library: Int64s, joined: Bytes, rows: Bytes) -> bool:
    """Returns whether the chunks that matter are intact, and their data fills the rows exactly."""
    start, used = _FIRST_CHUNK, 0
    while start + _CHUNK_FRAME <= len(data) and _number(data, start + 4) != _END:
        length, kind = _number(data, start), _number(data, start + 4)
        end = start + 8 + length
        if end + 4 > len(data):
            return False
        if kind in (_HEADER, _PALETTE, _DATA):
            found = _call_for_int(
                library[_CRC], np.uint32(0), address_of(data) + start + 4, length + 4
            )
            if found != _number(data, end):
                return False
        if kind == _DATA:
            copy_bytes(joined[used:], data[start + 8 : end])
            used += length
        start = end + 4
    inflater = _call_for_address(library[_NEW])
    if not inflater:
        return False
    source, target = address_of(joined), address_of(rows)
    status = _call_for_int(library[_INFLATE], inflater, source, len(joined), target, len(rows), 0)
    _call_for_int(library[_FREE], inflater)
    return status == 0


@inlined
def _pixel(row: Bytes, x: int) -> Vector:
    return vector.load(row, x, _PIXEL)


@inlined
def _wide(levels: Vector) -> Vector:
    return vector.convert(levels, np.int16)


@inlined
def _plus(guess: Vector, differences: Vector) -> Vector:
    """Added as bytes, the sums wrap with no further step."""
    total = vector.reinterpret(guess, np.uint8) + vector.reinterpret(_wide(differences), np.uint8)
    return vector.reinterpret(total, np.int16)


@inlined
def _nearest(left: Vector, above: Vector, corner: Vector) -> Vector:
    """Paeth's predictor: whichever is nearest to `left + above - corner`, in that order if tied."""
    low, high = vector.minimum(left, above), vector.maximum(left, above)
    split = corner * 3 - above - left
    return vector.where_less(low, split, vector.where_less(split, high, corner, low), high)


@inlined
def _undo_by_pixel(
    kind: int, step: int, filtered: Bytes, count: int, above: Bytes, row: Bytes
) -> None:
    """Each pixel needs the one before it. Lanes past a pixel's own are written over by the next."""
    left = corner = vector.splat(0, np.int16, _PIXEL)
    for x in range(0, count, step):
        up = _wide(_pixel(above, x))
        if kind == _PAETH:
            left = _nearest(left, up, corner)
        elif kind == _AVERAGE:
            left = (left + up) >> 1
        left, corner = _plus(left, _pixel(filtered, x)), up
        vector.store(row, x, vector.convert(left, np.uint8))


@hot_loop
def _undo_two_paeths(
    step: int, filtered: Bytes, stride: int, count: int, above: Bytes, upper: Bytes, lower: Bytes
) -> None:
    """Two rows side by side in a vector, the lower one a pixel behind. `lower` begins at `step`."""
    left = corner = vector.splat(0, np.int16, _TWO_PIXELS)
    first_only = vector.join(vector.splat(255, np.int16, _PIXEL), vector.splat(0, np.int16, _PIXEL))
    for x in range(0, count + step, step):
        up = vector.join(_wide(_pixel(above, x)), _first_half(left, left))
        both = vector.join(_pixel(filtered, x), _pixel(filtered, stride + x - step))
        left, corner = _plus(_nearest(left, up, corner), both), up
        if unlikely(x == 0):
            left = left & first_only
        levels = vector.convert(left, np.uint8)
        vector.store(upper, x, _first_half(levels, levels))
        vector.store(lower, x, _second_half(levels, levels))


@routine
def _undo_filter(
    kind: int, step: int, filtered: Bytes, count: int, above: Bytes, row: Bytes
) -> None:
    if kind == _NONE:
        copy_bytes(row, filtered[:count])
    elif kind == _UP:
        for x in range(0, count, _STRIDE):
            vector.store(row, x, vector.load(filtered, x, _STRIDE) + vector.load(above, x, _STRIDE))
    elif kind == _SUB:
        _undo_by_pixel(_SUB, step, filtered, count, above, row)
    elif kind == _AVERAGE:
        _undo_by_pixel(_AVERAGE, step, filtered, count, above, row)
    else:
        _undo_by_pixel(_PAETH, step, filtered, count, above, row)


@routine
def _fill_colors(palette: Bytes, bits: int, keeps_values: bool, colors: Bytes) -> None:
    """What each value of a pixel's first sample becomes. An index past the palette is black."""
    for value in range(1 << bits):
        level = value if keeps_values else value * (255 // ((1 << bits) - 1))
        for channel in range(3):
            if len(palette) and not keeps_values:
                level = palette[3 * value + channel] if 3 * value < len(palette) else 0
            colors[_PIXEL * value + channel] = level


@routine
def _write_pixels(
    row: Bytes, samples: int, bits: int, colors: Bytes, picture: Picture, out: Bytes
) -> None:
    """Through the table of colours, if any. The next pixel overwrites a pixel's spare bytes."""
    left, width, depth = picture.left, picture.right - picture.left, picture.depth
    if len(colors):
        for x in range(width):
            bit = (left + x) * samples * bits
            value = read(row, bit >> 3) >> (8 - bits - (bit & 7)) & ((1 << bits) - 1)
            vector.store(out, x * depth, vector.load(colors, _PIXEL * value, _PIXEL))
    elif samples == depth:
        copy_bytes(out, row[left * samples : (left + width) * samples])
    else:
        for x in range(width):
            vector.store(out, x * depth, vector.load(row, (left + x) * samples, _PIXEL))
    for x in range(0, 3 * width if picture.form == BLUE_FIRST else 0, 3):
        red = read(out, x)
        write(out, x, read(out, x + 2))
        write(out, x + 2, red)


@kernel(nogil=True)
def decode(
    data: Bytes, pictures: Pictures, library: Int64s, index: Int64s, out: Bytes, scratch: Bytes
) -> int:
    picture, (data_bytes, palette_at, orientation) = pictures[0], _read_chunks(data)
    if not data_bytes or _number(data, _FIRST_CHUNK) != _HEADER_BYTES:
        return DECLINED
    header = data[_FIRST_CHUNK + 8 :]
    width, height, bits, kind = _number(header, 0), _number(header, 4), read(header, 8), header[9]
    samples = 3 if kind == _RGB else 2 if kind == _GREY_ALPHA else 4 if kind == _RGBA else 1
    is_usual = bits in (1, 2, 4, 8) and kind in (_GREY, _INDEXED) if samples == 1 else bits == 8
    if (
        not is_usual
        or read_integer(header, 10, 3, True)
        or max(width, height) > _MOST_PIXELS_A_SIDE
    ):
        return DECLINED
    palette = data[palette_at + 8 :][: _number(data, palette_at) if kind == _INDEXED else 0]
    if kind == _INDEXED and not (palette_at and len(palette) % 3 == 0 < len(palette) <= 3 << bits):
        return DECLINED
    stride, channels = 1 + (width * samples * bits + 7) // 8, 3 if kind == _INDEXED else samples
    if height * stride > _DEFLATE_RATIO * data_bytes:
        return DECLINED
    outcome = described(picture, (height, width, channels), orientation, _FIRST_CHUNK)
    if outcome != WANTED:
        return outcome
    depth, keeps_values = picture.depth, picture.form == INDICES
    if samples > 1 if keeps_values else depth == 1 and channels >= 3:
        return DECLINED
    need = data_bytes + (height + 3) * stride + 4 * _SLACK + _PIXEL * _COLORS
    if need + _SCRATCH_PARTS * ALIGNMENT > len(scratch):
        return need + _SCRATCH_PARTS * ALIGNMENT

    colors, scratch = carve(scratch, _PIXEL * _COLORS, np.uint8)
    lines, scratch = carve(scratch, 3 * (stride + _SLACK), np.uint8)
    joined, scratch = carve(scratch, data_bytes, np.uint8)
    rows, scratch = carve(scratch, height * stride + _SLACK, np.uint8)
    if not _inflate(data, library, joined, rows[: height * stride]):
        return DECLINED
    (top, left, bottom, right), first = wanted_box(picture), 0
    for y in range(height):
        if rows[y * stride] > _PAETH:
            return DECLINED
        first = y if y <= top and rows[y * stride] <= _SUB else first  # it needs no row above
    is_as_stored = bits == 8 and depth <= samples and (kind != _INDEXED or keeps_values)
    if not is_as_stored:
        _fill_colors(palette, bits, keeps_values, colors)
    colors, count = colors[: 0 if is_as_stored else len(colors)], (right * samples * bits + 7) // 8
    lines[:], y, line = 0, first, stride + _SLACK
    while y < bottom:
        # The lines take turns, and each has room for a pixel before it.
        above, row = lines[(y + 2) % 3 * line + _PIXEL :], lines[y % 3 * line + _PIXEL :]
        filtered, lower = rows[y * stride + 1 :], lines[(y + 1) % 3 * line + _PIXEL - samples :]
        end = y + 1
        if end < bottom and rows[y * stride] == rows[end * stride] == _PAETH:
            _undo_two_paeths(samples, filtered, stride, count, above, row, lower)
            end += 1
        else:
            _undo_filter(rows[y * stride], samples, filtered, count, above, row)
        for done in range(max(y, top), end):
            target = bands.room_at(picture.band, out, (done - top) * (right - left) * depth)
            _write_pixels(lines[done % 3 * line + _PIXEL :], samples, bits, colors, picture, target)
        y = end
    return DONE
