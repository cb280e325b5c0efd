"""The first pass over a file: check all of its entropy-coded data, and note the checkpoints."""

import numpy as np

from feedline._codecs.jpeg import bitstream
from feedline._codecs.jpeg.bitstream import ends_soundly, peek
from feedline._codecs.jpeg.entropy import predictor_fits, with_predictor
from feedline._codecs.jpeg.frame import BLOCK_SIZE, MAX_BLOCKS_PER_MCU, MAX_COMPONENTS, Frame
from feedline._codecs.jpeg.steps import (
    ADVANCE_AND_BITS,
    BITS,
    Tables,
    lay_out_tables,
    place_of_step,
    step_at,
)
from feedline._native.jit import Bytes, Int32s, Int64s, hot_loop, inlined, routine
from feedline._native.memory import ALIGNMENT, carve, read, shift_left, stack_words, write

# Guesses at where blocks begin, made in four parts of a file at once.
#
# Each scout starts at an arbitrary bit, as if an MCU began there. Huffman codes resynchronize, so
# it soon falls in step with the real blocks. Its marks say only this: if such a block begins at one
# mark, it is sound and ends at the next. The survey trusts a mark only when it gets there itself.
#
# A scout's state is one word: a cursor, and above it a bit position. It goes a leg at a time.

_SCOUTS = 4
_UNSOUND = -1  # in place of the mark after a block that is irregular
LEG_BLOCKS = 96  # whole MCUs of any kind
_LEG_CELLS = LEG_BLOCKS * BLOCK_SIZE
_LEG_ROOM = LEG_BLOCKS + 24  # for what a scout passes before it stops, and again whole MCUs
_CURSOR = (1 << BITS) - 1
_SHORTEST_INTERVAL = 32  # MCUs; a restart marker throws a scout out of step for some
_SCRATCH_PARTS = 4


@inlined
def _marks_per_scout(frame: Frame) -> int:
    """Room for half the blocks."""
    blocks = frame.mcu_rows * frame.mcu_columns * frame.blocks_per_mcu
    return (blocks // (2 * LEG_BLOCKS) + 2) * LEG_BLOCKS


@inlined
def survey_bytes(frame: Frame) -> int:
    own = 4 * _marks_per_scout(frame) + 8 * _LEG_ROOM
    return _SCOUTS * own + 2 * _LEG_ROOM * BLOCK_SIZE + _SCRATCH_PARTS * ALIGNMENT


@inlined
def _step(state: int, bits: int, tables: Tables) -> tuple[int, int]:
    place, count = place_of_step(tables, state & _CURSOR, bits)
    moves = read(tables[1], place) & ADVANCE_AND_BITS
    return (state | step_at(tables[1], place).block_end) + moves, shift_left(bits, count)


@inlined
def _noted_step(state: int, bits: int, tables: Tables, ends: Int64s, scout: int) -> tuple[int, int]:
    """The last state that is noted for a block is the one at its end."""
    after, bits = _step(state, bits, tables)
    write(ends, scout * _LEG_ROOM + (state & _CURSOR) // BLOCK_SIZE, after)
    return after, bits


@hot_loop
def _run_scouts(states: Int64s, stream: Bytes, tables: Tables, ends: Int64s) -> None:
    """Until one of them has finished its leg."""
    a, b, c, d = states[0], states[1], states[2], states[3]
    while a & _CURSOR < _LEG_CELLS > b & _CURSOR and c & _CURSOR < _LEG_CELLS > d & _CURSOR:
        a, bits_a = _noted_step(a, peek(stream, a >> BITS), tables, ends, 0)
        b, bits_b = _noted_step(b, peek(stream, b >> BITS), tables, ends, 1)
        c, bits_c = _noted_step(c, peek(stream, c >> BITS), tables, ends, 2)
        d, bits_d = _noted_step(d, peek(stream, d >> BITS), tables, ends, 3)
        a, b = (
            _noted_step(a, bits_a, tables, ends, 0)[0],
            _noted_step(b, bits_b, tables, ends, 1)[0],
        )
        c, d = (
            _noted_step(c, bits_c, tables, ends, 2)[0],
            _noted_step(d, bits_d, tables, ends, 3)[0],
        )
    states[0], states[1], states[2], states[3] = a, b, c, d


@inlined
def _mark_of(state: int) -> int:
    return state >> BITS if state % BLOCK_SIZE == 0 else _UNSOUND


@routine
def _send_scouts(
    stream: Bytes, bit_count: int, tables: Tables, ends: Int64s, marks: Int32s, lasts: Int64s
) -> None:
    """`lasts` gets the number of each scout's last mark. All stop when the first is done."""
    part, room, states = bit_count // _SCOUTS, len(marks) // _SCOUTS, stack_words(_SCOUTS)
    for scout in range(_SCOUTS):
        states[scout], lasts[scout] = scout * part << BITS, scout * room
        marks[scout * room] = scout * part
    is_done = part == 0
    while not is_done:
        _run_scouts(states, stream, tables, ends)
        for scout in range(_SCOUTS):
            own, first = ends[scout * _LEG_ROOM :], lasts[scout] + 1
            if states[scout] & _CURSOR >= _LEG_CELLS:
                for block in range(LEG_BLOCKS):
                    write(marks, first + block, _mark_of(read(own, block)))
                own[0], lasts[scout] = own[LEG_BLOCKS], lasts[scout] + LEG_BLOCKS
                states[scout] -= _LEG_CELLS
                is_done |= states[scout] >> BITS >= (scout + 1) * part
                is_done |= lasts[scout] + LEG_BLOCKS >= (scout + 1) * room


@routine
def _mark_mcu(stream: Bytes, position: int, tables: Tables, marks: Int32s) -> None:
    """As a scout would that is in step."""
    state, marks[0] = position << BITS, position
    for block in range(1, len(marks)):
        while state & _CURSOR < block * BLOCK_SIZE:
            state = _step(state, peek(stream, state >> BITS), tables)[0]
        marks[block] = _mark_of(state)


@hot_loop
def survey_scan(
    frame: Frame,
    scan: tuple[Bytes, Int32s, Int32s, Int64s],
    is_closed: bool,
    interval: int,
    checkpoints: Int64s,
    scratch: Bytes,
) -> bool:
    """Fill in a checkpoint every `interval` MCUs of each row. Returns whether the data is sound."""
    (stream, starts, huffman, steps), room = scan, _marks_per_scout(frame)
    table_at, scratch = carve(scratch, _LEG_ROOM * BLOCK_SIZE, np.int16)
    ends, scratch = carve(scratch, _SCOUTS * _LEG_ROOM, np.int64)
    marks, scratch = carve(scratch, _SCOUTS * room, np.int32)
    lay_out_tables(frame, table_at)
    tables, bit_count, blocks = (huffman, steps, table_at), 8 * starts[-1], frame.blocks_per_mcu
    is_futile = 0 < frame.restart_interval < _SHORTEST_INTERVAL or room < 4 * LEG_BLOCKS
    lasts, predictors = stack_words(_SCOUTS), stack_words(MAX_COMPONENTS)
    _send_scouts(stream, 0 if is_futile else bit_count, tables, ends, marks, lasts)
    own_marks = carve(scratch, blocks + 1, np.int32)[0]
    owners, dc_tables = stack_words(MAX_BLOCKS_PER_MCU), stack_words(MAX_BLOCKS_PER_MCU)
    for component in range(frame.components):
        owners[frame.first_block[component] :] = component
        dc_tables[frame.first_block[component] :] = (
            frame.dc_table[component] * bitstream.TABLE_WORDS
        )

    position = end = noted = restarts = until_restart = scout = mark = 0
    for _ in range(frame.mcu_rows):
        until_checkpoint = 0
        for _ in range(frame.mcu_columns):
            if until_restart == 0:
                if end - position >= 8:  # unread bytes before a restart marker
                    return False
                position, end = 8 * starts[restarts], 8 * starts[restarts + 1]
                until_restart, restarts = frame.restart_interval or -1, restarts + 1
                predictors[:] = 0
            if until_checkpoint == 0:
                checkpoint = position
                for component in range(frame.components):
                    if not predictor_fits(predictors[component]):
                        return False
                    checkpoint = with_predictor(checkpoint, component, predictors[component])
                checkpoints[noted] = checkpoint
                until_checkpoint, noted = interval, noted + 1
            while scout < _SCOUTS and (mark >= read(lasts, scout) or read(marks, mark) < position):
                is_last = mark >= read(lasts, scout)
                scout, mark = scout + is_last, (scout + 1) * room if is_last else mark + blocks
            if scout < _SCOUTS and read(marks, mark) == position:
                found, mark = marks[mark:], mark + blocks
            else:
                _mark_mcu(stream, position, tables, found := own_marks)
            for block in range(blocks):
                bits, position = peek(stream, position), read(found, block + 1)
                entry = bitstream.look_up(huffman, read(dc_tables, block), bits)
                owner, difference = (
                    read(owners, block),
                    np.int16(bitstream.coefficient(entry, bits)),
                )
                write(predictors, owner, read(predictors, owner) + difference)
                if not 0 <= position <= end:
                    return False
            until_restart, until_checkpoint = until_restart - 1, until_checkpoint - 1
    return ends_soundly(stream, (position + 7) >> 3, bit_count >> 3, is_closed, False)
