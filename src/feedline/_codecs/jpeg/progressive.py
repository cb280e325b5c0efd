"""Entropy decoding of a progressive file, one row of MCUs at a time through all its scans.

A scan adds a band of coefficients, or one more bit of them, to every block. Each scan has its own
checkpoints, at the same columns in each of its lines of blocks. A checkpoint is a bit position, and
above it the DC predictors or the number of empty blocks to come. The first visit decodes every
row and notes them. Later ones decode the rows under the region, from the checkpoint on its left.

Only a file whose scans follow the standard's order, and end with their last byte, is taken.
"""

from typing import Any

import numpy as np

from feedline._codecs.jpeg import bitstream, entropy
from feedline._codecs.jpeg.bitstream import END_OF_BLOCK, TABLE_WORDS, few_bits, look_up, peek
from feedline._codecs.jpeg.entropy import POSITION_BITS, position_of, predictor_of, with_predictor
from feedline._codecs.jpeg.frame import (
    ABSENT,
    BLOCK_SIDE,
    BLOCK_SIZE,
    HUFFMAN_TABLES,
    MAX_BLOCKS_PER_MCU,
    MAX_COMPONENTS,
    RESTART_INTERVAL,
    START_OF_SCAN,
    TABLE_SLOTS,
    Frame,
    read_huffman_tables,
)
from feedline._codecs.jpeg.planes import Target, assemble, take_row
from feedline._codecs.native.picture import read_integer
from feedline._native import vector
from feedline._native.jit import Bytes, Int16s, Int32s, Int64s, hot_loop, inlined, routine
from feedline._native.memory import (
    carve,
    count_ones,
    leading_zeros,
    read,
    shift_left,
    stack_words,
    unlikely,
    write,
)
from feedline._storage import records

_MOST_SCANS = 32  # encoders write about ten
_MOST_LINES = 2 * _MOST_SCANS  # of blocks in a row of MCUs, over all scans
_ALL_TABLE_WORDS = (MAX_COMPONENTS + _MOST_SCANS) * TABLE_WORDS
_END_OF_IMAGE = 0xD9
_HIGHEST_BIT = 13
_UNSEEN = 0xFF
_LONGEST_EMPTY_RUN = 14  # bits of its count
_FAILED = -1  # as a position

# A unit is an MCU if the scan has several components, and otherwise a block.
_SCAN = np.dtype(
    [
        *((name, np.int64) for name in ("first", "last", "low_bit", "refines")),
        ("rows", np.int64),
        ("columns", np.int64),
        ("across", np.int64),  # units in an MCU: 1 or 2
        ("down", np.int64),
        ("interval", np.int64),  # units from one restart to the next
        # For each block of a unit: its component, and its first cell in an MCU.
        ("blocks", np.int64),
        ("owners", np.int64, MAX_BLOCKS_PER_MCU),
        ("cells", np.int64, MAX_BLOCKS_PER_MCU),
        # Where its own part of each begins.
        *((name, np.int64) for name in ("stream", "starts", "table")),
        ("checkpoint", np.int64),
    ]
)
_Scan = Any  # one such record
_SCAN_BYTES = _SCAN.itemsize

# For each byte, the places of its set bits.
_SET_BITS = np.array(
    [[*(bit for bit in range(8) if byte >> bit & 1), *[0] * 8][:8] for byte in range(256)], np.uint8
).ravel()
_PLACES_BYTES = BLOCK_SIZE + 8


@inlined
def _stream_bytes(file_bytes: int) -> int:
    return file_bytes + bitstream.overrun_bytes(MAX_BLOCKS_PER_MCU)


@inlined
def _start_count(file_bytes: int) -> int:
    """A restart marker takes two bytes."""
    return file_bytes // 2 + 2 * _MOST_SCANS


@inlined
def _most_checkpoints(frame: Frame, file_bytes: int) -> int:
    return max(file_bytes // entropy.FILE_BYTES_PER_CHECKPOINT, frame.mcu_rows * _MOST_LINES)


@inlined
def scratch_bytes(frame: Frame, file_bytes: int) -> int:
    total = _stream_bytes(file_bytes) + 4 * (_start_count(file_bytes) + _ALL_TABLE_WORDS)
    total += _MOST_SCANS * _SCAN_BYTES + MAX_COMPONENTS * BLOCK_SIZE + _PLACES_BYTES
    total += 8 * _most_checkpoints(frame, file_bytes)
    return total + 2 * entropy.row_cells(frame, frame.mcu_columns)


# The scans' headers.


@inlined
def _component_named(frame: Frame, identifier: int, first: int) -> int:
    for component in range(first, frame.components):
        if frame.identifiers >> 8 * (frame.components - 1 - component) & 255 == identifier:
            return component
    return ABSENT


@inlined
def _adds_next_bits(scan: _Scan, lowest_bits: Bytes) -> bool:
    """`lowest_bits` has for each coefficient of a component how far earlier scans have come."""
    expected = scan.low_bit + 1 if scan.refines else _UNSEEN
    follows = lowest_bits[0] != _UNSEEN or scan.first == 0
    for place in range(scan.first, scan.last + 1):
        follows &= lowest_bits[place] == expected
        lowest_bits[place] = scan.low_bit
    return follows


@inlined
def _lay_out_units(frame: Frame, component: int, is_alone: bool, scan: _Scan) -> None:
    across, down = frame.across[component], frame.down[component]
    scan.rows, scan.columns, scan.across, scan.down = frame.mcu_rows, frame.mcu_columns, 1, 1
    if is_alone:  # then blocks that only fill an MCU are left out
        scan.rows = -(-frame.height * down // (BLOCK_SIDE * frame.down[0]))
        scan.columns = -(-frame.width * across // (BLOCK_SIDE * frame.across[0]))
        scan.across, scan.down = across, down
    for block in range(1 if is_alone else across * down):
        scan.owners[scan.blocks] = component
        scan.cells[scan.blocks] = (frame.first_block[component] + block) * BLOCK_SIZE
        scan.blocks += 1
    scan.interval = frame.restart_interval or scan.rows * scan.columns


@routine
def _read_scan_header(
    data: Bytes, header: Bytes, frame: Frame, lowest_bits: Bytes, scan: _Scan, tables: Int32s
) -> bool:
    """Also builds its tables: a component's own for DC, and one at `scan.table` for AC."""
    count = (len(header) - 4) // 2
    if count < 1 or len(header) != 4 + 2 * count or header[0] != count:
        return False
    scan.first, scan.last = header[-3], header[-2]
    high_bit, scan.low_bit = divmod(read(header, len(header) - 1), 16)
    scan.refines, scan.blocks, is_ac, component = high_bit > 0, 0, scan.first > 0, -1
    is_band = count == 1 and scan.first <= scan.last < BLOCK_SIZE if is_ac else scan.last == 0
    if not is_band or scan.low_bit > _HIGHEST_BIT or high_bit not in (0, scan.low_bit + 1):
        return False
    for entry in range(1, 1 + 2 * count, 2):
        component = _component_named(frame, header[entry], component + 1)
        if component == ABSENT or not _adds_next_bits(scan, lowest_bits[component * BLOCK_SIZE :]):
            return False
        _lay_out_units(frame, component, count == 1, scan)
        if is_ac or not scan.refines:
            slot = read(header, entry + 1) >> (0 if is_ac else 4) & 15
            start = (
                frame.huffman_at[slot + int(is_ac) * TABLE_SLOTS] if slot < TABLE_SLOTS else ABSENT
            )
            if start == ABSENT:
                return False
            table = tables[scan.table if is_ac else component * TABLE_WORDS :][:TABLE_WORDS]
            bitstream.build_table(data[start:], is_ac, table)
    return True


@routine
def _read_scans(
    data: Bytes, frame: Frame, scans: np.ndarray, coded: tuple[Bytes, Int32s, Int32s], spare: Bytes
) -> int:
    """Fill in the scans, with their streams, starts and tables. Returns their number, or 0."""
    (stream, starts, tables), lowest_bits = coded, spare[: frame.components * BLOCK_SIZE]
    lowest_bits[:] = _UNSEEN
    position, is_sound = frame.scan_marker, True
    count = stream_used = starts_used = 0
    while is_sound and position + 2 <= len(data) and data[position] == 0xFF:
        marker, start = data[position + 1], position + 4
        if marker == _END_OF_IMAGE:
            for lowest in lowest_bits:
                is_sound &= lowest == 0
            return count if is_sound else 0
        if marker == 0xFF or start > len(data):  # a fill byte, or no room for a segment
            position += 1
            continue
        position += 2 + read_integer(data, position + 2, 2, True)
        if not start <= position <= len(data):
            return 0
        if marker == HUFFMAN_TABLES:
            is_sound = read_huffman_tables(data, start, position, frame)
        elif marker == RESTART_INTERVAL and position == start + 2:
            frame.restart_interval = read_integer(data, start, 2, True)
        elif marker == START_OF_SCAN and count < len(scans):
            scan = scans[count]
            scan.stream, scan.starts = stream_used, starts_used
            scan.table = (MAX_COMPONENTS + count) * TABLE_WORDS
            if not _read_scan_header(data, data[start:position], frame, lowest_bits, scan, tables):
                return 0
            starts_used += 1 - (-scan.rows * scan.columns // scan.interval)
            if starts_used > len(starts):
                return 0
            own = starts[scan.starts : starts_used]
            length = bitstream.unstuff(data[position:], len(data), stream[stream_used:], own)
            is_sound, position = length != bitstream.OPEN, position + length
            count, stream_used = count + 1, stream_used + own[-1]
        else:
            return 0
    return 0


# The four kinds of scan. Each passes a run of units in one line and one restart interval, whose
# data ends at the bit `end`. It returns the next checkpoint: its position or _FAILED, and the rest.

_Run = tuple[int, int, int, int]
"""The first column, the one after the last, the cells of an MCU, and `end`."""


@inlined
def _first_cell(scan: _Scan, column: int, mcu_cells: int) -> int:
    shift = scan.across - 1
    return (column >> shift) * mcu_cells + (column & shift) * BLOCK_SIZE


@routine
def _pass_dc(
    scan: _Scan, run: _Run, stream: Bytes, tables: Int32s, cells: Int16s
) -> tuple[int, int]:
    (first, stop, mcu_cells, end), position = run, position_of(scan.checkpoint)
    predictors, low_bit, refines = stack_words(MAX_COMPONENTS), scan.low_bit, scan.refines
    for component in range(MAX_COMPONENTS):
        predictors[component] = predictor_of(scan.checkpoint, component)
    for column in range(first, stop):
        if position > end:
            return _FAILED, 0
        unit = _first_cell(scan, column, mcu_cells)
        for block in range(scan.blocks):
            bits, cell = peek(stream, position), unit + read(scan.cells, block)
            if refines:
                write(cells, cell, read(cells, cell) | (bits < 0) << low_bit)
                position += 1
                continue
            owner = read(scan.owners, block)
            entry = look_up(tables, owner * TABLE_WORDS, bits)
            value = read(predictors, owner) + np.int16(bitstream.coefficient(entry, bits))
            if unlikely(bitstream.zero_run(entry) != 0 or not entropy.predictor_fits(value)):
                return _FAILED, 0
            write(predictors, owner, value)
            write(cells, cell, value << low_bit)
            position += bitstream.bit_count(entry)
    return position, _with_predictors(predictors[0], predictors[1], predictors[2])


@inlined
def _with_predictors(first: int, second: int, third: int) -> int:
    return with_predictor(with_predictor(with_predictor(0, 0, first), 1, second), 2, third)


@inlined
def _empty_run(stream: Bytes, position: int, entry: int) -> tuple[int, int]:
    """For a symbol that must end the block: the position after it, and the blocks that it ends."""
    bits = bitstream.zero_run(entry) - END_OF_BLOCK
    if not 0 <= bits <= _LONGEST_EMPTY_RUN:
        return _FAILED, 0
    position += bitstream.bit_count(entry)
    return position + bits, (1 << bits) + few_bits(stream, position, bits)


@hot_loop
def _pass_first_ac(
    scan: _Scan, run: _Run, stream: Bytes, tables: Int32s, cells: Int16s
) -> tuple[int, int]:
    (column, stop, mcu_cells, end), table, low_bit = run, scan.table, scan.low_bit
    position, empty = position_of(scan.checkpoint), _empty_blocks_of(scan.checkpoint)
    while column + empty < stop:
        if not 0 <= position <= end:
            return _FAILED, 0
        block = _first_cell(scan, column + empty, mcu_cells)
        column, empty = column + empty + 1, 0
        place, last, bits = block + scan.first, block + scan.last, peek(stream, position)
        while place <= last:
            # Two symbols fit in a peek, so the next need not wait for one at its own position.
            entry, with_next = look_up(tables, table, bits), peek(stream, position)
            place += bitstream.zero_run(entry)
            if place > last:
                position, ended = _empty_run(stream, position, entry)
                empty = max(ended - 1, 0)
                break
            write(cells, place, shift_left(bitstream.coefficient(entry, bits), low_bit))
            position, place = position + bitstream.bit_count(entry), place + 1
            bits = shift_left(with_next, entry)
    return position, (column + empty - stop) << POSITION_BITS


@inlined
def _empty_blocks_of(checkpoint: int) -> int:
    return checkpoint >> POSITION_BITS & ((2 << _LONGEST_EMPTY_RUN) - 1)


@inlined
def _list_set_bits(word: int, places: Bytes) -> int:
    count = 0
    for first in range(0, BLOCK_SIZE, 8):
        byte = word >> first & 255
        vector.store(places, count, vector.load(_SET_BITS, 8 * byte, 8) + first)
        count += count_ones(byte)
    return count


@inlined
def _gathered(corrections: int, stream: Bytes, position: int, count: int) -> int:
    """With so many more bits at their low end."""
    if unlikely(count > 32):
        corrections = corrections << 32 | few_bits(stream, position, 32)
        position, count = position + 32, count - 32
    return shift_left(corrections, count) | few_bits(stream, position, count)


@inlined
def _correct(cells: Int16s, block: int, known: int, corrections: int, unit: int) -> None:
    """Move each known coefficient whose bit is set away from zero. The last has the lowest bit."""
    while corrections:
        place = BLOCK_SIZE - 1 - leading_zeros(known)
        value = read(cells, block + place)
        write(cells, block + place, value + ((value >> 63 | 1) * unit & -(corrections & 1)))
        known, corrections = known ^ shift_left(1, place), corrections >> 1


@hot_loop
def _pass_later_ac(
    scan: _Scan, run: _Run, stream: Bytes, tables: Int32s, cells: Int16s, zeros: Bytes, keeps: bool
) -> tuple[int, int]:
    """A run counts only zeros. Each known coefficient that it passes has one bit of correction.

    Unless it `keeps` them, coefficients are right only in whether they are zero.
    """
    (first, stop, mcu_cells, end), table, unit = run, scan.table, 1 << scan.low_bit
    position, empty = position_of(scan.checkpoint), _empty_blocks_of(scan.checkpoint)
    band = shift_left(-1, scan.first) & ~shift_left(-2, scan.last)
    for column in range(first, stop):
        if position > end:
            return _FAILED, 0
        block = _first_cell(scan, column, mcu_cells)
        values = vector.reinterpret(vector.load(cells, block, BLOCK_SIZE), np.uint16)
        known, place, corrections = vector.lanes_above(values, 0) & band, scan.first, 0
        if empty == 0:
            zero_count, number = _list_set_bits(band & ~known, zeros), 0
            while place <= scan.last:
                bits = peek(stream, position)
                entry = look_up(tables, table, bits)
                number += bitstream.zero_run(entry)
                if number >= zero_count:
                    position, empty = _empty_run(stream, position, entry)
                    break
                new, value = read(zeros, number), np.int16(bitstream.coefficient(entry, bits))
                if unlikely(not -1 <= value <= 1):
                    return _FAILED, 0
                write(cells, block + new, value * unit)
                passed = new - (place + bitstream.zero_run(entry))
                position += bitstream.bit_count(entry)
                corrections = _gathered(corrections, stream, position, passed)
                position, place, number = position + passed, new + 1, number + 1
            if position == _FAILED:
                return _FAILED, 0
        if empty:
            passed = count_ones(known & shift_left(-1, place))
            corrections = _gathered(corrections, stream, position, passed)
            position, empty = position + passed, empty - 1
        if keeps:
            _correct(cells, block, known, corrections, unit)
    return position, empty << POSITION_BITS


@routine
def _pass_units(
    scan: _Scan,
    row: int,
    columns: tuple[int, int, int],
    coded: tuple[Bytes, Int32s, Int32s],
    cells: Int16s,
    spare: Bytes,
    keeps: bool,
) -> bool:
    """Move the scan's checkpoint along a line. `columns` is as a run begins, but in the file."""
    (stream, starts, tables), (column, stop, mcu_cells) = coded, columns
    stream, starts = stream[scan.stream :], starts[scan.starts :]
    while column < stop:
        number, passed = divmod(row * scan.columns + column, scan.interval)
        if passed == 0:
            is_dc = scan.first == 0
            scan.checkpoint = 8 * starts[number] | (_with_predictors(0, 0, 0) if is_dc else 0)
        count, end = min(stop - column, scan.interval - passed), 8 * starts[number + 1]
        run = column, column + count, mcu_cells, end
        if scan.first == 0:
            position, upper = _pass_dc(scan, run, stream, tables, cells)
        elif scan.refines:
            position, upper = _pass_later_ac(scan, run, stream, tables, cells, spare, keeps)
        else:
            position, upper = _pass_first_ac(scan, run, stream, tables, cells)
        column, scan.checkpoint = column + count, position | upper
        is_last = passed + count == scan.interval or (row + 1, column) == (scan.rows, scan.columns)
        if not 0 <= position <= end or (is_last and end - position >= 8):
            return False
    return True


@routine
def decode(
    data: Bytes, frame: Frame, index: Int64s, key: records.Key, target: Target, scratch: Bytes
) -> bool:
    """Give the target its rows. Returns whether the file is regular."""
    stream, scratch = carve(scratch, _stream_bytes(len(data)), np.uint8)
    scans, scratch = carve(scratch, _MOST_SCANS, _SCAN)
    spare, scratch = carve(scratch, MAX_COMPONENTS * BLOCK_SIZE + _PLACES_BYTES, np.uint8)
    cells, scratch = carve(scratch, entropy.row_cells(frame, frame.mcu_columns), np.int16)
    tables, scratch = carve(scratch, _ALL_TABLE_WORDS, np.int32)
    starts, scratch = carve(scratch, _start_count(len(data)), np.int32)
    coded, lines = (stream, starts, tables), 0
    scans = scans[: _read_scans(data, frame, scans, coded, spare)]
    for scan in scans:
        lines += scan.down
    if lines == 0:
        return False
    interval, per_row = entropy.spacing(frame, len(data) // lines)
    noted, scratch = carve(scratch, frame.mcu_rows * lines * per_row, np.int64)
    checkpoints, mcus = records.find(index, key, len(noted)), target.mcus
    top, left, bottom, right = mcus.top, mcus.left - mcus.left % interval, mcus.bottom, mcus.right
    surveys, mcu_cells = len(checkpoints) == 0, frame.blocks_per_mcu * BLOCK_SIZE
    if surveys:
        top, left, bottom, right = 0, 0, frame.mcu_rows, frame.mcu_columns

    for row in range(top, bottom):
        cells[left * mcu_cells : right * mcu_cells] = 0
        keeps, first_slot = mcus.top <= row < mcus.bottom, row * lines * per_row
        for scan in scans:
            for line in range(row * scan.down, (row + 1) * scan.down):
                first_cell = (line - row * scan.down) * scan.across * BLOCK_SIZE
                own = cells[first_cell + (scan.cells[0] if scan.first else 0) :]
                for column in range(left, right, interval):
                    slot = first_slot + column // interval
                    if surveys:
                        noted[slot] = scan.checkpoint if line or column else 0
                    else:
                        scan.checkpoint = checkpoints[slot]
                    stop = min(min(column + interval, right) * scan.across, scan.columns)
                    columns = column * scan.across, stop if line < scan.rows else 0, mcu_cells
                    if not _pass_units(scan, line, columns, coded, own, spare, keeps):
                        return False
                first_slot += per_row
        if keeps:
            take_row(frame, cells, row, 0, target)
            assemble(frame, row, row + 1, target)
    if surveys:
        records.offer(index, key, records.as_bytes(noted))
    return True
