"""The entropy-coded data as bits, and the Huffman codes in it.

Stuffed bytes and restart markers are taken out, so that bits can be addressed by position.
"""

from feedline._codecs.jpeg.frame import BLOCK_SIZE, MAX_CODE_LENGTH, TABLE_SLOTS, Frame
from feedline._native import vector
from feedline._native.jit import Bytes, Int32s, inlined, routine
from feedline._native.memory import (
    read,
    read_big_endian,
    shift_left,
    top_bits,
    trailing_zeros,
    unlikely,
    write,
)

MAX_SYMBOL_BITS = 28  # a code and its extra bits; two fit in one `peek`
OPEN = -1

_STRIDE = 64
_FINAL_ZEROS = 2  # the zero bytes that the last MCU of a whole scan may end in by chance
_HOLE_BYTES = 256
_FIRST_RESTART, _RESTART_CYCLE = 0xD0, 8


@inlined
def peek(stream: Bytes, position: int) -> int:
    """At least 57 bits from a bit position, in the high end of the result."""
    return shift_left(read_big_endian(stream, position >> 3), position & 7)


@inlined
def few_bits(stream: Bytes, position: int, count: int) -> int:
    """From 0 to 32 of them, as a number."""
    return top_bits(peek(stream, position), 32) >> (32 - count)


@inlined
def overrun_bytes(blocks: int) -> int:
    """How far past the data's end the decoding of so many blocks can read, whatever the bits."""
    return (blocks + 1) * BLOCK_SIZE * MAX_SYMBOL_BITS // 8 + _STRIDE


@inlined
def interval_count(frame: Frame) -> int:
    """The runs of MCUs that restart markers separate."""
    mcus = frame.mcu_rows * frame.mcu_columns
    return -(-mcus // frame.restart_interval) if frame.restart_interval else 1


@routine
def unstuff(data: Bytes, wanted: int, stream: Bytes, starts: Int32s) -> int:
    """Copy the scan, or at least `wanted` bytes of it. Returns where a marker ends it, or OPEN.

    `starts` gets the byte at which each interval begins, and then the end of the last.
    Intervals that are not reached are empty.
    """
    source = length = 0
    intervals, marker = 1, OPEN
    starts[0] = 0
    while source < len(data) and length < wanted:
        if source + _STRIDE <= len(data):
            chunk = vector.load(data, source, _STRIDE)
            vector.store(stream, length, chunk)
            escapes = vector.lanes_above(chunk, 0xFE)
            if escapes == 0:
                source, length = source + _STRIDE, length + _STRIDE
                continue
            plain = trailing_zeros(escapes)
            source, length = source + plain, length + plain
        elif read(data, source) != 0xFF:
            write(stream, length, read(data, source))
            source, length = source + 1, length + 1
            continue
        follower = read(data, source + 1) if source + 1 < len(data) else 0xFF
        source += 2
        if follower == 0:
            write(stream, length, 0xFF)
            length += 1
        elif follower == _FIRST_RESTART + (intervals - 1) % _RESTART_CYCLE and intervals + 1 < len(
            starts
        ):
            starts[intervals] = length
            intervals += 1
        elif follower == 0xFF:  # a fill byte
            source -= 1
        else:
            marker = source - 2
            break
    for interval in range(intervals, len(starts)):
        starts[interval] = length
    return marker


@inlined
def length_before_zeros(stream: Bytes, length: int) -> int:
    while length and read(stream, length - 1) == 0:
        length -= 1
    return length


@routine
def ends_soundly(
    stream: Bytes, used: int, length: int, is_closed: bool, zeros_are_flat: bool
) -> bool:
    """Whether a scan whose blocks take `used` of its `length` bytes was all there.

    A download that stops leaves zeros, and those are valid codes. But they give a different number
    of blocks than the data did, so the scan no longer ends with its last byte.
    """
    if used == length and is_closed:
        return True
    written = length_before_zeros(stream, length)
    if used > written:
        are_few = used - written <= _FINAL_ZEROS
        return are_few or zeros_are_flat if used == length else are_few and is_closed
    run = 0
    for place in range(used if used < written else 0):
        run = 0 if read(stream, place) else run + 1
        if run == _HOLE_BYTES:
            return False
    return True


# Lookup tables that turn the next bits into a whole symbol.
#
# An entry says how many bits the code and its extra bits take, how many zeros come first, and a
# bias. Those bits, read as one number, plus the bias give the coefficient, with no test of its
# sign.

LOOKUP_BITS = 10
# As a run of zeros, longer than any block. A progressive file adds to it the number of bits that
# count the empty blocks after this one.
END_OF_BLOCK = 127
INVALID = 255

_NOT_IN_LOOKUP = 0
_INVALID_ENTRY = 1 | INVALID << 8
_SIXTEEN_ZEROS = 0xF0
_MAX_EXTRA_BITS = MAX_SYMBOL_BITS - MAX_CODE_LENGTH

# A table is the lookup, and then three parts for longer codes: by length, the first code past that
# length (widened to 16 bits) and the distance from a code to its entry; then an entry a symbol.
_LIMITS = 1 << LOOKUP_BITS
_DISTANCES = _LIMITS + MAX_CODE_LENGTH
_SYMBOLS = _DISTANCES + MAX_CODE_LENGTH
TABLE_WORDS = _SYMBOLS + 2 * 256
ALL_TABLE_WORDS = 2 * TABLE_SLOTS * TABLE_WORDS


@inlined
def bit_count(entry: int) -> int:
    return entry & 255


@inlined
def zero_run(entry: int) -> int:
    return entry >> 8 & 255


@inlined
def coefficient(entry: int, bits: int) -> int:
    """Only its low 16 bits are right."""
    return top_bits(bits, entry) + (entry >> 16)


@inlined
def look_up(tables: Int32s, table: int, bits: int) -> int:
    """The entry for the symbol at the top of `bits`, in the table that begins at that word."""
    entry = read(tables, table + top_bits(bits, LOOKUP_BITS))
    return look_up_long(tables, table, bits) if unlikely(entry == _NOT_IN_LOOKUP) else entry


@inlined
def look_up_long(tables: Int32s, table: int, bits: int) -> int:
    limits = vector.load(tables, table + _LIMITS, MAX_CODE_LENGTH)
    length = 1 + trailing_zeros(vector.lanes_above(limits, top_bits(bits, MAX_CODE_LENGTH)))
    if length > MAX_CODE_LENGTH:
        return _INVALID_ENTRY
    distance = read(tables, table + _DISTANCES + length - 1)
    return read(tables, table + distance + top_bits(bits, length + 1))


@inlined
def meaning(symbol: int, is_ac: bool) -> tuple[int, int]:
    """A symbol's run of zeros, and its number of extra bits."""
    run, size = (symbol >> 4, symbol & 15) if is_ac else (0, symbol)
    if size > _MAX_EXTRA_BITS:
        return INVALID, 0
    ends_block = is_ac and size == 0 and symbol != _SIXTEEN_ZEROS
    return END_OF_BLOCK + run if ends_block else run, size


@inlined
def _fill(array: Int32s, start: int, count: int, value: int) -> None:
    for index in range(start, start + count):
        write(array, index, value)


@routine
def build_table(definition: Bytes, is_ac: bool, table: Int32s) -> None:
    code = number = filled = 0
    for length in range(1, MAX_CODE_LENGTH + 1):
        table[_DISTANCES + length - 1] = _SYMBOLS + 2 * (number - code)
        for _ in range(definition[length]):
            run, size = meaning(read(definition, 1 + MAX_CODE_LENGTH + number), is_ac)
            # The first extra bit is the sign, so each code has an entry for either.
            for is_positive in range(2):
                bias = -(code << size) - (0 if is_positive else (1 << size) - 1)
                entry = (length + size) | run << 8 | bias << 16
                write(table, _SYMBOLS + 2 * number + is_positive, entry)
                if length < LOOKUP_BITS:
                    _fill(table, filled, 1 << (LOOKUP_BITS - length - 1), entry)
                    filled += 1 << (LOOKUP_BITS - length - 1)
            code, number = code + 1, number + 1
        table[_LIMITS + length - 1] = code << (MAX_CODE_LENGTH - length)
        code *= 2
    _fill(table, filled, _LIMITS - filled, _NOT_IN_LOOKUP)


@inlined
def used_slots(frame: Frame) -> int:
    """A bit for each slot whose table some component uses."""
    used = 0
    for component in range(frame.components):
        used |= 1 << frame.dc_table[component] | 1 << frame.ac_table[component]
    return used


@routine
def build_tables(data: Bytes, frame: Frame, tables: Int32s) -> None:
    """Build each table that a component uses, at its slot times `TABLE_WORDS`."""
    used = used_slots(frame)
    for slot in range(2 * TABLE_SLOTS):
        if used >> slot & 1:
            table = tables[slot * TABLE_WORDS : (slot + 1) * TABLE_WORDS]
            build_table(data[frame.huffman_at[slot] :], slot >= TABLE_SLOTS, table)
