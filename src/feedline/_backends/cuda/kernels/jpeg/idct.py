"""The accurate integer inverse DCT, a block for each thread.

Values are cut to 16 bits where the CPU's are, so even absurd coefficients give the same levels,
and no sum leaves 32 bits. Numba widens integers to 64, and the casts let the compiler undo that.
"""

from typing import Any

import numpy as np

from feedline._backends.cuda.kernels.jpeg.layout import (
    BLOCK_COLUMNS,
    BLOCK_WORDS,
    BLOCKS,
    CELL_BITS,
    COMPONENTS,
    FIRST_BLOCK,
    PLANES_AT,
    SLOT,
    TILE_BLOCKS,
    TILE_WORDS,
    WORD_BYTES,
    WORD_CELLS,
)
from feedline._devices.dialect import cuda, device_kernel, device_routine
from feedline._formats.jpeg.arithmetic import (
    FIRST_SHIFT,
    HIGH_ODD,
    INNER,
    LEVEL,
    LOW_ODD,
    MID_LEVEL,
    OUTER,
    SECOND_SHIFT,
    SLOPE,
    zigzag_places,
)
from feedline._formats.jpeg.frame import BLOCK_SIDE, BLOCK_SIZE, MAX_COMPONENTS

_IN_ROW_ORDER = np.argsort(zigzag_places()).astype(np.uint8)  # for each place in the file's order
_LEVEL_BITS = 8
_MAX_LEVEL = (1 << _LEVEL_BITS) - 1


@device_routine
def clamped(level: Any) -> Any:
    return min(max(np.int32(level), np.int32(0)), np.int32(_MAX_LEVEL))


@device_routine
def row_and_column(item: Any, width: Any) -> Any:
    """In 32 bits, where a GPU divides much faster. No image has more pixels than those hold."""
    number, columns = np.uint32(item), np.uint32(width)
    return np.int32(number // columns), np.int32(number % columns)


@device_routine
def _dequantize(slots: Any, first_word: int, quantizers: Any, first_step: int, cells: Any) -> None:
    for word in range(BLOCK_WORDS):
        four_cells = slots[first_word + word * TILE_BLOCKS]
        for cell in range(WORD_CELLS):
            place = word * WORD_CELLS + cell
            coefficient = np.int32(np.int16(four_cells >> (cell * CELL_BITS)))
            step = np.int32(quantizers[first_step + place])
            cells[_IN_ROW_ORDER[place]] = np.int16(coefficient * step)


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
def invert_blocks(images: Any, planes: Any, quantizers: Any, slots: Any, level_words: Any) -> None:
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
            tile = image[SLOT] // WORD_BYTES + block // TILE_BLOCKS * TILE_WORDS
            _dequantize(slots, tile + block % TILE_BLOCKS, quantizers, plane * BLOCK_SIZE, cells)
            for x in range(BLOCK_SIDE):
                _transform(cells, x, BLOCK_SIDE, 0, FIRST_SHIFT)
            for y in range(BLOCK_SIDE):
                _transform(cells, y * BLOCK_SIDE, 1, MID_LEVEL, SECOND_SHIFT)
            columns = planes[plane, BLOCK_COLUMNS]
            _, column = row_and_column(block - planes[plane, FIRST_BLOCK], columns)
            row_at = image[PLANES_AT] // WORD_BYTES + (block - np.int64(column)) * BLOCK_SIDE
            _store(cells, level_words, row_at + column, columns)
