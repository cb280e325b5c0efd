"""The first pass over a file: check all of its entropy-coded data, and note the checkpoints.

AC coefficients are only skipped, so one lookup can step over several symbols.
"""

import numpy as np

from feedline.formats.jpeg import huffman
from feedline.formats.jpeg.bitstream import peek
from feedline.formats.jpeg.checkpoints import predictor_fits, with_predictor
from feedline.formats.jpeg.frame import BLOCK_SIZE, MAX_COMPONENTS, TABLE_SLOTS, Frame
from feedline.formats.jpeg.markers import MAX_CODE_LENGTH
from feedline.native.bits import shift_left, top_bits, unlikely
from feedline.native.jit import Bytes, Int32s, Int64s, inlined, routine
from feedline.native.memory import read, write

_SKIP_BITS = 12
# A skip is a number of bits, and above it a number of coefficients. So skips can be added.
_COEFFICIENTS_SHIFT = 8
_ENDS_BLOCK = 1024  # added to the coefficients of a skip whose last symbol ends the block
_WINDOWS = 2 << _SKIP_BITS  # a table for windows of each width w begins at 1 << w

SKIP_WORDS = TABLE_SLOTS * _WINDOWS + MAX_COMPONENTS
_FAILED = -1


@routine
def _build_skips(definition: Bytes, skips: Int32s) -> None:
    """For each window of bits, the sum over the symbols whose codes lie wholly inside it."""
    skips[1] = 0
    for width in range(1, _SKIP_BITS + 1):
        place, number = 1 << width, 0
        for length in range(1, width + 1):
            for _ in range(definition[length]):
                run, size = huffman.meaning(read(definition, 1 + MAX_CODE_LENGTH + number), True)
                advance = _ENDS_BLOCK if run == huffman.END_OF_BLOCK else run + 1
                skip = (length + size) | advance << _COEFFICIENTS_SHIFT
                count, rest = 1 << (width - length), width - length - size
                if rest > 0 and run < BLOCK_SIZE:
                    for start in range(place, place + count, 1 << rest):
                        for tail in range(1 << rest):
                            write(skips, start + tail, skip + read(skips, (1 << rest) + tail))
                else:
                    huffman.fill(skips, place, count, skip)
                place, number = place + count, number + 1
        # A longer code adds nothing to a skip. At the start of one, it must be looked up.
        longer = BLOCK_SIZE << _COEFFICIENTS_SHIFT if width == _SKIP_BITS else 0
        huffman.fill(skips, place, (2 << width) - place, longer)


@inlined
def _skip_ac(
    stream: Bytes, position: int, bits: int, tables: Int32s, table: int, skips: Int32s
) -> int:
    """The position after a block's AC coefficients. `bits` are the ones at `position`."""
    done = 1
    while done < BLOCK_SIZE:
        # Reading ahead of the lookup keeps this load out of the chain of dependent steps.
        ahead = peek(stream, position)
        skip = read(skips, top_bits(bits, _SKIP_BITS))
        reached = done + (skip >> _COEFFICIENTS_SHIFT)
        if reached >= BLOCK_SIZE:
            if _ENDS_BLOCK <= reached < _ENDS_BLOCK + BLOCK_SIZE:
                return position + huffman.bit_count(skip)
            # The block may end inside the skip, so take one symbol.
            skip = huffman.look_up(tables, table, ahead)
            run = huffman.zero_run(skip)
            reached = BLOCK_SIZE if run == huffman.END_OF_BLOCK else done + run + 1
            if unlikely(reached > BLOCK_SIZE):
                return _FAILED
        bits, position, done = shift_left(ahead, skip), position + huffman.bit_count(skip), reached
    return position


@inlined
def _skip_mcu(
    frame: Frame, stream: Bytes, position: int, tables: Int32s, skips: Int32s, predictors: Int32s
) -> int:
    for component in range(frame.components):
        dc_table = frame.dc_table[component] * huffman.TABLE_WORDS
        ac_slot = frame.ac_table[component]
        widest = skips[(ac_slot - TABLE_SLOTS) * _WINDOWS + (1 << _SKIP_BITS) :]
        for _ in range(frame.across[component] * frame.down[component]):
            bits = peek(stream, position)
            entry = huffman.look_up(tables, dc_table, bits)
            predictors[component] += np.int16(huffman.coefficient(entry, bits))
            position, bits = position + huffman.bit_count(entry), shift_left(bits, entry)
            position = _skip_ac(
                stream, position, bits, tables, ac_slot * huffman.TABLE_WORDS, widest
            )
            if unlikely(position == _FAILED or huffman.zero_run(entry) == huffman.INVALID):
                return _FAILED
    return position


@routine
def survey_scan(
    data: Bytes,
    frame: Frame,
    stream: Bytes,
    starts: Int32s,
    tables: Int32s,
    skips: Int32s,
    interval: int,
    checkpoints: Int64s,
) -> bool:
    """Fill in a checkpoint every `interval` MCUs of each row. Returns whether the data is sound."""
    built = 0
    for component in range(frame.components):
        slot = frame.ac_table[component]
        if not built >> slot & 1:
            _build_skips(data[frame.huffman_at[slot] :], skips[(slot - TABLE_SLOTS) * _WINDOWS :])
        built |= 1 << slot
    predictors = skips[TABLE_SLOTS * _WINDOWS : SKIP_WORDS]
    position = end = noted = restarts = until_restart = 0
    for _ in range(frame.mcu_rows):
        until_checkpoint = 0
        for _ in range(frame.mcu_columns):
            if until_restart == 0:
                if end - position >= 8:  # unread bytes before a restart marker
                    return False
                position, end = 8 * starts[restarts], 8 * starts[restarts + 1]
                until_restart, restarts = frame.restart_interval or -1, restarts + 1
                huffman.fill(predictors, 0, MAX_COMPONENTS, 0)
            if until_checkpoint == 0:
                checkpoint = position
                for component in range(frame.components):
                    if not predictor_fits(predictors[component]):
                        return False
                    checkpoint = with_predictor(checkpoint, component, predictors[component])
                checkpoints[noted] = checkpoint
                until_checkpoint, noted = interval, noted + 1
            position = _skip_mcu(frame, stream, position, tables, skips, predictors)
            if not 0 <= position <= end:
                return False
            until_restart, until_checkpoint = until_restart - 1, until_checkpoint - 1
    return True
