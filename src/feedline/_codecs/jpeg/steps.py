"""Lookup tables for sequential files that take several symbols at once, with no branch.

A *step* decodes one or two symbols, and a *skip* passes as many as fit its bits. A cursor counts
cells, one for each coefficient of each block, and the cell says which table is next. Near the end
of a block that is one of single symbols, as a full block ends with no symbol of its own. Fields are
bytes, since loading one costs less than shifting it out of a word.
"""

from typing import Any

import numpy as np

from feedline._codecs.jpeg import bitstream
from feedline._codecs.jpeg.bitstream import INVALID, LOOKUP_BITS, TABLE_WORDS, bit_count, zero_run
from feedline._codecs.jpeg.frame import (
    BLOCK_SIZE,
    MAX_CODE_LENGTH,
    MAX_COMPONENTS,
    TABLE_SLOTS,
    Frame,
)
from feedline._native import vector
from feedline._native.jit import Bytes, Int16s, Int32s, Int64s, inlined, routine
from feedline._native.memory import (
    address_of,
    array_at,
    read,
    shift_left,
    top_bits,
    unlikely,
    write,
)

# The last symbol's coefficient is at `(cursor | block_end) + advance - 1`. It is the step's bits,
# read as one number, plus the bias. A step of one symbol has a zero as its first.
_STEP = np.dtype(
    [
        ("advance", np.uint8),
        ("block_end", np.uint8),
        ("first_run", np.uint8),
        ("first_value", np.int8),
        ("bits", np.uint8),
        ("other_bits", np.uint8),  # of a word
        ("bias", np.int16),
    ]
)
Step = Any  # one such record
_BLOCK_END, _FIRST_RUN, _FIRST_VALUE, _BITS, _OTHER_BITS, _BIAS = range(8, 56, 8)  # in its word

_TABLE_SIZE = 1 << LOOKUP_BITS
_SPARE = 2 * 2 * TABLE_SLOTS * _TABLE_SIZE  # after each slot's single steps and pairs
STEP_WORDS = _SPARE + 1
_LONGEST_FIRST_RUN = 3
_TAIL = _LONGEST_FIRST_RUN + 1  # the cells from which a first symbol might fill the block
_LEAST_BYTES_FOR_PAIRS = 4096  # of a file; they take a while to list

# A skip is `advance` and `block_end` too, then its bits, and then the cells that it passes.
SKIP_BITS, _SPAN = 16, 24
_ADVANCE_AND_BITS = 255 << SKIP_BITS | 255
_WINDOW = 12  # bits
_WINDOW_SIZE = 1 << _WINDOW
_LONGEST_SKIP = 15  # cells
# Each component has tables for DC, for single symbols and for several. After those comes room for
# the narrower windows that the last is built from.
_NARROWER = 3 * MAX_COMPONENTS * _WINDOW_SIZE
SKIP_WORDS = _NARROWER + _WINDOW_SIZE

Tables = tuple[Int32s, Any, Any]
"""The Huffman tables, the steps or the skips, and for each cell where its table of those begins."""


@inlined
def _move(run: int) -> int:
    """An invalid symbol misses the start of the next block, which shows that it was one."""
    return BLOCK_SIZE - 1 << _BLOCK_END | 1 + (run == INVALID) if run >= BLOCK_SIZE else run + 1


@inlined
def _step_of(count: int, run: int, bias: int, before: int) -> int:
    move = _move(run) + (before if run < BLOCK_SIZE else 0)
    return move | count << _BITS | (64 - count) << _OTHER_BITS | bias << _BIAS


@inlined
def _single_step(entry: int) -> int:
    return _step_of(bit_count(entry), zero_run(entry), entry >> 16, 0)


@inlined
def _add_pairs(lookup: Int32s, pairs: Int64s) -> None:
    """Where the bits hold all of one symbol, and the code and the sign of the next."""
    start = 0
    while start < _TABLE_SIZE:
        first = read(lookup, start)
        used, run = bit_count(first), zero_run(first)
        left = max(LOOKUP_BITS - used, 0) if used else 0
        prefix = start >> left
        value = np.int16(prefix + (first >> 16))
        if left and run <= _LONGEST_FIRST_RUN and value == np.int8(value):
            own = run << _FIRST_RUN | (value & 255) << _FIRST_VALUE
            for rest in range(1 << left):
                second = read(lookup, rest << used)
                count = bit_count(second)
                is_known = count > 0 and second == read(lookup, ((rest + 1) << used) - 1)
                if is_known and used + count <= bitstream.MAX_SYMBOL_BITS:
                    bias = (second >> 16) - (prefix << count)
                    step = _step_of(used + count, zero_run(second), bias, run + 1)
                    write(pairs, start + rest, step | own)
        start += 1 << left


@routine
def build_steps(frame: Frame, file_bytes: int, tables: Int32s, steps: Int64s) -> None:
    used = bitstream.used_slots(frame)
    for slot in range(2 * TABLE_SLOTS):
        lookup, own = tables[slot * TABLE_WORDS :], steps[2 * slot * _TABLE_SIZE :]
        for place in range(_TABLE_SIZE if used >> slot & 1 else 0):
            write(own, place, _single_step(read(lookup, place)))
        if used >> slot & 1 and slot >= TABLE_SLOTS:
            for place in range(_TABLE_SIZE):
                write(own, _TABLE_SIZE + place, read(own, place))
            if file_bytes >= _LEAST_BYTES_FOR_PAIRS:
                _add_pairs(lookup, own[_TABLE_SIZE:])


@inlined
def _lay_out_component(
    frame: Frame, component: int, tables: tuple[int, int, int], tail: int, table_at: Any
) -> None:
    """In the first MCU. The tables are for DC, for single symbols and for several."""
    first = frame.first_block[component]
    for block in range(first, first + frame.across[component] * frame.down[component]):
        cells = table_at[block * BLOCK_SIZE : (block + 1) * BLOCK_SIZE]
        cells[:] = tables[2]
        cells[0] = tables[0]
        cells[BLOCK_SIZE - tail :] = tables[1]


@inlined
def _repeat_first_mcu(frame: Frame, table_at: Any) -> None:
    period = frame.blocks_per_mcu * BLOCK_SIZE
    for start in range(period, len(table_at), BLOCK_SIZE):
        vector.store(table_at, start, vector.load(table_at, start - period, BLOCK_SIZE))


@routine
def lay_out_steps(frame: Frame, table_at: Int16s) -> None:
    for component in range(frame.components):
        dc, ac = 2 * frame.dc_table[component], 2 * frame.ac_table[component]
        own = dc * _TABLE_SIZE, ac * _TABLE_SIZE, (ac + 1) * _TABLE_SIZE
        _lay_out_component(frame, component, own, _TAIL, table_at)
    _repeat_first_mcu(frame, table_at)


@inlined
def place_of_step(tables: Tables, cursor: int, bits: int) -> tuple[int, int]:
    """Its number among the steps, which holds until the next call, and its count of bits."""
    huffman, steps, table_at = tables
    table = read(table_at, cursor)
    place = table + top_bits(bits, LOOKUP_BITS)
    count = step_at(steps, place).bits
    if unlikely(count == 0):
        entry = bitstream.look_up_long(huffman, (table >> LOOKUP_BITS + 1) * TABLE_WORDS, bits)
        write(steps, _SPARE, _single_step(entry))
        return _SPARE, bit_count(entry)
    return place, np.int64(count)  # type: ignore[return-value]


@inlined
def step_at(steps: Int64s, place: int) -> Step:
    return array_at(address_of(steps), len(steps), _STEP)[np.uint64(place)]


@inlined
def _skip_of(count: int, run: int) -> int:
    return _move(run) | count << SKIP_BITS | (run + 1 if run < BLOCK_SIZE else 1) << _SPAN


@inlined
def _joined(first: int, rest: int) -> int:
    """The first skip alone, if the two would pass too many cells."""
    ends_block = np.int32(rest) & np.int32(255 << _BLOCK_END) != 0
    both = np.int32(rest + (first & ~255 if ends_block else first))
    return both if both < np.int32(_LONGEST_SKIP + 1 << _SPAN) else np.int32(first)  # type: ignore[return-value]


@routine
def _fill_window(definition: Bytes, is_ac: bool, width: int, narrower: Int32s, out: Int32s) -> None:
    """For each window of bits, the skip of its first symbol, or none if the code is longer.

    The rest of the window is looked up in `narrower`, if any. There, w bits begin at `1 << w`.
    """
    place = number = 0
    for length in range(1, width + 1):
        for _ in range(definition[length]):
            run, size = bitstream.meaning(read(definition, 1 + MAX_CODE_LENGTH + number), is_ac)
            skip, count, left = (
                _skip_of(length + size, run),
                1 << (width - length),
                width - length - size,
            )
            if len(narrower) and left > 0 and run < BLOCK_SIZE:
                for rest in range(1 << left):
                    write(out, place + rest, _joined(skip, read(narrower, (1 << left) + rest)))
                for start in range(place + (1 << left), place + count):
                    write(out, start, read(out, place + (start - place & (1 << left) - 1)))
            else:
                for start in range(place, place + count):
                    write(out, start, skip)
            place, number = place + count, number + 1
    out[place : 1 << width] = 0


@routine
def build_skips(data: Bytes, frame: Frame, skips: Int32s, table_at: np.ndarray) -> None:
    """Also lays them out by cell. Chroma's two components usually share theirs."""
    narrower, first = skips[_NARROWER:], 0
    for component in range(frame.components):
        dc, ac = frame.dc_table[component], frame.ac_table[component]
        if component == 0 or (dc, ac) != (
            frame.dc_table[component - 1],
            frame.ac_table[component - 1],
        ):
            first, definition = 3 * component * _WINDOW_SIZE, data[frame.huffman_at[ac] :]
            _fill_window(data[frame.huffman_at[dc] :], False, _WINDOW, narrower[:0], skips[first:])
            _fill_window(definition, True, _WINDOW, narrower[:0], skips[first + _WINDOW_SIZE :])
            for width in range(1, _WINDOW):
                _fill_window(definition, True, width, narrower, narrower[1 << width :])
            _fill_window(definition, True, _WINDOW, narrower, skips[first + 2 * _WINDOW_SIZE :])
        own = first, first + _WINDOW_SIZE, first + 2 * _WINDOW_SIZE
        _lay_out_component(frame, component, own, _LONGEST_SKIP, table_at)
    _repeat_first_mcu(frame, table_at)


@inlined
def after_skip(frame: Frame, tables: Tables, state: int, bits: int) -> tuple[int, int]:
    """The state is a cursor in `SKIP_BITS` bits, and above that a bit position."""
    huffman, skips, table_at = tables
    table = read(table_at, np.uint16(state))
    skip = read(skips, table + top_bits(bits, _WINDOW))
    if unlikely(skip == 0):
        component, kind = divmod(table >> _WINDOW, 3)
        slot = frame.ac_table[component] if kind else frame.dc_table[component]
        entry = bitstream.look_up_long(huffman, slot * TABLE_WORDS, bits)
        skip = _skip_of(bit_count(entry), zero_run(entry))
    moved = (state | skip >> _BLOCK_END & 255) + (skip & _ADVANCE_AND_BITS)
    return moved, shift_left(bits, skip >> SKIP_BITS)
