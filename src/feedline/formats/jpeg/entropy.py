"""Entropy decoding of four rows of MCUs at once.

One stream is a chain of dependent lookups that leaves most of the CPU idle. Four independent ones
fill it, if no step branches on the data. So a lane's only state is a bit position and a cursor,
which counts coefficients across blocks, and the cursor says which table is next.
"""

import numpy as np

from feedline.formats.jpeg import huffman
from feedline.formats.jpeg.bitstream import peek
from feedline.formats.jpeg.checkpoints import position_of, predictor_of
from feedline.formats.jpeg.frame import BLOCK_SIZE, Frame
from feedline.native import vector
from feedline.native.bits import shift_left
from feedline.native.jit import Bytes, Int16s, Int32s, Int64s, inlined, routine, viewing
from feedline.native.memory import read, write

LANES = 4
# A lane's state: its bit position, its cursor, the cursor at which it next has to stop, where its
# coefficients begin, and the restart interval that it is in.
_POSITION, _CURSOR, _STOP, _BASE, _INTERVAL = range(5)
_STATE_WORDS = 5
LANE_WORDS = LANES * _STATE_WORDS


@routine
def lay_out_tables(frame: Frame, table_at: Int16s) -> None:
    """For each cursor, the word at which its Huffman table begins."""
    block = 0
    while block < len(table_at):
        for component in range(frame.components):
            ac_table = frame.ac_table[component] * huffman.TABLE_WORDS
            for _ in range(frame.across[component] * frame.down[component]):
                vector.store(table_at, block, vector.splat(ac_table, np.int16, BLOCK_SIZE))
                write(table_at, block, frame.dc_table[component] * huffman.TABLE_WORDS)
                block += BLOCK_SIZE


@inlined
def _one_symbol(
    bits: int, cursor: int, tables: Int32s, table_at: Int16s, out: Int16s
) -> tuple[int, int]:
    """Store a coefficient. Returns its entry and the next cursor."""
    entry = huffman.look_up(tables, read(table_at, cursor), bits)
    # The end of a block is a zero at its last place, and no run can leave the block.
    place = min(cursor + huffman.zero_run(entry), cursor | (BLOCK_SIZE - 1))
    write(out, place, huffman.coefficient(entry, bits))
    return entry, place + 1


@inlined
def _two_symbols(
    stream: Bytes, position: int, cursor: int, tables: Int32s, table_at: Int16s, out: Int16s
) -> tuple[int, int]:
    bits = peek(stream, position)
    first, cursor = _one_symbol(bits, cursor, tables, table_at, out)
    second, cursor = _one_symbol(shift_left(bits, first), cursor, tables, table_at, out)
    return position + huffman.bit_count(first + second), cursor


@routine
def _run_until_one_stops(
    a: Int64s,
    b: Int64s,
    c: Int64s,
    d: Int64s,
    stream: Bytes,
    tables: Int32s,
    table_at: Int16s,
    out: Int16s,
) -> None:
    """A lane may go one symbol past its stop. That is a DC difference, which is written again."""
    out_a, out_b, out_c, out_d = out[a[_BASE] :], out[b[_BASE] :], out[c[_BASE] :], out[d[_BASE] :]
    bit_a, bit_b, bit_c, bit_d = a[_POSITION], b[_POSITION], c[_POSITION], d[_POSITION]
    at_a, at_b, at_c, at_d = a[_CURSOR], b[_CURSOR], c[_CURSOR], d[_CURSOR]
    while at_a < a[_STOP] and at_b < b[_STOP] and at_c < c[_STOP] and at_d < d[_STOP]:
        bit_a, at_a = _two_symbols(stream, bit_a, at_a, tables, table_at, out_a)
        bit_b, at_b = _two_symbols(stream, bit_b, at_b, tables, table_at, out_b)
        bit_c, at_c = _two_symbols(stream, bit_c, at_c, tables, table_at, out_c)
        bit_d, at_d = _two_symbols(stream, bit_d, at_d, tables, table_at, out_d)
    a[_POSITION], b[_POSITION], c[_POSITION], d[_POSITION] = bit_a, bit_b, bit_c, bit_d
    a[_CURSOR], b[_CURSOR], c[_CURSOR], d[_CURSOR] = at_a, at_b, at_c, at_d


@viewing
def _state(lanes: Int64s, lane: int) -> Int64s:
    return lanes[lane * _STATE_WORDS :]


@viewing
def _at_work(lanes: Int64s, lane: int, rows: int, unfinished: int) -> Int64s:
    """A lane with nothing left repeats another's work, so that one loop serves all cases."""
    has_work = lane < rows and _state(lanes, lane)[_CURSOR] < _state(lanes, lane)[_STOP]
    return _state(lanes, lane if has_work else unfinished)


@routine
def _sum_dc_differences(frame: Frame, checkpoint: int, mcu: int, count: int, out: Int16s) -> None:
    interval = frame.restart_interval
    for component in range(frame.components):
        predictor = predictor_of(checkpoint, component)
        until_restart = interval - mcu % interval if interval else -1
        blocks = frame.across[component] * frame.down[component]
        for number in range(count):
            if until_restart == 0:
                predictor, until_restart = 0, interval
            first = number * frame.blocks_per_mcu + frame.first_block[component]
            for block in range(first, first + blocks):
                predictor += read(out, block * BLOCK_SIZE)
                write(out, block * BLOCK_SIZE, predictor)
            until_restart -= 1


@routine
def decode_rows(
    frame: Frame,
    stream: Bytes,
    starts: Int32s,
    tables: Int32s,
    table_at: Int16s,
    checkpoints: Int64s,
    first_mcu: int,
    mcu_count: int,
    lanes: Int64s,
    out: Int16s,
) -> None:
    """Decode `mcu_count` MCUs from each of up to four checkpoints, one below the other.

    Each row's coefficients, in zigzag order, take as much of `out` as `table_at` is long.
    """
    rows, mcu_size = len(checkpoints), frame.blocks_per_mcu * BLOCK_SIZE
    interval = frame.restart_interval or frame.mcu_rows * frame.mcu_columns
    end = mcu_count * mcu_size
    for index in range(0, rows * len(table_at), BLOCK_SIZE):
        vector.store(out, index, vector.splat(0, np.int16, BLOCK_SIZE))
    for row in range(rows):
        state, mcu = _state(lanes, row), first_mcu + row * frame.mcu_columns
        state[_POSITION] = min(position_of(checkpoints[row]), 8 * starts[len(starts) - 1])
        state[_CURSOR], state[_STOP] = 0, min((interval - mcu % interval) * mcu_size, end)
        state[_BASE], state[_INTERVAL] = row * len(table_at), mcu // interval
    while True:
        unfinished = -1
        for row in range(rows):
            state = _state(lanes, row)
            if state[_STOP] <= state[_CURSOR] and state[_STOP] < end:
                state[_INTERVAL] += 1
                state[_POSITION], state[_CURSOR] = 8 * starts[state[_INTERVAL]], state[_STOP]
                state[_STOP] = min(state[_STOP] + interval * mcu_size, end)
            if state[_CURSOR] < end:
                unfinished = row
        if unfinished < 0:
            break
        a, b = _at_work(lanes, 0, rows, unfinished), _at_work(lanes, 1, rows, unfinished)
        c, d = _at_work(lanes, 2, rows, unfinished), _at_work(lanes, 3, rows, unfinished)
        _run_until_one_stops(a, b, c, d, stream, tables, table_at, out)
    for row in range(rows):
        mcu = first_mcu + row * frame.mcu_columns
        _sum_dc_differences(frame, checkpoints[row], mcu, mcu_count, out[row * len(table_at) :])
