"""A walk over the scans of any Huffman-coded file, which tells whether all their data is there.

libjpeg makes up what is missing, and OpenCV, Pillow and imagecodecs don't report that it did.

A routine that passes blocks gives the bit position after them, or its complement at bad data.
"""

from feedline._codecs.jpeg.bitstream import (
    OPEN,
    ends_soundly,
    few_bits,
    length_before_zeros,
    peek,
    unstuff,
)
from feedline._codecs.jpeg.frame import BLOCK_SIZE, MAX_BLOCKS_PER_MCU, MAX_CODE_LENGTH
from feedline._native.jit import Bytes, Int16s, Int32s, Int64s, Int64Table, inlined, kernel, routine
from feedline._native.memory import (
    count_ones,
    read,
    shift_left,
    top_bits,
    trailing_zeros,
    unlikely,
)

TRUNCATED, CORRUPT = -1, -2

# The kinds of scan. A lossless one is coded as the first pass over DC coefficients is.
SEQUENTIAL, FIRST_DC, LATER_DC, FIRST_AC, LATER_AC = range(5)

# A scan is a row of a table. Its band of coefficients runs from FIRST to LAST, and HISTORY is the
# number of its first block among those of all components.
START, END, KIND, FIRST, LAST, MCUS, INTERVAL, HISTORY, COMPONENTS = range(9)
# Then each component has its blocks in an MCU, and where its two tables are defined.
BLOCKS, DC_TABLE, AC_TABLE = range(9, 12)
COMPONENT_FIELDS, MAX_COMPONENTS = 3, 4
UNUSED = -1

_SHORT_BITS = 10
_LONG_BITS = MAX_CODE_LENGTH - _SHORT_BITS
_SHORT_SIZE, _LONG_SIZE = 1 << _SHORT_BITS, 1 << MAX_CODE_LENGTH
_LOOKUP_SIZE = _SHORT_SIZE + _LONG_SIZE
LOOKUP_WORDS = 2 * MAX_COMPONENTS * _LOOKUP_SIZE
_SYMBOL_BITS = 32  # at most, with its extra bits
OVERRUN_BYTES = (MAX_BLOCKS_PER_MCU + 1) * BLOCK_SIZE * _SYMBOL_BITS // 8

_NO_CODE = 0
_LONGEST_RUN = 15  # with no extra bits it stands for 16 zeros, and a shorter one ends the block
_LARGEST_DC = 16  # symbol: that of a lossless file, which has no extra bits


@routine
def _build_lookup(definition: Bytes, lookup: Int16s) -> None:
    """The length and symbol of the code that some bits start with: short codes, then long ones."""
    lookup[:_SHORT_SIZE] = code = _NO_CODE
    number = MAX_CODE_LENGTH
    for length in range(1, MAX_CODE_LENGTH + 1):
        base, unused = (0, _LONG_BITS) if length <= _SHORT_BITS else (_SHORT_SIZE, 0)
        for _ in range(definition[length - 1]):
            end = min(code + (_LONG_SIZE >> length), _LONG_SIZE)
            entry = length << 8 | read(definition, number)
            lookup[base + (code >> unused) : base + (end >> unused)] = entry
            code, number = end, number + 1
    lookup[_SHORT_SIZE + code : _LOOKUP_SIZE] = _NO_CODE


@inlined
def _symbol(stream: Bytes, position: int, lookup: Int16s) -> tuple[int, int, int]:
    """The length of the next code, or 0; its run of zeros; and its number of extra bits."""
    bits = peek(stream, position)
    entry = read(lookup, top_bits(bits, _SHORT_BITS))
    if unlikely(entry == _NO_CODE):
        entry = read(lookup, _SHORT_SIZE + top_bits(bits, MAX_CODE_LENGTH))
    return entry >> 8, entry >> 4 & 15, entry & 15


@inlined
def _empty_blocks(stream: Bytes, position: int, bits: int) -> int:
    """How many blocks after this one have no new coefficient in the band."""
    return (1 << bits) - 1 + few_bits(stream, position, bits)


@inlined
def _first_ac(stream: Bytes, position: int, lookup: Int16s, scan: Int64s) -> tuple[int, int, int]:
    """Also gives a bit for each coefficient that is not zero, and the empty blocks that follow."""
    has_runs, nonzero = scan[KIND] == FIRST_AC, 0
    place, last = (scan[FIRST], scan[LAST]) if has_runs else (1, BLOCK_SIZE - 1)
    while place <= last:
        length, run, size = _symbol(stream, position, lookup)
        if length == 0 or (size and place + run > last):
            return ~position, 0, 0
        position += length
        if size:
            nonzero |= shift_left(1, place + run)
        elif run < _LONGEST_RUN:
            bits = run if has_runs else 0
            return position + bits, nonzero, _empty_blocks(stream, position, bits)
        position, place = position + size, place + run + 1
    return position, nonzero, 0


@inlined
def _later_ac(
    stream: Bytes, position: int, lookup: Int16s, band: int, known: int
) -> tuple[int, int, int]:
    """A run counts only zeros. Each known coefficient that it passes has one bit of correction."""
    nonzero = known
    while band:
        length, run, size = _symbol(stream, position, lookup)
        if length == 0 or size > 1:
            return ~position, 0, 0
        position += length
        if size == 0 and run < _LONGEST_RUN:
            empty = _empty_blocks(stream, position, run)
            return position + run + count_ones(band & known), nonzero, empty
        zeros = band & ~known
        for _ in range(run):
            zeros &= zeros - 1
        if size:
            if not zeros:
                return ~position, 0, 0
            nonzero |= zeros & -zeros
        rest = band & shift_left(-2, trailing_zeros(zeros)) if zeros else 0
        position, band = position + size + count_ones(band & ~rest & known), rest
    return position, nonzero, 0


@routine
def _pass_mcus(
    stream: Bytes, position: int, end: int, count: int, scan: Int64s, lookups: Int16s
) -> int:
    for _ in range(count):
        for slot in range(scan[COMPONENTS]):
            dc = lookups[2 * slot * _LOOKUP_SIZE :]
            for _ in range(scan[BLOCKS + slot * COMPONENT_FIELDS]):
                if scan[KIND] == LATER_DC:
                    position += 1
                else:
                    length, high, size = _symbol(stream, position, dc)
                    is_valid = length and high << 4 | size <= _LARGEST_DC
                    position = position + length + size if is_valid else ~position
                if scan[KIND] == SEQUENTIAL and position >= 0:
                    position = _first_ac(stream, position, dc[_LOOKUP_SIZE:], scan)[0]
                if not 0 <= position <= end:
                    return position
    return position


@routine
def _pass_band(
    stream: Bytes, position: int, end: int, scan: Int64s, lookup: Int16s, history: Int64s
) -> int:
    """`history` has for each block a bit for each coefficient that earlier scans have set."""
    refines, empty = scan[KIND] == LATER_AC, 0
    band = shift_left(-1, scan[FIRST]) & ~shift_left(-2, scan[LAST])
    for block, known in enumerate(history):
        if empty:
            position, empty = position + refines * count_ones(band & known), empty - 1
        elif refines:
            position, history[block], empty = _later_ac(stream, position, lookup, band, known)
        else:
            position, nonzero, empty = _first_ac(stream, position, lookup, scan)
            history[block] = known | nonzero
        if not 0 <= position <= end:
            break
    return position


@routine
def _walk_scan(
    data: Bytes, scan: Int64s, stream: Bytes, starts: Int32s, lookups: Int16s, history: Int64s
) -> int:
    zeros_are_flat = True
    for table in range(2 * scan[COMPONENTS]):
        start = scan[DC_TABLE + table // 2 * COMPONENT_FIELDS + table % 2]
        if start != UNUSED:
            _build_lookup(data[start:], lookups[table * _LOOKUP_SIZE :])
            zeros_are_flat &= lookups[table * _LOOKUP_SIZE] & 255 == 0
    is_closed = unstuff(data[scan[START] : scan[END]], len(data), stream, starts) != OPEN
    length, position = read(starts, len(starts) - 1), 0
    for number in range(len(starts) - 1):
        position, end = 8 * starts[number], 8 * starts[number + 1]
        first = number * scan[INTERVAL]
        count = min(scan[INTERVAL], scan[MCUS] - first)
        if scan[KIND] >= FIRST_AC:
            blocks = history[scan[HISTORY] + first :][:count]
            position = _pass_band(stream, position, end, scan, lookups[_LOOKUP_SIZE:], blocks)
        else:
            position = _pass_mcus(stream, position, end, count, scan, lookups)
        if not 0 <= position <= end:
            reached = max(position, ~position) + _SYMBOL_BITS
            return TRUNCATED if reached > 8 * length_before_zeros(stream, length) else CORRUPT
    used = (position + 7) >> 3
    is_whole = ends_soundly(stream, used, length, is_closed, zeros_are_flat)
    return length - used if is_whole else TRUNCATED


@kernel(nogil=True)
def walk_scans(
    data: Bytes, scans: Int64Table, stream: Bytes, starts: Int32s, lookups: Int16s, history: Int64s
) -> int:
    """The number of bytes that the last scan has to spare, or TRUNCATED or CORRUPT."""
    spare = 0
    for number in range(len(scans)):
        scan = scans[number]
        intervals = -(-scan[MCUS] // scan[INTERVAL])
        spare = _walk_scan(data, scan, stream, starts[: intervals + 1], lookups, history)
        if spare < 0:
            break
    return spare
