"""The accurate integer DCT and its inverse, on four blocks side by side.

It is the factorization of Loeffler, Ligtenberg and Moschytz, with the 13-bit constants and the two
roundings that make its results equal libjpeg's. Values are 16 bits wide between the steps, and
each product is a weighted sum of a pair, which most CPUs do in one instruction.
"""

import numpy as np

from feedline._codecs.jpeg.frame import BLOCK_SIDE, BLOCK_SIZE
from feedline._native import vector
from feedline._native.jit import Bytes, Float32s, Int16s, inlined, routine
from feedline._native.memory import address_of, array_at, stack_words
from feedline._native.vector import Vector

MID_LEVEL = 128  # grey in luma, and no colour in chroma

_CONSTANT_BITS = 13
_CARRIED_BITS = 2  # kept between the passes
FIRST_SHIFT = _CONSTANT_BITS - _CARRIED_BITS
_GAIN_BITS = 3  # of two passes
_FORWARD_SHIFT = _CONSTANT_BITS + _CARRIED_BITS
SECOND_SHIFT = _FORWARD_SHIFT + _GAIN_BITS


def _fixed(*terms: int) -> int:
    """The sum of sqrt(2) cos(k pi / 16) over the terms k; a negative term is subtracted."""
    total = sum(np.sign(k) * np.sqrt(2) * np.cos(abs(k) * np.pi / 16) for k in terms)
    return round(total * (1 << _CONSTANT_BITS))


# The factorization's constants, named for the inputs that they multiply.
_ONE, _EVEN, _ODD = 1 << _CONSTANT_BITS, _fixed(6), _fixed(3)
_OF_2, _OF_6 = _fixed(2, -6), _fixed(-2, -6)
_OF_1, _OF_3 = _fixed(1, 3, -5, -7), _fixed(1, 3, 5, -7)
_OF_5, _OF_7 = _fixed(1, 3, -5, 7), _fixed(-1, 3, 5, -7)
_OF_1_7, _OF_3_5, _OF_3_7, _OF_1_5 = _fixed(7, -3), _fixed(-1, -3), _fixed(-3, -5), _fixed(5, -3)

# Multiplied out, they weigh inputs (0, 4), inputs (2, 6), and inputs (1, 3) with (5, 7).
LEVEL, SLOPE = (_ONE, _ONE), (_ONE, -_ONE)
OUTER, INNER = (_EVEN + _OF_2, _EVEN), (_EVEN, _EVEN + _OF_6)
LOW_ODD = (
    (_ODD + _OF_1 + _OF_1_7 + _OF_1_5, _ODD),
    (_ODD, _ODD + _OF_3 + _OF_3_5 + _OF_3_7),
    (_ODD + _OF_1_5, _ODD + _OF_3_5),
    (_ODD + _OF_1_7, _ODD + _OF_3_7),
)
HIGH_ODD = (
    (_ODD + _OF_1_5, _ODD + _OF_1_7),
    (_ODD + _OF_3_5, _ODD + _OF_3_7),
    (_ODD + _OF_5 + _OF_3_5 + _OF_1_5, _ODD),
    (_ODD, _ODD + _OF_7 + _OF_1_7 + _OF_3_7),
)

# What upsampling adds before it shifts, at an even place and at an odd one.
ROUNDING_DOWN, ROUNDING_ACROSS, ROUNDING_BOTH_WAYS = (1, 2), (4, 8), (8, 7)

COLOR_BITS = 16
COLOR_HALF = 1 << (COLOR_BITS - 1)
RED_CR, GREEN_CB, GREEN_CR, BLUE_CB = (
    round(factor * (1 << COLOR_BITS)) for factor in (1.402, -0.34414, -0.71414, 1.772)
)


def zigzag_places() -> list[int]:
    """For each coefficient in row order, its place in the order of the file."""
    cells = [divmod(number, BLOCK_SIDE) for number in range(BLOCK_SIZE)]
    path = sorted(cells, key=lambda cell: (sum(cell), cell[0] if sum(cell) % 2 else cell[1]))
    return [path.index(cell) for cell in cells]


BLOCKS_AT_ONCE = 4
_ROW = BLOCKS_AT_ONCE * BLOCK_SIDE
_CELL_WORDS = BLOCK_SIDE * _ROW * 2 // 8

_level, _slope = vector.pair_weigher(*LEVEL), vector.pair_weigher(*SLOPE)
_outer, _inner = vector.pair_weigher(*OUTER), vector.pair_weigher(*INNER)
_low0, _low1, _low2, _low3 = (vector.pair_weigher(*pair) for pair in LOW_ODD)
_high0, _high1, _high2, _high3 = (vector.pair_weigher(*pair) for pair in HIGH_ODD)


def _rows_unzigzagged(first: int) -> Vector:
    return vector.shuffler(lambda _: zigzag_places()[8 * first : 8 * first + 32])


def _rows_of_both(*rows: int) -> Vector:
    """A shuffle that picks whole rows of eight lanes."""
    return vector.shuffler(lambda _: [8 * row + x for row in rows for x in range(8)])


def _in_each_block(*picks: int) -> Vector:
    """A shuffle of two rows of every block. Picks from 8 up are from the second row."""
    return vector.shuffler(
        lambda lanes: [
            block + p % 8 + p // 8 * lanes for block in range(0, lanes, 8) for p in picks
        ]
    )


_upper_rows, _lower_rows = _rows_unzigzagged(0), _rows_unzigzagged(4)
_first_twos, _last_twos = _rows_of_both(0, 1, 4, 5), _rows_of_both(2, 3, 6, 7)
_even_rows, _odd_rows = _rows_of_both(0, 2, 4, 6), _rows_of_both(1, 3, 5, 7)
_low_singles = _in_each_block(0, 8, 1, 9, 2, 10, 3, 11)
_high_singles = _in_each_block(4, 12, 5, 13, 6, 14, 7, 15)
_low_pairs = _in_each_block(0, 1, 8, 9, 2, 3, 10, 11)
_high_pairs = _in_each_block(4, 5, 12, 13, 6, 7, 14, 15)
_low_halves = _in_each_block(0, 1, 2, 3, 8, 9, 10, 11)
_high_halves = _in_each_block(4, 5, 6, 7, 12, 13, 14, 15)
_for_each_block = vector.shuffler(lambda lanes: list(range(lanes)) * BLOCKS_AT_ONCE)
# The low 16 bits of each 32, from a block's first four columns and then its last four.
_narrow_and_rejoin = vector.shuffler(
    lambda lanes: [
        b + x + half for b in range(0, lanes, 8) for half in (0, lanes) for x in (0, 2, 4, 6)
    ]
)

Rows = tuple[Vector, ...]


@inlined
def _gather_rows(a: Vector, b: Vector, c: Vector, d: Vector) -> Rows:
    """From four rows of each of four blocks to four rows that span the blocks."""
    ab, cd = _first_twos(a, b), _first_twos(c, d)
    first = _even_rows(ab, cd), _odd_rows(ab, cd)
    ab, cd = _last_twos(a, b), _last_twos(c, d)
    last = _even_rows(ab, cd), _odd_rows(ab, cd)
    return first + last


@inlined
def _transpose_quarters(a: Vector, b: Vector, c: Vector, d: Vector) -> Rows:
    ab_low, ab_high = _low_singles(a, b), _high_singles(a, b)
    cd_low, cd_high = _low_singles(c, d), _high_singles(c, d)
    return (
        _low_pairs(ab_low, cd_low),
        _high_pairs(ab_low, cd_low),
        _low_pairs(ab_high, cd_high),
        _high_pairs(ab_high, cd_high),
    )


@inlined
def _transpose(rows: Rows) -> Rows:
    a, b, c, d = _transpose_quarters(rows[0], rows[1], rows[2], rows[3])
    e, f, g, h = _transpose_quarters(rows[4], rows[5], rows[6], rows[7])
    left = _low_halves(a, e), _high_halves(a, e), _low_halves(b, f), _high_halves(b, f)
    right = _low_halves(c, g), _high_halves(c, g), _low_halves(d, h), _high_halves(d, h)
    return left + right


@inlined
def _butterflies(x04: Vector, x26: Vector, x13: Vector, x57: Vector, constant: int) -> Rows:
    """The 8-point transform of interleaved inputs, in 32 bits."""
    level, slope = _level(x04) + constant, _slope(x04) + constant
    outer, inner = _outer(x26), _inner(x26)
    even0, even1, even2, even3 = level + outer, slope + inner, slope - inner, level - outer
    odd0, odd1 = _low0(x13) + _high0(x57), _low1(x13) + _high1(x57)
    odd2, odd3 = _low2(x13) + _high2(x57), _low3(x13) + _high3(x57)
    first = even0 + odd0, even1 + odd1, even2 + odd2, even3 + odd3
    last = even3 - odd3, even2 - odd2, even1 - odd1, even0 - odd0
    return first + last


@inlined
def _narrowed(low: Vector, high: Vector, shift: int) -> Vector:
    left, right = (
        vector.reinterpret(low >> shift, np.int16),
        vector.reinterpret(high >> shift, np.int16),
    )
    return _narrow_and_rejoin(left, right)


@inlined
def _all_narrowed(low: Rows, high: Rows, shift: int) -> Rows:
    return (
        _narrowed(low[0], high[0], shift),
        _narrowed(low[1], high[1], shift),
        _narrowed(low[2], high[2], shift),
        _narrowed(low[3], high[3], shift),
        _narrowed(low[4], high[4], shift),
        _narrowed(low[5], high[5], shift),
        _narrowed(low[6], high[6], shift),
        _narrowed(low[7], high[7], shift),
    )


@inlined
def _transform_columns(rows: Rows, offset: int, shift: int) -> Rows:
    """The transform of every lane, plus `offset`, rounded to lose `shift` bits."""
    x0, x1, x2, x3, x4, x5, x6, x7 = rows
    constant = (offset << shift) + (1 << (shift - 1))
    x04, x26 = _low_singles(x0, x4), _low_singles(x2, x6)
    low = _butterflies(x04, x26, _low_singles(x1, x3), _low_singles(x5, x7), constant)
    x04, x26 = _high_singles(x0, x4), _high_singles(x2, x6)
    high = _butterflies(x04, x26, _high_singles(x1, x3), _high_singles(x5, x7), constant)
    return _all_narrowed(low, high, shift)


@inlined
def _store_inverse(rows: Rows, plane: Bytes, start: int, stride: int) -> None:
    rows = _transpose(_transform_columns(rows, 0, FIRST_SHIFT))
    rows = _transpose(_transform_columns(rows, MID_LEVEL, SECOND_SHIFT))
    for y in range(BLOCK_SIDE):
        levels = vector.convert(vector.clamp(rows[y], 0, 255), np.uint8)
        vector.store(plane, start + y * stride, levels)


@inlined
def _dequantized(cells: Int16s, steps: Vector, block: int, across: int, mcu_cells: int) -> Rows:
    """A block's upper and lower four rows."""
    start = (block >> (across - 1)) * mcu_cells + (block & (across - 1)) * BLOCK_SIZE
    values = vector.load(cells, start, BLOCK_SIZE) * steps
    return _upper_rows(values, values), _lower_rows(values, values)


@routine
def invert_blocks(
    cells: Int16s,
    quantizer: Int16s,
    first: int,
    count: int,
    across: int,
    mcu_cells: int,
    plane: Bytes,
    stride: int,
) -> None:
    """Turn a row of one component's blocks into samples. The count is rounded up to fours.

    Of each `mcu_cells` coefficients, the first `across` blocks, 1 or 2, are the row's.
    """
    steps = vector.load(quantizer, 0, BLOCK_SIZE)
    for block in range(first, first + count, BLOCKS_AT_ONCE):
        a = _dequantized(cells, steps, block, across, mcu_cells)
        b = _dequantized(cells, steps, block + 1, across, mcu_cells)
        c = _dequantized(cells, steps, block + 2, across, mcu_cells)
        d = _dequantized(cells, steps, block + 3, across, mcu_cells)
        rows = _gather_rows(a[0], b[0], c[0], d[0]) + _gather_rows(a[1], b[1], c[1], d[1])
        _store_inverse(rows, plane, (block - first) * BLOCK_SIDE, stride)


@inlined
def _frequencies(sums: Vector, slopes: Vector, near: Vector, far: Vector, half: int) -> Rows:
    """The inverse's weights serve, as its odd part is symmetric."""
    low = _level(sums) + half, _low0(near) + _high0(far) + half
    low_middle = _outer(slopes) + half, _low1(near) + _high1(far) + half
    high_middle = _slope(sums) + half, _low2(near) + _high2(far) + half
    high = _inner(slopes) + half, _low3(near) + _high3(far) + half
    return low + low_middle + high_middle + high


@inlined
def _forward_columns(rows: Rows, shift: int) -> Rows:
    x0, x1, x2, x3, x4, x5, x6, x7 = rows
    s0, s1, s2, s3, half = x0 + x7, x1 + x6, x2 + x5, x3 + x4, 1 << (shift - 1)
    a, b, c, d = s0 + s3, s1 + s2, s0 - s3, s1 - s2
    e, f, g, h = x0 - x7, x1 - x6, x2 - x5, x3 - x4
    sums, slopes = _low_singles(a, b), _low_singles(c, d)
    low = _frequencies(sums, slopes, _low_singles(e, f), _low_singles(g, h), half)
    sums, slopes = _high_singles(a, b), _high_singles(c, d)
    high = _frequencies(sums, slopes, _high_singles(e, f), _high_singles(g, h), half)
    return _all_narrowed(low, high, shift)


@inlined
def _rows_at(cells: Int16s) -> Rows:
    a, b = vector.load(cells, 0, _ROW), vector.load(cells, _ROW, _ROW)
    c, d = vector.load(cells, 2 * _ROW, _ROW), vector.load(cells, 3 * _ROW, _ROW)
    e, f = vector.load(cells, 4 * _ROW, _ROW), vector.load(cells, 5 * _ROW, _ROW)
    g, h = vector.load(cells, 6 * _ROW, _ROW), vector.load(cells, 7 * _ROW, _ROW)
    return a, b, c, d, e, f, g, h


@inlined
def _nearest_multiples(coefficients: Vector, steps: Vector) -> Vector:
    """Ties go away from zero. A quotient is too far from any other tie for float32 to blur it."""
    values = vector.convert(coefficients, np.float32) * (1 / (1 << _GAIN_BITS))
    beyond = vector.where_less(values, 0, steps * -0.5, steps * 0.5)
    return vector.convert((values + beyond) / steps, np.int16) * vector.convert(steps, np.int16)


@routine
def quantize(plane: Bytes, stride: int, quantizer: Float32s) -> None:
    """Leave a plane of whole blocks as a decoder would find it. The steps are in row order."""
    cells = array_at(address_of(stack_words(_CELL_WORDS)), BLOCK_SIDE * _ROW, np.int16)
    for top in range(0, len(plane), BLOCK_SIDE * stride):
        for start in range(top, top + stride, _ROW):
            for y in range(BLOCK_SIDE):
                levels = vector.convert(vector.load(plane, start + y * stride, _ROW), np.int16)
                vector.store(cells, y * _ROW, levels - MID_LEVEL)
            rows = _forward_columns(_transpose(_rows_at(cells)), FIRST_SHIFT)
            rows = _forward_columns(_transpose(rows), _FORWARD_SHIFT)
            for y in range(BLOCK_SIDE):
                own = vector.load(quantizer, y * BLOCK_SIDE, BLOCK_SIDE)
                vector.store(
                    cells, y * _ROW, _nearest_multiples(rows[y], _for_each_block(own, own))
                )
            _store_inverse(_rows_at(cells), plane, start, stride)
