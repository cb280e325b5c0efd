"""The first pass over a file: check all of its entropy-coded data, and note the checkpoints."""

import numpy as np

from feedline._codecs.jpeg import bitstream
from feedline._codecs.jpeg.bitstream import ends_soundly, peek
from feedline._codecs.jpeg.entropy import predictor_fits, with_predictor
from feedline._codecs.jpeg.frame import (
    BLOCK_SIZE,
    MAX_BLOCKS_PER_MCU,
    MAX_CODE_LENGTH,
    MAX_COMPONENTS,
    TABLE_SLOTS,
    Frame,
)
from feedline._native.jit import Bytes, Int32s, Int64s, inlined, routine
from feedline._native.memory import ALIGNMENT, carve, read, shift_left, top_bits, unlikely, write

# Tables that step over several symbols at once, for when only their lengths matter.
#
# A skip is a number of bits, and above it a number of coefficients, so skips can be added. The end
# of a block counts as a coefficient, and makes the skip negative.

_WIDEST = 12
_ONE_COEFFICIENT = 1 << 8
_ENDS_BLOCK = -(1 << 31)
_SLOT_WORDS = 2 << _WIDEST  # in a slot, the table for windows of w bits begins at 1 << w

SKIP_WORDS = 2 * TABLE_SLOTS * _SLOT_WORDS


@inlined
def table_of(slot: int) -> int:
    return slot * _SLOT_WORDS + (1 << _WIDEST)


@inlined
def slot_of(table: int) -> int:
    return table // _SLOT_WORDS


@inlined
def skip_at(skips: Int32s, table: int, bits: int) -> int:
    return read(skips, table + top_bits(bits, _WIDEST))


@inlined
def span(skip: int) -> int:
    """The coefficients passed. If they overrun the block, take `single_skip` instead."""
    return skip >> 8 & 0xFFFF


@inlined
def _skip_of(bit_count: int, run: int) -> int:
    if bitstream.END_OF_BLOCK <= run < bitstream.INVALID:
        return bit_count + _ONE_COEFFICIENT + _ENDS_BLOCK
    return bit_count + (run + 1) * _ONE_COEFFICIENT


@inlined
def single_skip(tables: Int32s, slot: int, bits: int) -> int:
    """The skip of one symbol. If this too overruns the block, the data is irregular."""
    entry = bitstream.look_up(tables, slot * bitstream.TABLE_WORDS, bits)
    return _skip_of(bitstream.bit_count(entry), bitstream.zero_run(entry))


@routine
def _build_slot(definition: Bytes, is_ac: bool, skips: Int32s) -> None:
    """For each window of bits, the sum over the symbols whose codes lie wholly inside it."""
    for width in range(1 if is_ac else _WIDEST, _WIDEST + 1):
        place, number = 1 << width, 0
        for length in range(1, width + 1):
            for _ in range(definition[length]):
                run, size = bitstream.meaning(read(definition, 1 + MAX_CODE_LENGTH + number), is_ac)
                skip = _skip_of(length + size, run)
                count, rest = 1 << (width - length), width - length - size
                if is_ac and rest > 0 and run < BLOCK_SIZE:
                    for start in range(place, place + count, 1 << rest):
                        for tail in range(1 << rest):
                            write(skips, start + tail, skip + read(skips, (1 << rest) + tail))
                else:
                    bitstream.fill(skips, place, count, skip)
                place, number = place + count, number + 1
        # A longer code adds nothing to a skip. At the start of one, it must be looked up.
        longer = (BLOCK_SIZE + 1) * _ONE_COEFFICIENT if width == _WIDEST else 0
        bitstream.fill(skips, place, (2 << width) - place, longer)


@routine
def build_skips(data: Bytes, frame: Frame, skips: Int32s) -> None:
    used = bitstream.used_slots(frame)
    for slot in range(2 * TABLE_SLOTS):
        if used >> slot & 1:
            own = skips[slot * _SLOT_WORDS : (slot + 1) * _SLOT_WORDS]
            _build_slot(data[frame.huffman_at[slot] :], slot >= TABLE_SLOTS, own)


# Guesses at where blocks begin, made in four parts of a file at once.
#
# Each scout starts at an arbitrary bit, as if an MCU began there. Huffman codes resynchronize, so
# it soon falls in step with the real blocks. Its marks say only this: if such a block begins at one
# mark, it is sound and ends at the next. The survey trusts a mark only when it gets there itself.

SCOUTS = 4
UNSOUND = -1  # in place of the mark of a block that is irregular
TABLE_AT_WORDS = MAX_BLOCKS_PER_MCU * BLOCK_SIZE

_ROUNDS = 16  # of two steps each, between looks at the limits
_MARGIN = 2 * _ROUNDS + 3
_SHORTEST_INTERVAL = 32  # MCUs; a restart marker throws a scout out of step for some

# A bit position, the bits there, a cell of the MCU, and the number of its last mark.
Scout = tuple[int, int, int, int]


@inlined
def marks_per_scout(frame: Frame) -> int:
    """Room for half the MCUs. It is whole MCUs, so a mark's number tells its block's kind."""
    return (frame.mcu_rows * frame.mcu_columns // 2 + _MARGIN + 1) * frame.blocks_per_mcu


@routine
def _lay_out_tables(frame: Frame, table_at: Int32s) -> None:
    for component in range(frame.components):
        first = frame.first_block[component]
        for block in range(first, first + frame.across[component] * frame.down[component]):
            ac_table = table_of(frame.ac_table[component])
            bitstream.fill(table_at, block * BLOCK_SIZE, BLOCK_SIZE, ac_table)
            table_at[block * BLOCK_SIZE] = table_of(frame.dc_table[component])


@inlined
def _step(scout: Scout, tables: Int32s, skips: Int32s, table_at: Int32s, marks: Int32s) -> Scout:
    position, bits, cell, mark = scout
    table, block_end = read(table_at, cell), (cell | (BLOCK_SIZE - 1)) + 1
    skip = skip_at(skips, table, bits)
    reached = cell + span(skip)
    if unlikely(reached > block_end):
        skip = single_skip(tables, slot_of(table), bits)
        reached = cell + span(skip)
        if reached > block_end:
            write(marks, mark, UNSOUND)
            reached = block_end
    reached = block_end if skip < 0 else reached
    position += bitstream.bit_count(skip)
    write(marks, mark + 1, position)  # it stands once the block ends
    cell = 0 if reached == len(table_at) else reached
    return position, shift_left(bits, skip), cell, mark + (reached == block_end)


@inlined
def _refilled(scout: Scout, stream: Bytes) -> Scout:
    return scout[0], peek(stream, scout[0]), scout[2], scout[3]


@inlined
def _set_out(number: int, part: int, marks: Int32s) -> Scout:
    first = number * (len(marks) // SCOUTS)
    marks[first] = number * part
    return number * part, 0, 0, first


@inlined
def _may_go_on(scout: Scout, number: int, part: int, room: int) -> bool:
    return scout[0] < (number + 1) * part and scout[3] + _MARGIN < (number + 1) * room


@routine
def send_scouts(
    frame: Frame,
    stream: Bytes,
    bit_count: int,
    tables: Int32s,
    skips: Int32s,
    table_at: Int32s,
    marks: Int32s,
) -> tuple[int, int, int, int]:
    """Returns the number of each scout's last mark. All stop when the first is done."""
    table_at = table_at[: frame.blocks_per_mcu * BLOCK_SIZE]
    _lay_out_tables(frame, table_at)
    is_futile = 0 < frame.restart_interval < _SHORTEST_INTERVAL
    part, room = 0 if is_futile else bit_count // SCOUTS, len(marks) // SCOUTS
    a, b = _set_out(0, part, marks), _set_out(1, part, marks)
    c, d = _set_out(2, part, marks), _set_out(3, part, marks)
    while (
        _may_go_on(a, 0, part, room)
        and _may_go_on(b, 1, part, room)
        and _may_go_on(c, 2, part, room)
        and _may_go_on(d, 3, part, room)
    ):
        for _ in range(_ROUNDS):
            a = _step(_refilled(a, stream), tables, skips, table_at, marks)
            b = _step(_refilled(b, stream), tables, skips, table_at, marks)
            c = _step(_refilled(c, stream), tables, skips, table_at, marks)
            d = _step(_refilled(d, stream), tables, skips, table_at, marks)
            a, b = (
                _step(a, tables, skips, table_at, marks),
                _step(b, tables, skips, table_at, marks),
            )
            c, d = (
                _step(c, tables, skips, table_at, marks),
                _step(d, tables, skips, table_at, marks),
            )
    return a[3], b[3], c[3], d[3]


_FAILED = -1
_SCRATCH_PARTS = 4


@inlined
def survey_bytes(frame: Frame) -> int:
    words = SKIP_WORDS + TABLE_AT_WORDS + MAX_COMPONENTS
    return 4 * (words + SCOUTS * marks_per_scout(frame)) + _SCRATCH_PARTS * ALIGNMENT


@routine
def _skip_ac(stream: Bytes, position: int, slot: int, tables: Int32s, skips: Int32s) -> int:
    """The position after a block's AC coefficients."""
    done, table = 1, table_of(slot)
    while done < BLOCK_SIZE:
        bits = peek(stream, position)
        skip = skip_at(skips, table, bits)
        if done + span(skip) > BLOCK_SIZE:
            skip = single_skip(tables, slot, bits)
        done, position = done + span(skip), position + bitstream.bit_count(skip)
        if done > BLOCK_SIZE:
            return _FAILED
        if skip < 0:
            break
    return position


@inlined
def _component_of(frame: Frame, block: int) -> int:
    """Chroma's two components have the same number of blocks."""
    luma = frame.across[0] * frame.down[0]
    return int(block >= luma) + int(2 * block >= luma + frame.blocks_per_mcu)


@inlined
def _first_mark_from(
    position: int, scout: int, mark: int, lasts: tuple[int, int, int, int], marks: Int32s
) -> tuple[int, int]:
    """The scout and the number of the first mark from a position on, or of the very last."""
    while True:
        while mark < lasts[scout] and read(marks, mark) < position:
            mark += 1
        if mark < lasts[scout] or scout == SCOUTS - 1:
            return scout, mark
        scout += 1
        mark = scout * (len(marks) // SCOUTS)


@routine
def survey_scan(
    data: Bytes,
    frame: Frame,
    stream: Bytes,
    starts: Int32s,
    is_closed: bool,
    tables: Int32s,
    interval: int,
    checkpoints: Int64s,
    scratch: Bytes,
) -> bool:
    """Fill in a checkpoint every `interval` MCUs of each row. Returns whether the data is sound."""
    skips, scratch = carve(scratch, SKIP_WORDS, np.int32)
    table_at, scratch = carve(scratch, TABLE_AT_WORDS, np.int32)
    marks, scratch = carve(scratch, SCOUTS * marks_per_scout(frame), np.int32)
    predictors, scratch = carve(scratch, MAX_COMPONENTS, np.int32)
    build_skips(data, frame, skips)
    bit_count = 8 * starts[len(starts) - 1]
    lasts = send_scouts(frame, stream, bit_count, tables, skips, table_at, marks)

    position = end = noted = restarts = until_restart = scout = mark = 0
    trusted = 0  # marks before this number are in step with the survey, if `mark` is
    for _ in range(frame.mcu_rows):
        until_checkpoint = 0
        for _ in range(frame.mcu_columns):
            if until_restart == 0:
                if end - position >= 8:  # unread bytes before a restart marker
                    return False
                position, end = 8 * starts[restarts], 8 * starts[restarts + 1]
                until_restart, restarts = frame.restart_interval or -1, restarts + 1
                bitstream.fill(predictors, 0, MAX_COMPONENTS, 0)
            if until_checkpoint == 0:
                checkpoint = position
                for component in range(frame.components):
                    if not predictor_fits(predictors[component]):
                        return False
                    checkpoint = with_predictor(checkpoint, component, predictors[component])
                checkpoints[noted] = checkpoint
                until_checkpoint, noted = interval, noted + 1
            for block in range(frame.blocks_per_mcu):
                component = _component_of(frame, block)
                bits = peek(stream, position)
                entry = bitstream.look_up(
                    tables, frame.dc_table[component] * bitstream.TABLE_WORDS, bits
                )
                predictors[component] += np.int16(bitstream.coefficient(entry, bits))
                if unlikely(mark >= trusted or read(marks, mark) != position):
                    scout, mark = _first_mark_from(position, scout, mark, lasts, marks)
                    in_step = read(marks, mark) == position and mark % frame.blocks_per_mcu == block
                    trusted = lasts[scout] if in_step else 0
                if mark < trusted and read(marks, mark + 1) != UNSOUND:
                    position, mark = read(marks, mark + 1), mark + 1
                else:
                    trusted = 0
                    position += bitstream.bit_count(entry)
                    position = _skip_ac(stream, position, frame.ac_table[component], tables, skips)
                if unlikely(
                    not 0 <= position <= end or bitstream.zero_run(entry) == bitstream.INVALID
                ):
                    return False
            until_restart, until_checkpoint = until_restart - 1, until_checkpoint - 1
    return ends_soundly(stream, (position + 7) >> 3, bit_count >> 3, is_closed, False)
