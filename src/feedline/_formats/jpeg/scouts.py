"""Guesses at where blocks begin, made in four parts of a file at once.

Each scout starts at an arbitrary bit, as if an MCU began there. Huffman codes resynchronize, so it
soon falls in step with the real blocks. Its marks say only this: if such a block begins at one
mark, it is sound and ends at the next. The survey trusts a mark only when it gets there itself.
"""

from feedline._formats.jpeg import huffman
from feedline._formats.jpeg import skips as skipping
from feedline._formats.jpeg.bitstream import peek
from feedline._formats.jpeg.frame import BLOCK_SIZE, MAX_BLOCKS_PER_MCU, Frame
from feedline._native.bits import shift_left, unlikely
from feedline._native.jit import Bytes, Int32s, inlined, routine
from feedline._native.memory import read, write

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
            ac_table = skipping.table_of(frame.ac_table[component])
            huffman.fill(table_at, block * BLOCK_SIZE, BLOCK_SIZE, ac_table)
            table_at[block * BLOCK_SIZE] = skipping.table_of(frame.dc_table[component])


@inlined
def _step(scout: Scout, tables: Int32s, skips: Int32s, table_at: Int32s, marks: Int32s) -> Scout:
    position, bits, cell, mark = scout
    table, block_end = read(table_at, cell), (cell | (BLOCK_SIZE - 1)) + 1
    skip = skipping.skip_at(skips, table, bits)
    reached = cell + skipping.span(skip)
    if unlikely(reached > block_end):
        skip = skipping.single_skip(tables, skipping.slot_of(table), bits)
        reached = cell + skipping.span(skip)
        if reached > block_end:
            write(marks, mark, UNSOUND)
            reached = block_end
    reached = block_end if skip < 0 else reached
    position += huffman.bit_count(skip)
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
