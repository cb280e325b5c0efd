"""Entropy decoding of four rows of MCUs at once.

One stream is a chain of dependent lookups that leaves most of the CPU idle. Four independent ones
fill it, if no step branches on the data. So a lane's state is only a bit position and a cursor
into its row of cells, a cell for each coefficient, and the cursor says which table is next.

A row begins at a checkpoint, which is one int64: a bit position in the unstuffed scan, and the
three DC predictors there. Each row of MCUs has one at its start, and more at equal intervals.
"""

from typing import Any

import numpy as np

from feedline._codecs.jpeg import bitstream
from feedline._codecs.jpeg.bitstream import peek
from feedline._codecs.jpeg.frame import BLOCK_SIZE, Frame
from feedline._codecs.jpeg.idct import BLOCKS_AT_ONCE
from feedline._native import vector
from feedline._native.jit import Bytes, Int16s, Int32s, inlined, routine
from feedline._native.memory import read, shift_left, write

FILE_BYTES_PER_CHECKPOINT = 420  # so that with its key an index is at most 2% of its file
_PREDICTOR_BITS = 11
_PREDICTOR_BIAS = 1 << (_PREDICTOR_BITS - 1)
POSITION_BITS = 31

LANES = 4
IDLE = -1

LANE = np.dtype(
    [
        ("row", np.int64),  # of MCUs, or IDLE
        ("first_mcu", np.int64),
        ("checkpoint", np.int64),
        ("position", np.int64),
        ("interval", np.int64),  # the restart interval that the position is in
        # Places in the cells of all lanes.
        ("start", np.int64),
        ("cursor", np.int64),
        ("stop", np.int64),  # the next restart, or the end
        ("end", np.int64),
    ]
)
Lane = Any  # one record of that type


@inlined
def spacing(frame: Frame, file_bytes: int) -> tuple[int, int]:
    """The MCUs from one checkpoint to the next, and the checkpoints in a row."""
    affordable = max(file_bytes // (FILE_BYTES_PER_CHECKPOINT * frame.mcu_rows), 1)
    interval = -(-frame.mcu_columns // affordable)
    return interval, -(-frame.mcu_columns // interval)


@inlined
def predictor_fits(predictor: int) -> bool:
    return -_PREDICTOR_BIAS <= predictor < _PREDICTOR_BIAS


@inlined
def with_predictor(checkpoint: int, component: int, predictor: int) -> int:
    return checkpoint | (predictor + _PREDICTOR_BIAS) << (
        POSITION_BITS + component * _PREDICTOR_BITS
    )


@inlined
def position_of(checkpoint: int) -> int:
    return checkpoint & ((1 << POSITION_BITS) - 1)


@inlined
def predictor_of(checkpoint: int, component: int) -> int:
    biased = checkpoint >> (POSITION_BITS + component * _PREDICTOR_BITS)
    return (biased & ((1 << _PREDICTOR_BITS) - 1)) - _PREDICTOR_BIAS


@inlined
def row_cells(frame: Frame, mcus: int) -> int:
    """The cells of so many MCUs and of the spare ones that later stages may read past them."""
    return (mcus + BLOCKS_AT_ONCE - 1) * frame.blocks_per_mcu * BLOCK_SIZE


@routine
def lay_out_tables(frame: Frame, table_at: Int16s) -> None:
    """For each cell, the word at which its Huffman table begins."""
    block = 0
    while block < len(table_at):
        for component in range(frame.components):
            ac_table = frame.ac_table[component] * bitstream.TABLE_WORDS
            for _ in range(frame.across[component] * frame.down[component]):
                vector.store(table_at, block, vector.splat(ac_table, np.int16, BLOCK_SIZE))
                write(table_at, block, frame.dc_table[component] * bitstream.TABLE_WORDS)
                block += BLOCK_SIZE


@inlined
def _restart_interval(frame: Frame) -> int:
    return frame.restart_interval or frame.mcu_rows * frame.mcu_columns


@routine
def begin_row(frame: Frame, lane: Lane, mcus: int, starts: Int32s, cells: Int16s) -> None:
    """Ready a lane whose `row`, `first_mcu`, `checkpoint` and `start` are set."""
    interval, mcu_cells = _restart_interval(frame), frame.blocks_per_mcu * BLOCK_SIZE
    lane.position = min(position_of(lane.checkpoint), 8 * starts[len(starts) - 1])
    lane.interval, lane.cursor = lane.first_mcu // interval, lane.start
    lane.end = lane.start + mcus * mcu_cells
    lane.stop = min(lane.start + (interval - lane.first_mcu % interval) * mcu_cells, lane.end)
    for block in range(lane.start, lane.end, BLOCK_SIZE):
        vector.store(cells, block, vector.splat(0, np.int16, BLOCK_SIZE))


@inlined
def _symbol(
    state: tuple[int, int, int], tables: Int32s, table_at: Int16s, cells: Int16s
) -> tuple[int, int, int]:
    """Store one coefficient. The state is the bit position, the bits there, and the cursor."""
    position, bits, cursor = state
    entry = bitstream.look_up(tables, read(table_at, cursor), bits)
    # The end of a block is a zero at its last place, and no run can leave the block.
    place = min(cursor + bitstream.zero_run(entry), cursor | (BLOCK_SIZE - 1))
    write(cells, place, bitstream.coefficient(entry, bits))
    return position + bitstream.bit_count(entry), shift_left(bits, entry), place + 1


@inlined
def _refilled(state: tuple[int, int, int], stream: Bytes) -> tuple[int, int, int]:
    return state[0], peek(stream, state[0]), state[2]


@routine
def _run_four(
    lanes: np.ndarray, stream: Bytes, tables: Int32s, table_at: Int16s, cells: Int16s
) -> None:
    """Decode until some lane reaches its stop.

    It may go one symbol past that, into cells that the next block is sure to write again.
    """
    lane_a, lane_b, lane_c, lane_d = lanes[0], lanes[1], lanes[2], lanes[3]
    a, b = (lane_a.position, 0, lane_a.cursor), (lane_b.position, 0, lane_b.cursor)
    c, d = (lane_c.position, 0, lane_c.cursor), (lane_d.position, 0, lane_d.cursor)
    while a[2] < lane_a.stop and b[2] < lane_b.stop and c[2] < lane_c.stop and d[2] < lane_d.stop:
        a = _symbol(_refilled(a, stream), tables, table_at, cells)
        b = _symbol(_refilled(b, stream), tables, table_at, cells)
        c = _symbol(_refilled(c, stream), tables, table_at, cells)
        d = _symbol(_refilled(d, stream), tables, table_at, cells)
        a, b = _symbol(a, tables, table_at, cells), _symbol(b, tables, table_at, cells)
        c, d = _symbol(c, tables, table_at, cells), _symbol(d, tables, table_at, cells)
    lane_a.position, lane_b.position, lane_c.position, lane_d.position = a[0], b[0], c[0], d[0]
    lane_a.cursor, lane_b.cursor, lane_c.cursor, lane_d.cursor = a[2], b[2], c[2], d[2]


@routine
def _run_fewer(
    lanes: np.ndarray, stream: Bytes, tables: Int32s, table_at: Int16s, cells: Int16s
) -> None:
    """The same for the last rows, when some lanes are idle."""
    while True:
        for lane in lanes:
            if lane.row != IDLE:
                if lane.cursor >= lane.stop:
                    return
                state = _refilled((lane.position, 0, lane.cursor), stream)
                state = _symbol(_symbol(state, tables, table_at, cells), tables, table_at, cells)
                lane.position, _, lane.cursor = state


@routine
def _sum_dc_differences(frame: Frame, lane: Lane, cells: Int16s) -> None:
    interval, mcu_cells = _restart_interval(frame), frame.blocks_per_mcu * BLOCK_SIZE
    for component in range(frame.components):
        predictor = predictor_of(lane.checkpoint, component)
        until_restart = interval - lane.first_mcu % interval
        first = lane.start + frame.first_block[component] * BLOCK_SIZE
        own_cells = frame.across[component] * frame.down[component] * BLOCK_SIZE
        while first < lane.end:
            if until_restart == 0:
                predictor, until_restart = 0, interval
            for place in range(first, first + own_cells, BLOCK_SIZE):
                predictor += read(cells, place)
                write(cells, place, predictor)
            first, until_restart = first + mcu_cells, until_restart - 1


@routine
def finish_a_row(
    frame: Frame,
    lanes: np.ndarray,
    stream: Bytes,
    starts: Int32s,
    tables: Int32s,
    table_at: Int16s,
    cells: Int16s,
) -> int:
    """Decode until a row is complete, and return its lane. Some lane must have a row."""
    while True:
        busy = 0
        for number, lane in enumerate(lanes):
            if lane.row == IDLE:
                continue
            if lane.cursor >= lane.stop == lane.end:
                _sum_dc_differences(frame, lane, cells)
                return number
            if lane.cursor >= lane.stop:
                lane.interval += 1
                lane.position, lane.cursor = 8 * starts[lane.interval], lane.stop
                length = frame.restart_interval * frame.blocks_per_mcu * BLOCK_SIZE
                lane.stop = min(lane.stop + length, lane.end)
            busy += 1
        if busy == LANES:
            _run_four(lanes, stream, tables, table_at, cells)
        else:
            _run_fewer(lanes, stream, tables, table_at, cells)
