"""Tables that step over several symbols at once, for when only their lengths matter.

A skip is a number of bits, and above it a number of coefficients, so skips can be added. The end
of a block counts as a coefficient, and makes the skip negative.
"""

from feedline._formats.jpeg import huffman
from feedline._formats.jpeg.frame import BLOCK_SIZE, TABLE_SLOTS, Frame
from feedline._formats.jpeg.markers import MAX_CODE_LENGTH
from feedline._native.bits import top_bits
from feedline._native.jit import Bytes, Int32s, inlined, routine
from feedline._native.memory import read, write

_WIDEST = 12
_ONE_COEFFICIENT = 1 << 8
_ENDS_BLOCK = -(1 << 31)
_SLOT_WORDS = 2 << _WIDEST  # in a slot, the table for windows of w bits begins at 1 << w

SKIP_WORDS = 2 * TABLE_SLOTS * _SLOT_WORDS


@inlined
def table_of(slot: int) -> int:
    return slot * _SLOT_WORDS + (1 << _WIDEST)


@inlined
def slot_of(table: int) -> int:
    return table // _SLOT_WORDS


@inlined
def skip_at(skips: Int32s, table: int, bits: int) -> int:
    return read(skips, table + top_bits(bits, _WIDEST))


@inlined
def span(skip: int) -> int:
    """The coefficients passed. If they overrun the block, take `single_skip` instead."""
    return skip >> 8 & 0xFFFF


@inlined
def _skip_of(bit_count: int, run: int) -> int:
    if run == huffman.END_OF_BLOCK:
        return bit_count + _ONE_COEFFICIENT + _ENDS_BLOCK
    return bit_count + (run + 1) * _ONE_COEFFICIENT


@inlined
def single_skip(tables: Int32s, slot: int, bits: int) -> int:
    """The skip of one symbol. If this too overruns the block, the data is irregular."""
    entry = huffman.look_up(tables, slot * huffman.TABLE_WORDS, bits)
    return _skip_of(huffman.bit_count(entry), huffman.zero_run(entry))


@routine
def _build_slot(definition: Bytes, is_ac: bool, skips: Int32s) -> None:
    """For each window of bits, the sum over the symbols whose codes lie wholly inside it."""
    for width in range(1 if is_ac else _WIDEST, _WIDEST + 1):
        place, number = 1 << width, 0
        for length in range(1, width + 1):
            for _ in range(definition[length]):
                run, size = huffman.meaning(read(definition, 1 + MAX_CODE_LENGTH + number), is_ac)
                skip = _skip_of(length + size, run)
                count, rest = 1 << (width - length), width - length - size
                if is_ac and rest > 0 and run < BLOCK_SIZE:
                    for start in range(place, place + count, 1 << rest):
                        for tail in range(1 << rest):
                            write(skips, start + tail, skip + read(skips, (1 << rest) + tail))
                else:
                    huffman.fill(skips, place, count, skip)
                place, number = place + count, number + 1
        # A longer code adds nothing to a skip. At the start of one, it must be looked up.
        longer = (BLOCK_SIZE + 1) * _ONE_COEFFICIENT if width == _WIDEST else 0
        huffman.fill(skips, place, (2 << width) - place, longer)


@routine
def build_skips(data: Bytes, frame: Frame, skips: Int32s) -> None:
    used = huffman.used_slots(frame)
    for slot in range(2 * TABLE_SLOTS):
        if used >> slot & 1:
            own = skips[slot * _SLOT_WORDS : (slot + 1) * _SLOT_WORDS]
            _build_slot(data[frame.huffman_at[slot] :], slot >= TABLE_SLOTS, own)
