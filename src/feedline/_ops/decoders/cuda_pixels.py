"""From a JPEG's coefficients to its pixels, on a GPU."""

from typing import Any

import numpy as np

from feedline._codecs.jpeg.dct import (
    BLUE_CB,
    COLOR_BITS,
    COLOR_HALF,
    FIRST_SHIFT,
    GREEN_CB,
    GREEN_CR,
    HIGH_ODD,
    INNER,
    LEVEL,
    LOW_ODD,
    MID_LEVEL,
    OUTER,
    RED_CR,
    ROUNDING_ACROSS,
    ROUNDING_BOTH_WAYS,
    ROUNDING_DOWN,
    SECOND_SHIFT,
    SLOPE,
    zigzag_places,
)
from feedline._codecs.jpeg.frame import BLOCK_SIDE, BLOCK_SIZE, MAX_COMPONENTS
from feedline._devices.dialect import cuda, device_kernel, device_routine
from feedline._ops.decoders.staging import (
    BLOCK_COLUMNS,
    BLOCKS,
    CHANNELS,
    COMPONENTS,
    CORNER_AT,
    FIRST_BLOCK,
    FIRST_X,
    FIRST_Y,
    IS_NARROW,
    IS_SHORT,
    LAST_COLUMN,
    LAST_ROW,
    LEFT,
    OUTPUT_AT,
    PIXELS,
    PLANES_AT,
    SLOT,
    TOP,
    WIDTH,
    X_PER_COLUMN,
    X_PER_ROW,
    Y_PER_COLUMN,
    Y_PER_ROW,
)

WORD = np.dtype(np.int64)
WORD_BYTES = WORD.itemsize
CELL_BITS = 16
WORD_CELLS = 8 * WORD_BYTES // CELL_BITS
BLOCK_WORDS = BLOCK_SIZE // WORD_CELLS

_IN_ROW_ORDER = np.argsort(zigzag_places()).astype(np.uint8)  # for each place in the file's order
_LEVEL_BITS = 8
_MAX_LEVEL = (1 << _LEVEL_BITS) - 1

_NEAR_WEIGHT, _WEIGHT_BITS = 3, 2  # the nearer of two samples counts for three quarters


# The accurate integer inverse DCT, a block for each thread.
#
# Values are cut to 16 bits where the CPU's are, so even absurd coefficients give the same levels,
# and no sum leaves 32 bits. Numba widens integers to 64, and the casts let the compiler undo that.


@device_routine
def clamped(level: Any) -> Any:
    return min(max(np.int32(level), np.int32(0)), np.int32(_MAX_LEVEL))


@device_routine
def row_and_column(item: Any, width: Any) -> Any:
    """In 32 bits, where a GPU divides much faster. No image has more pixels than those hold."""
    number, columns = np.uint32(item), np.uint32(width)
    return np.int32(number // columns), np.int32(number % columns)


@device_routine
def _dequantize(slots: Any, block: int, quantizer: int, cells: Any) -> None:
    """From the words at which the two begin."""
    for word in range(BLOCK_WORDS):
        four_cells, four_steps = slots[block + word], slots[quantizer + word]
        for cell in range(WORD_CELLS):
            coefficient = np.int32(np.int16(four_cells >> (cell * CELL_BITS)))
            step = np.int32(np.int16(four_steps >> (cell * CELL_BITS)))
            cells[_IN_ROW_ORDER[word * WORD_CELLS + cell]] = np.int16(coefficient * step)


@device_routine
def _weighed(pair: Any, weights: Any) -> Any:
    return np.int32(np.int32(pair[0] * weights[0]) + np.int32(pair[1] * weights[1]))


@device_routine
def _transform(cells: Any, first: int, stride: int, offset: int, shift: int) -> None:
    """The 8-point transform of a row or a column, plus `offset`, rounded to lose `shift` bits."""
    x04 = cells[first], cells[first + 4 * stride]
    x26 = cells[first + 2 * stride], cells[first + 6 * stride]
    x13 = cells[first + stride], cells[first + 3 * stride]
    x57 = cells[first + 5 * stride], cells[first + 7 * stride]
    constant = np.int32((offset << shift) + (1 << (shift - 1)))
    level = np.int32(_weighed(x04, LEVEL) + constant)
    slope = np.int32(_weighed(x04, SLOPE) + constant)
    outer, inner = _weighed(x26, OUTER), _weighed(x26, INNER)
    evens = level + outer, slope + inner, slope - inner, level - outer
    for place in range(BLOCK_SIDE // 2):
        odd = np.int32(_weighed(x13, LOW_ODD[place]) + _weighed(x57, HIGH_ODD[place]))
        even, mirrored = np.int32(evens[place]), BLOCK_SIDE - 1 - place
        cells[first + place * stride] = np.int16(np.int32(even + odd) >> shift)
        cells[first + mirrored * stride] = np.int16(np.int32(even - odd) >> shift)


@device_routine
def _store(cells: Any, level_words: Any, first_word: int, stride: int) -> None:
    """A row of a block is one word, beside that of the next thread's block."""
    for y in range(BLOCK_SIDE):
        word = np.int64(0)
        for x in range(BLOCK_SIDE):
            word |= np.int64(clamped(cells[y * BLOCK_SIDE + x])) << (x * _LEVEL_BITS)
        level_words[first_word + y * stride] = word


@device_kernel
def invert_blocks(images: Any, planes: Any, slots: Any, level_words: Any) -> None:
    first_block, first_sample = cuda.grid(2)
    block_stride, sample_stride = cuda.gridsize(2)
    cells = cuda.local.array(BLOCK_SIZE, np.int32)
    for sample in range(first_sample, len(images), sample_stride):
        image, luma = images[sample], sample * MAX_COMPONENTS
        for block in range(first_block, image[BLOCKS], block_stride):
            plane = luma
            for chroma in range(luma + 1, luma + image[COMPONENTS]):
                if block >= planes[chroma, FIRST_BLOCK]:
                    plane = chroma
            slot = image[SLOT] // WORD_BYTES
            own = slot + (MAX_COMPONENTS + block) * BLOCK_WORDS
            _dequantize(slots, own, slot + (plane - luma) * BLOCK_WORDS, cells)
            for x in range(BLOCK_SIDE):
                _transform(cells, x, BLOCK_SIDE, 0, FIRST_SHIFT)
            for y in range(BLOCK_SIDE):
                _transform(cells, y * BLOCK_SIDE, 1, MID_LEVEL, SECOND_SHIFT)
            columns = planes[plane, BLOCK_COLUMNS]
            _, column = row_and_column(block - planes[plane, FIRST_BLOCK], columns)
            row_at = image[PLANES_AT] // WORD_BYTES + (block - np.int64(column)) * BLOCK_SIDE
            _store(cells, level_words, row_at + column, columns)


# From planes to the upright window, a pixel for each thread: upsampling and colour conversion.


@device_routine
def _stored_place(image: Any, pixel: int) -> Any:
    row, column = row_and_column(pixel, image[WIDTH])
    y = image[FIRST_Y] + row * image[Y_PER_ROW] + column * image[Y_PER_COLUMN]
    x = image[FIRST_X] + row * image[X_PER_ROW] + column * image[X_PER_COLUMN]
    return np.int32(y), np.int32(x)


@device_routine
def _level(levels: Any, plane: Any, y: Any, x: Any) -> Any:
    """Places past an edge repeat that edge, so no read leaves the plane."""
    row = min(max(np.int32(y), np.int32(plane[TOP])), np.int32(plane[LAST_ROW]))
    left, last = np.int32(plane[LEFT]), np.int32(plane[LAST_COLUMN])
    row_at = plane[CORNER_AT] + row * plane[BLOCK_COLUMNS] * BLOCK_SIDE
    return np.int32(levels[row_at + min(max(np.int32(x), left), last)])


@device_routine
def _near_and_far(place: Any) -> Any:
    """The two samples of a halved axis that a place lies between."""
    near = place >> 1
    return np.int32(near), np.int32(near + 1 if place & 1 else near - 1)


@device_routine
def _column_sum(levels: Any, plane: Any, y: Any, x: Any, is_short: bool) -> Any:
    """Four times the level in a column of the plane, at a row of the image."""
    if not is_short:
        return np.int32(_level(levels, plane, y, x) << _WEIGHT_BITS)
    near, far = _near_and_far(y)
    return np.int32(_NEAR_WEIGHT * _level(levels, plane, near, x) + _level(levels, plane, far, x))


@device_routine
def _chroma(levels: Any, image: Any, plane: Any, y: Any, x: Any) -> Any:
    """The level at a pixel of the image, by libjpeg's smooth upsampling."""
    is_short = image[IS_SHORT] != 0
    if not image[IS_NARROW]:
        total = _column_sum(levels, plane, y, x, is_short) + ROUNDING_DOWN[y & 1]
        return np.int32(total) >> _WEIGHT_BITS
    near, far = _near_and_far(x)
    total = _NEAR_WEIGHT * _column_sum(levels, plane, y, near, is_short)
    total += _column_sum(levels, plane, y, far, is_short)
    total += ROUNDING_BOTH_WAYS[x & 1] if is_short else ROUNDING_ACROSS[x & 1]
    return np.int32(total) >> (2 * _WEIGHT_BITS)


@device_routine
def _channel(luma: Any, difference: Any) -> Any:
    return np.uint8(clamped(luma + (np.int32(difference + COLOR_HALF) >> COLOR_BITS)))


@device_kernel
def make_pixels(
    images: Any, planes: Any, levels: Any, slot_bytes: Any, bgr: bool, output: Any
) -> None:
    first_pixel, first_sample = cuda.grid(2)
    pixel_stride, sample_stride = cuda.gridsize(2)
    red_at, blue_at = (2, 0) if bgr else (0, 2)
    for sample in range(first_sample, len(images), sample_stride):
        image, first_plane = images[sample], sample * MAX_COMPONENTS
        channels, output_at = image[CHANNELS], image[OUTPUT_AT]
        if image[COMPONENTS] == 0:  # the CPU has made the pixels
            for byte in range(first_pixel, image[PIXELS] * channels, pixel_stride):
                output[output_at + byte] = slot_bytes[image[SLOT] + byte]
            continue
        for pixel in range(first_pixel, image[PIXELS], pixel_stride):
            y, x = _stored_place(image, pixel)
            luma, at = _level(levels, planes[first_plane], y, x), output_at + pixel * channels
            if image[COMPONENTS] == 1:
                for channel in range(channels):
                    output[at + channel] = np.uint8(luma)
                continue
            blueness = _chroma(levels, image, planes[first_plane + 1], y, x) - MID_LEVEL
            redness = _chroma(levels, image, planes[first_plane + 2], y, x) - MID_LEVEL
            output[at + red_at] = _channel(luma, redness * RED_CR)
            output[at + 1] = _channel(luma, blueness * GREEN_CB + redness * GREEN_CR)
            output[at + blue_at] = _channel(luma, blueness * BLUE_CB)
