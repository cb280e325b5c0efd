"""The accurate integer inverse DCT, on two blocks side by side.

It is the factorization of Loeffler, Ligtenberg and Moschytz, with the 13-bit constants and the two
roundings that make its results equal libjpeg's.
"""

import numpy as np

from feedline.formats.jpeg.frame import BLOCK_SIDE, BLOCK_SIZE
from feedline.native import vector
from feedline.native.jit import Bytes, Int16s, inlined, routine
from feedline.native.vector import Vector

_CONSTANT_BITS = 13
_CARRIED_BITS = 2  # kept between the passes
_FIRST_SHIFT = _CONSTANT_BITS - _CARRIED_BITS
_SECOND_SHIFT = _CONSTANT_BITS + _CARRIED_BITS + 3
_MID_GREY = 128


def _fixed(*terms: int) -> int:
    """The sum of sqrt(2) cos(k pi / 16) over the terms k; a negative term is subtracted."""
    total = sum(np.sign(k) * np.sqrt(2) * np.cos(abs(k) * np.pi / 16) for k in terms)
    return round(total * (1 << _CONSTANT_BITS))


_EVEN_SHARED, _EVEN_2, _EVEN_6 = _fixed(6), _fixed(2, -6), _fixed(-2, -6)
_ODD_SHARED = _fixed(3)
_ODD_1, _ODD_3 = _fixed(1, 3, -5, -7), _fixed(1, 3, 5, -7)
_ODD_5, _ODD_7 = _fixed(1, 3, -5, 7), _fixed(-1, 3, 5, -7)
_ODD_1_7, _ODD_3_5 = _fixed(7, -3), _fixed(-1, -3)
_ODD_3_7, _ODD_1_5 = _fixed(-3, -5), _fixed(5, -3)


def _zigzag_places() -> list[int]:
    """For each coefficient in row order, its place in the order of the file."""
    cells = [divmod(number, BLOCK_SIDE) for number in range(BLOCK_SIZE)]
    path = sorted(cells, key=lambda cell: (sum(cell), cell[0] if sum(cell) % 2 else cell[1]))
    return [path.index(cell) for cell in cells]


def _in_each_block(*picks: int) -> Vector:
    """A shuffle of two rows of two blocks. Picks from 8 up are from the second row."""
    return vector.shuffler(lambda _: [block + p + p // 8 * 8 for block in (0, 8) for p in picks])


def _row_of_both(row: int) -> Vector:
    return vector.shuffler(lambda _: [block + 8 * row + x for block in (0, 64) for x in range(8)])


_unzigzag = vector.shuffler(lambda _: _zigzag_places())
_row0, _row1, _row2, _row3, _row4, _row5, _row6, _row7 = map(_row_of_both, range(BLOCK_SIDE))
_low_singles = _in_each_block(0, 8, 1, 9, 4, 12, 5, 13)
_high_singles = _in_each_block(2, 10, 3, 11, 6, 14, 7, 15)
_low_pairs = _in_each_block(0, 1, 8, 9, 4, 5, 12, 13)
_high_pairs = _in_each_block(2, 3, 10, 11, 6, 7, 14, 15)
_low_halves = _in_each_block(0, 1, 2, 3, 8, 9, 10, 11)
_high_halves = _in_each_block(4, 5, 6, 7, 12, 13, 14, 15)

Rows = tuple[Vector, ...]  # eight of them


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
    left = _low_halves(a, e), _low_halves(b, f), _low_halves(c, g), _low_halves(d, h)
    right = _high_halves(a, e), _high_halves(b, f), _high_halves(c, g), _high_halves(d, h)
    return left + right


@inlined
def _transform_columns(rows: Rows, offset: int, shift: int) -> Rows:
    """The 8-point transform of every lane, plus `offset`, rounded to lose `shift` bits."""
    x0, x1, x2, x3, x4, x5, x6, x7 = rows
    constant = (offset << shift) + (1 << (shift - 1))
    level = ((x0 + x4) << _CONSTANT_BITS) + constant
    slope = ((x0 - x4) << _CONSTANT_BITS) + constant
    shared = (x2 + x6) * _EVEN_SHARED
    outer, inner = shared + x2 * _EVEN_2, shared + x6 * _EVEN_6
    even0, even1, even2, even3 = level + outer, slope + inner, slope - inner, level - outer

    shared = (x1 + x3 + x5 + x7) * _ODD_SHARED
    of_1_7, of_3_5 = (x1 + x7) * _ODD_1_7, (x3 + x5) * _ODD_3_5
    of_3_7, of_1_5 = (x3 + x7) * _ODD_3_7 + shared, (x1 + x5) * _ODD_1_5 + shared
    odd0, odd1 = x1 * _ODD_1 + of_1_7 + of_1_5, x3 * _ODD_3 + of_3_5 + of_3_7
    odd2, odd3 = x5 * _ODD_5 + of_3_5 + of_1_5, x7 * _ODD_7 + of_1_7 + of_3_7
    return (
        (even0 + odd0) >> shift,
        (even1 + odd1) >> shift,
        (even2 + odd2) >> shift,
        (even3 + odd3) >> shift,
        (even3 - odd3) >> shift,
        (even2 - odd2) >> shift,
        (even1 - odd1) >> shift,
        (even0 - odd0) >> shift,
    )


@inlined
def _dequantized(coefficients: Int16s, start: int, steps: Vector) -> Vector:
    block = vector.load(coefficients, start, BLOCK_SIZE) * steps
    return _unzigzag(block, block)


@inlined
def _wide(row: Vector) -> Vector:
    return vector.convert(row, np.int32)


@inlined
def _store_row(plane: Bytes, place: int, row: Vector) -> None:
    vector.store(plane, place, vector.convert(vector.clamp(row, 0, 255), np.uint8))


@routine
def invert_blocks(
    coefficients: Int16s,
    quantizer: Int16s,
    first: int,
    count: int,
    across: int,
    mcu_size: int,
    plane: Bytes,
    stride: int,
) -> None:
    """Turn a row of one component's blocks into samples. An odd count writes a block too many.

    Of each `mcu_size` coefficients, the first `across` blocks are the row's.
    """
    steps = vector.load(quantizer, 0, BLOCK_SIZE)
    paired = across - 1
    for block in range(first, first + count, 2):
        left = (block >> paired) * mcu_size + (block & paired) * BLOCK_SIZE
        right = ((block + 1) >> paired) * mcu_size + ((block + 1) & paired) * BLOCK_SIZE
        a, b = _dequantized(coefficients, left, steps), _dequantized(coefficients, right, steps)
        top = _wide(_row0(a, b)), _wide(_row1(a, b)), _wide(_row2(a, b)), _wide(_row3(a, b))
        rest = _wide(_row4(a, b)), _wide(_row5(a, b)), _wide(_row6(a, b)), _wide(_row7(a, b))
        rows = _transpose(_transform_columns(top + rest, 0, _FIRST_SHIFT))
        rows = _transpose(_transform_columns(rows, _MID_GREY, _SECOND_SHIFT))
        for y in range(BLOCK_SIDE):
            _store_row(plane, (block - first) * BLOCK_SIDE + y * stride, rows[y])
