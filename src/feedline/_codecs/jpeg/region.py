"""The JPEG codec: the stages that decode one region of one file, and the memory they need."""

import numpy as np

from feedline._codecs.jpeg import bitstream, entropy, progressive
from feedline._codecs.jpeg.entropy import position_of, spacing
from feedline._codecs.jpeg.frame import BLOCK_SIZE, Frame, frame_on_stack, read_frame
from feedline._codecs.jpeg.planes import (
    QUANTIZER_BYTES,
    ROWS_AHEAD,
    Pixels,
    Target,
    assemble,
    assembly_bytes,
    mcus_under,
    planes_under,
    take_row,
)
from feedline._codecs.jpeg.steps import STEP_WORDS, build_steps, lay_out_steps
from feedline._codecs.jpeg.survey import MOST_BLOCKS_PAST_THE_END, survey_bytes, survey_scan
from feedline._codecs.native.digests import digest_of_coded
from feedline._codecs.native.picture import (
    BLUE_FIRST,
    COEFFICIENTS,
    DECLINED,
    DONE,
    INDICES,
    WANTED,
    Box,
    Pictures,
    described,
    is_empty,
    read_integer,
    wanted_box,
)
from feedline._native.jit import Bytes, Int16s, Int32s, Int64s, inlined, kernel, routine
from feedline._native.memory import ALIGNMENT, carve
from feedline._storage import records

_SCRATCH_PARTS = 15
_LANE_BYTES = entropy.LANE.itemsize


@inlined
def _checkpoint_count(frame: Frame, file_bytes: int) -> int:
    return frame.mcu_rows * spacing(frame, file_bytes)[1]


@inlined
def _stream_bytes(frame: Frame, file_bytes: int) -> int:
    blocks = max(frame.mcu_columns * frame.blocks_per_mcu, MOST_BLOCKS_PAST_THE_END)
    return file_bytes + bitstream.overrun_bytes(blocks)


@inlined
def _sequential_bytes(frame: Frame, file_bytes: int) -> int:
    total = _stream_bytes(frame, file_bytes) + 4 * (bitstream.interval_count(frame) + 1)
    total += 4 * bitstream.ALL_TABLE_WORDS + 8 * STEP_WORDS + survey_bytes(frame)
    total += 8 * _checkpoint_count(frame, file_bytes) + entropy.LANES * _LANE_BYTES
    return total + 4 * entropy.LANES * entropy.row_cells(frame, frame.mcu_columns)


@routine
def _decode_rows(
    frame: Frame,
    file_bytes: int,
    scan: tuple[Bytes, Int32s, Int32s],
    checkpoints: Int64s,
    target: Target,
    scratch: Bytes,
) -> None:
    """Each row of the target's MCUs, from the checkpoint on its left."""
    stream, starts, huffman = scan
    mcus, (interval, per_row) = target.mcus, spacing(frame, file_bytes)
    first_column = mcus.left - mcus.left % interval
    count = mcus.right - first_column
    row_cells = entropy.row_cells(frame, count)
    cells, scratch = carve(scratch, entropy.LANES * row_cells, np.int16)
    table_at, scratch = carve(scratch, len(cells), np.int16)
    lanes, scratch = carve(scratch, entropy.LANES, entropy.LANE)
    steps, scratch = carve(scratch, STEP_WORDS, np.int64)
    build_steps(frame, file_bytes, huffman, steps)
    lay_out_steps(frame, table_at)
    tables = huffman, steps, table_at
    for lane in lanes:
        lane.row = entropy.IDLE
    assembled = row = mcus.top
    while assembled < mcus.bottom:
        for number, lane in enumerate(lanes):
            if lane.row == entropy.IDLE and row < min(mcus.bottom, assembled + ROWS_AHEAD):
                lane.row, lane.first_mcu = row, row * frame.mcu_columns + first_column
                lane.start = number * row_cells
                lane.checkpoint = checkpoints[row * per_row + first_column // interval]
                entropy.begin_row(frame, lane, count, starts, cells)
                row += 1
        done = lanes[entropy.finish_a_row(frame, lanes, stream, starts, tables, cells)]
        take_row(frame, cells[done.start : done.start + row_cells], done.row, first_column, target)
        done.row, unfinished = entropy.IDLE, row  # lanes finish in any order
        for lane in lanes:
            unfinished = unfinished if lane.row == entropy.IDLE else min(unfinished, lane.row)
        assemble(frame, assembled, unfinished, target)
        assembled = unfinished


@routine
def _decode_sequential(
    data: Bytes, frame: Frame, index: Int64s, key: records.Key, target: Target, scratch: Bytes
) -> bool:
    """A file that the index lacks is surveyed first. Returns whether its data is regular."""
    stream, scratch = carve(scratch, _stream_bytes(frame, len(data)), np.uint8)
    starts, scratch = carve(scratch, bitstream.interval_count(frame) + 1, np.int32)
    tables, scratch = carve(scratch, bitstream.ALL_TABLE_WORDS, np.int32)
    noted, scratch = carve(scratch, _checkpoint_count(frame, len(data)), np.int64)
    interval, per_row = spacing(frame, len(data))
    bitstream.build_tables(data, frame, tables)
    scan = stream, starts, tables

    checkpoints, wanted = records.find(index, key, len(noted)), len(data)
    if target.mcus.bottom * per_row < len(checkpoints):
        wanted = position_of(checkpoints[target.mcus.bottom * per_row]) // 8 + 1
    marker = bitstream.unstuff(data[frame.scan_start :], wanted, stream, starts)
    if len(checkpoints) == 0:
        checkpoints, is_closed = noted, marker != bitstream.OPEN
        if not survey_scan(data, frame, scan, is_closed, interval, noted, scratch):
            return False
        records.offer(index, key, records.as_bytes(noted))
    if not is_empty(target.mcus):
        _decode_rows(frame, len(data), scan, checkpoints, target, scratch)
    return True


@inlined
def _key_of(data: Bytes) -> records.Key:
    """A stored index may hold a cut and padded file under its plain digest, so those differ."""
    first, second = digest_of_coded(data)
    ends_in_zeros = data[len(data) - 1] == 0 or read_integer(data, len(data) - 6, 4, True) == 0
    return first, second ^ ends_in_zeros


@inlined
def _read_quantizers(data: Bytes, frame: Frame, quantizers: Int16s) -> None:
    for component in range(frame.components):
        start = frame.quantizer_at[frame.quantizer[component]]
        width = 1 + (data[start] >> 4)
        for place in range(BLOCK_SIZE):
            step = read_integer(data, start + 1 + place * width, width, True)
            quantizers[component * BLOCK_SIZE + place] = step


@kernel(nogil=True)
def decode(
    data: Bytes, pictures: Pictures, library: Int64s, index: Int64s, out: Bytes, scratch: Bytes
) -> int:
    picture, frame = pictures[0], frame_on_stack()
    if not read_frame(data, frame):
        return DECLINED
    shape = frame.height, frame.width, frame.components
    outcome = described(picture, shape, frame.orientation, frame.scan_start)
    if outcome != WANTED or picture.form == INDICES:
        return DECLINED if outcome == WANTED else outcome

    region, keeps_coefficients = wanted_box(picture), picture.form == COEFFICIENTS
    planes = planes_under(frame, region)
    plane_bytes = 0 if keeps_coefficients else QUANTIZER_BYTES + planes[2].end
    row_bytes = assembly_bytes(region.right - region.left)
    need = plane_bytes + row_bytes + _SCRATCH_PARTS * ALIGNMENT
    if frame.is_progressive:
        need += progressive.scratch_bytes(frame, len(data))
    else:
        need += _sequential_bytes(frame, len(data))
    if need > len(scratch):
        return need

    own, scratch = carve(scratch, plane_bytes, np.uint8)
    rows, scratch = carve(scratch, row_bytes, np.uint8)
    quantizers, buffer = carve(out if keeps_coefficients else own, QUANTIZER_BYTES // 2, np.int16)
    _read_quantizers(data, frame, quantizers)
    mcus = Box(0, 0, 0, 0) if is_empty(region) else mcus_under(frame, planes)
    components = min(frame.components, picture.depth)
    pixels = Pixels(region, picture.depth, picture.form == BLUE_FIRST, picture.band, out, rows)
    target = Target(planes, mcus, components, quantizers, buffer, keeps_coefficients, pixels)
    if frame.is_progressive:
        is_regular = progressive.decode(data, frame, index, _key_of(data), target, scratch)
    else:
        is_regular = _decode_sequential(data, frame, index, _key_of(data), target, scratch)
    return DONE if is_regular else DECLINED
