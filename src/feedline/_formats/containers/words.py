"""The little-endian numbers that frame records."""

from feedline._native.jit import Bytes, inlined
from feedline._native.memory import read


@inlined
def word_at(data: Bytes, place: int) -> int:
    """Four bytes, without a sign."""
    word = 0
    for byte in range(4):
        word |= read(data, place + byte) << 8 * byte
    return word
