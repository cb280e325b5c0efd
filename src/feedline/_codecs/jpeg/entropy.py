"""Entropy decoding of four rows of MCUs at once.

One stream is a chain of dependent lookups that leaves most of the CPU idle. Four independent ones
fill it, if no step branches on the data. So a lane's state is only a bit position and a cursor
into its row of cells.

A row begins at a checkpoint, which is one int64: a bit position in the unstuffed scan, and the
three DC predictors there. Each row of MCUs has one at its start, and more at equal intervals.
"""

from typing import Any

import numpy as np

from feedline._codecs.jpeg.bitstream import peek
from feedline._codecs.jpeg.dct import BLOCKS_AT_ONCE
from feedline._codecs.jpeg.frame import BLOCK_SIZE, Frame
from feedline._codecs.jpeg.steps import Tables, place_of_step, step_at
from feedline._native import vector
from feedline._native.jit import Bytes, Int16s, Int32s, hot_loop, inlined, routine
from feedline._native.memory import read, shift_left, top_bits, trailing_zeros, write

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
def _step(state: tuple[int, int], tables: Tables, cells: Int16s) -> tuple[int, int]:
    """Store one or two coefficients. The state is the next bits, and the cursor."""
    bits, cursor = state
    place, count = place_of_step(tables, cursor, bits)
    step = step_at(tables[1], place)
    write(cells, cursor + step.first_run, step.first_value)
    cursor = (cursor | step.block_end) + step.advance
    write(cells, cursor - 1, top_bits(bits, -np.int64(step.other_bits)) + step.bias)
    return shift_left(bits, count), cursor


@inlined
def _next_bits(lane: Lane, stream: Bytes) -> int:
    """With a last bit that shows, as they are shifted out, how many have gone."""
    return peek(stream, lane.position) | 1


@hot_loop
def _run_four(lanes: np.ndarray, stream: Bytes, tables: Tables, cells: Int16s) -> None:
    """Decode until some lane reaches its stop.

    It may go one symbol past that, into a cell that the next block is sure to write again.
    """
    lane_a, lane_b, lane_c, lane_d = lanes[0], lanes[1], lanes[2], lanes[3]
    a, b, c, d = (0, lane_a.cursor), (0, lane_b.cursor), (0, lane_c.cursor), (0, lane_d.cursor)
    while a[1] < lane_a.stop and b[1] < lane_b.stop and c[1] < lane_c.stop and d[1] < lane_d.stop:
        a = _step((_next_bits(lane_a, stream), a[1]), tables, cells)
        b = _step((_next_bits(lane_b, stream), b[1]), tables, cells)
        c = _step((_next_bits(lane_c, stream), c[1]), tables, cells)
        d = _step((_next_bits(lane_d, stream), d[1]), tables, cells)
        a, b = _step(a, tables, cells), _step(b, tables, cells)
        c, d = _step(c, tables, cells), _step(d, tables, cells)
        lane_a.position += trailing_zeros(a[0])
        lane_b.position += trailing_zeros(b[0])
        lane_c.position += trailing_zeros(c[0])
        lane_d.position += trailing_zeros(d[0])
    lane_a.cursor, lane_b.cursor, lane_c.cursor, lane_d.cursor = a[1], b[1], c[1], d[1]


@hot_loop
def _run_fewer(lanes: np.ndarray, stream: Bytes, tables: Tables, cells: Int16s) -> None:
    """The same for the last rows, when some lanes are idle."""
    while True:
        for lane in lanes:
            if lane.row != IDLE:
                if lane.cursor >= lane.stop:
                    return
                state = _step((_next_bits(lane, stream), lane.cursor), tables, cells)
                bits, lane.cursor = _step(state, tables, cells)
                lane.position += trailing_zeros(bits)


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
    tables: Tables,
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
            _run_four(lanes, stream, tables, cells)
        else:
            _run_fewer(lanes, stream, tables, cells)
