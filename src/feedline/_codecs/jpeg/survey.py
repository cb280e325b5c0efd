"""The first pass over a file: check all of its entropy-coded data, and note the checkpoints."""

import numpy as np

from feedline._codecs.jpeg import bitstream
from feedline._codecs.jpeg.bitstream import ends_soundly, peek
from feedline._codecs.jpeg.entropy import predictor_fits, with_predictor
from feedline._codecs.jpeg.frame import BLOCK_SIZE, MAX_BLOCKS_PER_MCU, MAX_COMPONENTS, Frame
from feedline._codecs.jpeg.steps import SKIP_BITS, SKIP_WORDS, Tables, after_skip, build_skips
from feedline._native.jit import Bytes, Int32s, Int64s, hot_loop, inlined, routine
from feedline._native.memory import (
    ALIGNMENT,
    address_of,
    array_at,
    carve,
    copy_bytes,
    read,
    stack_words,
    write,
)

# Guesses at where blocks begin, made in four parts of a file at once.
#
# Each scout starts at an arbitrary bit, as if an MCU began there. Huffman codes resynchronize, so
# it soon falls in step with the real blocks. Its marks say only this: if such a block begins at one
# mark, it is sound and ends at the next. The survey trusts a mark only when it gets there itself.
#
# A scout's state is one word: a cursor, and above it a bit position. It goes a leg at a time.

_SCOUTS = 4
_UNSOUND = -1  # in place of the mark after a block that is irregular
_LEG_BLOCKS = 96  # whole MCUs of any kind
_LEG_CELLS = _LEG_BLOCKS * BLOCK_SIZE
_ROUNDS = 8  # of two skips each, between looks at the cursors
_LEG_ROOM = _LEG_BLOCKS + 2 * _ROUNDS + 1
MOST_BLOCKS_PAST_THE_END = _LEG_ROOM
_CURSOR = (1 << SKIP_BITS) - 1
_SHORTEST_INTERVAL = 32  # MCUs; a restart marker throws a scout out of step for some
_SCRATCH_PARTS = 5


@inlined
def _marks_per_scout(frame: Frame) -> int:
    """Room for half the blocks."""
    blocks = frame.mcu_rows * frame.mcu_columns * frame.blocks_per_mcu
    return (blocks // (2 * _LEG_BLOCKS) + 2) * _LEG_BLOCKS


@inlined
def survey_bytes(frame: Frame) -> int:
    own = 4 * _marks_per_scout(frame) + 8 * _LEG_ROOM
    return _SCOUTS * own + 4 * SKIP_WORDS + 2 * _LEG_ROOM * BLOCK_SIZE + _SCRATCH_PARTS * ALIGNMENT


@inlined
def _noted(frame: Frame, tables: Tables, scout: tuple[int, int], ends: Int64s) -> tuple[int, int]:
    """A scout's state and bits after a skip. The last that is noted for a block is at its end."""
    after = after_skip(frame, tables, scout[0], scout[1])
    write(ends, (scout[0] & _CURSOR) // BLOCK_SIZE, after[0])
    return after


@inlined
def _with_bits(state: int, stream: Bytes) -> tuple[int, int]:
    return state, peek(stream, state >> SKIP_BITS)


@hot_loop
def _run_scouts(frame: Frame, states: Int64s, stream: Bytes, tables: Tables, ends: Int64s) -> None:
    """Until one of them has finished its leg."""
    a, b, c, d = (states[0], 0), (states[1], 0), (states[2], 0), (states[3], 0)
    ends_a, ends_b = ends, array_at(address_of(ends) + 8 * _LEG_ROOM, _LEG_ROOM, np.int64)
    ends_c = array_at(address_of(ends_b) + 8 * _LEG_ROOM, _LEG_ROOM, np.int64)
    ends_d = array_at(address_of(ends_c) + 8 * _LEG_ROOM, _LEG_ROOM, np.int64)
    while max(a[0] & _CURSOR, b[0] & _CURSOR, c[0] & _CURSOR, d[0] & _CURSOR) < _LEG_CELLS:
        for _ in range(_ROUNDS):
            a = _noted(frame, tables, _with_bits(a[0], stream), ends_a)
            b = _noted(frame, tables, _with_bits(b[0], stream), ends_b)
            c = _noted(frame, tables, _with_bits(c[0], stream), ends_c)
            d = _noted(frame, tables, _with_bits(d[0], stream), ends_d)
            a, b = _noted(frame, tables, a, ends_a), _noted(frame, tables, b, ends_b)
            c, d = _noted(frame, tables, c, ends_c), _noted(frame, tables, d, ends_d)
    states[0], states[1], states[2], states[3] = a[0], b[0], c[0], d[0]


@inlined
def _mark_of(state: int) -> int:
    return state >> SKIP_BITS if state % BLOCK_SIZE == 0 else _UNSOUND


@routine
def _send_scouts(
    frame: Frame,
    stream: Bytes,
    bit_count: int,
    tables: Tables,
    ends: Int64s,
    marks: Int32s,
    lasts: Int64s,
) -> None:
    """`lasts` gets the number of each scout's last mark. All stop when the first is done."""
    part, room, states = bit_count // _SCOUTS, len(marks) // _SCOUTS, stack_words(_SCOUTS)
    for scout in range(_SCOUTS):
        states[scout], lasts[scout] = scout * part << SKIP_BITS, scout * room
        marks[scout * room] = scout * part
    is_done = part == 0
    while not is_done:
        _run_scouts(frame, states, stream, tables, ends)
        for scout in range(_SCOUTS):
            own, first = ends[scout * _LEG_ROOM :], lasts[scout] + 1
            if states[scout] & _CURSOR >= _LEG_CELLS:
                for block in range(_LEG_BLOCKS):
                    write(marks, first + block, _mark_of(read(own, block)))
                copy_bytes(own, own[_LEG_BLOCKS:_LEG_ROOM])
                lasts[scout] += _LEG_BLOCKS
                states[scout] -= _LEG_CELLS
                is_done |= states[scout] >> SKIP_BITS >= (scout + 1) * part
                is_done |= lasts[scout] + _LEG_BLOCKS >= (scout + 1) * room


@routine
def _mark_mcu(frame: Frame, stream: Bytes, position: int, tables: Tables, marks: Int32s) -> None:
    """As a scout would that is in step."""
    state, marks[0] = position << SKIP_BITS, position
    for block in range(1, len(marks)):
        while state & _CURSOR < block * BLOCK_SIZE:
            state = after_skip(frame, tables, state, peek(stream, state >> SKIP_BITS))[0]
        marks[block] = _mark_of(state)


@hot_loop
def survey_scan(
    data: Bytes,
    frame: Frame,
    scan: tuple[Bytes, Int32s, Int32s],
    is_closed: bool,
    interval: int,
    checkpoints: Int64s,
    scratch: Bytes,
) -> bool:
    """Fill in a checkpoint every `interval` MCUs of each row. Returns whether the data is sound."""
    (stream, starts, huffman), room = scan, _marks_per_scout(frame)
    table_at, scratch = carve(scratch, _LEG_ROOM * BLOCK_SIZE, np.uint16)
    skips, scratch = carve(scratch, SKIP_WORDS, np.int32)
    ends, scratch = carve(scratch, _SCOUTS * _LEG_ROOM, np.int64)
    marks, scratch = carve(scratch, _SCOUTS * room, np.int32)
    build_skips(data, frame, skips, table_at)
    tables, bit_count, blocks = (huffman, skips, table_at), 8 * starts[-1], frame.blocks_per_mcu
    is_futile = 0 < frame.restart_interval < _SHORTEST_INTERVAL or room < 4 * _LEG_BLOCKS
    lasts, predictors = stack_words(_SCOUTS), stack_words(MAX_COMPONENTS)
    _send_scouts(frame, stream, 0 if is_futile else bit_count, tables, ends, marks, lasts)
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
                _mark_mcu(frame, stream, position, tables, found := own_marks)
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
