"""The fixed-point numbers that make pixels equal libjpeg's, on the CPU and on a GPU."""

import numpy as np

from feedline._formats.jpeg.frame import BLOCK_SIDE, BLOCK_SIZE

MID_LEVEL = 128  # grey in luma, and no colour in chroma

_CONSTANT_BITS = 13
_CARRIED_BITS = 2  # kept between the passes of the inverse DCT
FIRST_SHIFT = _CONSTANT_BITS - _CARRIED_BITS
SECOND_SHIFT = _CONSTANT_BITS + _CARRIED_BITS + 3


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
