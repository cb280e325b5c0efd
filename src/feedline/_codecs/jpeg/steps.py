"""Lookup tables for sequential files that take one or two symbols at a step, with no branch.

A cursor counts cells, one for each coefficient of each block, and the cell says which table is
next: the DC's, one of pairs, or near the end of the block one of single symbols, as a block that is
full ends with no symbol of its own. A step's fields are bytes, since loading one costs less than
shifting it out of a word.
"""

from typing import Any

import numpy as np

from feedline._codecs.jpeg import bitstream
from feedline._codecs.jpeg.bitstream import INVALID, LOOKUP_BITS, TABLE_WORDS, bit_count, zero_run
from feedline._codecs.jpeg.frame import BLOCK_SIZE, TABLE_SLOTS, Frame
from feedline._native import vector
from feedline._native.jit import Int16s, Int32s, Int64s, inlined, routine
from feedline._native.memory import address_of, array_at, read, top_bits, unlikely, write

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
_BLOCK_END, _FIRST_RUN, _FIRST_VALUE, BITS, _OTHER_BITS, _BIAS = range(8, 56, 8)  # in its word
ADVANCE_AND_BITS = 255 << BITS | 255

_TABLE_SIZE = 1 << LOOKUP_BITS
_SPARE = 2 * 2 * TABLE_SLOTS * _TABLE_SIZE  # after each slot's single steps and pairs
STEP_WORDS = _SPARE + 1
_LONGEST_FIRST_RUN = 3
_TAIL = _LONGEST_FIRST_RUN + 1  # the cells from which a first symbol might fill the block
_LEAST_BYTES_FOR_PAIRS = 4096  # of a file; they take a while to list

Tables = tuple[Int32s, Int64s, Int16s]
"""The Huffman tables, the steps, and for each cell where its table of steps begins."""


@inlined
def _step_of(count: int, run: int, bias: int, before: int) -> int:
    """An invalid symbol misses the start of the next block, which shows that it was one."""
    ends = BLOCK_SIZE - 1 << _BLOCK_END | 1 + (run == INVALID)
    move = ends if run >= BLOCK_SIZE else before + run + 1
    return move | count << BITS | (64 - count) << _OTHER_BITS | bias << _BIAS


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


@routine
def lay_out_tables(frame: Frame, table_at: Int16s) -> None:
    """For whole MCUs."""
    block = 0
    while block < len(table_at):
        for component in range(frame.components):
            singles = 2 * frame.ac_table[component] * _TABLE_SIZE
            for _ in range(frame.across[component] * frame.down[component]):
                pairs = vector.splat(singles + _TABLE_SIZE, np.int16, BLOCK_SIZE)
                vector.store(table_at, block, pairs)
                write(table_at, block, 2 * frame.dc_table[component] * _TABLE_SIZE)
                block += BLOCK_SIZE
                vector.store(table_at, block - _TAIL, vector.splat(singles, np.int16, _TAIL))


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
