"""What a file's headers say, as one record. Every length and index in them is checked here."""

from typing import Any

import numpy as np

from feedline._codecs.native.picture import UPRIGHT, read_integer, read_orientation
from feedline._native.jit import Bytes, inlined, routine, viewing
from feedline._native.memory import address_of, array_at, stack_words

BLOCK_SIDE = 8
BLOCK_SIZE = 64
MAX_COMPONENTS = 3
MAX_BLOCKS_PER_MCU = 10
TABLE_SLOTS = 4
ABSENT = -1

FRAME = np.dtype(
    [
        ("is_progressive", np.int64),
        ("height", np.int64),
        ("width", np.int64),
        ("orientation", np.int64),
        ("components", np.int64),
        ("identifiers", np.int64),  # a byte for each component, the last one lowest
        ("restart_interval", np.int64),  # in MCUs, the units of interleaved blocks; 0 for none
        ("scan_marker", np.int64),  # of the first scan
        ("scan_start", np.int64),
        ("mcu_rows", np.int64),
        ("mcu_columns", np.int64),
        ("blocks_per_mcu", np.int64),
        # For each component: its blocks in an MCU, and the slots of its tables.
        ("across", np.int64, MAX_COMPONENTS),
        ("down", np.int64, MAX_COMPONENTS),
        ("first_block", np.int64, MAX_COMPONENTS),
        ("quantizer", np.int64, MAX_COMPONENTS),
        ("dc_table", np.int64, MAX_COMPONENTS),
        ("ac_table", np.int64, MAX_COMPONENTS),
        # For each slot: where in the file its definition begins. AC slots follow DC slots.
        ("quantizer_at", np.int64, TABLE_SLOTS),
        ("huffman_at", np.int64, 2 * TABLE_SLOTS),
    ]
)

Frame = Any  # one record of that type
_FRAME_WORDS = FRAME.itemsize // 8

MAX_CODE_LENGTH = 16
MAX_FILE_BYTES = 1 << 28  # a bit position must fit the index's 31 bits

_START_OF_IMAGE = 0xFFD8
_BASELINE, _EXTENDED, _PROGRESSIVE, HUFFMAN_TABLES = 0xC0, 0xC1, 0xC2, 0xC4
START_OF_SCAN, _QUANTIZERS, RESTART_INTERVAL = 0xDA, 0xDB, 0xDD
_APP0, _APP1, _APP14, _APP15, _COMMENT = 0xE0, 0xE1, 0xEE, 0xEF, 0xFE

_JFIF, _EXIF, _ADOBE = (int.from_bytes(name, "big") for name in (b"JFIF\0", b"Exif\0\0", b"Adobe"))
_RGB_IDS = int.from_bytes(b"RGB", "big")
_JFIF_BYTES, _ADOBE_BYTES = 14, 12
_SEQUENTIAL = 0x003F00  # all coefficients, with no successive approximation
MAX_SIDE = 65500
NARROWEST_SMOOTHED = 5  # libjpeg upsamples narrower images by repetition
_LEAST_BITS_PER_BLOCK = 2


@viewing
def frame_on_stack() -> Frame:
    return array_at(address_of(stack_words(_FRAME_WORDS)), 1, FRAME)[0]


@inlined
def _number(data: Bytes, start: int, length: int) -> int:
    return read_integer(data, start, length, True)


@routine
def _read_quantizers(data: Bytes, start: int, end: int, frame: Frame) -> bool:
    while start < end:
        is_wide, slot = data[start] >> 4, data[start] & 15
        if is_wide > 1 or slot >= TABLE_SLOTS:
            return False
        frame.quantizer_at[slot] = start
        start += 1 + BLOCK_SIZE * (1 + is_wide)
    return start == end


@routine
def read_huffman_tables(data: Bytes, start: int, end: int, frame: Frame) -> bool:
    while start + MAX_CODE_LENGTH < end:
        is_ac, slot = data[start] >> 4, data[start] & 15
        symbols = codes = 0
        for length in range(1, MAX_CODE_LENGTH + 1):
            symbols += data[start + length]
            codes = 2 * codes + data[start + length]
            if codes >= 1 << length:
                return False
        if is_ac > 1 or slot >= TABLE_SLOTS or symbols > 256:
            return False
        frame.huffman_at[is_ac * TABLE_SLOTS + slot] = start
        start += 1 + MAX_CODE_LENGTH + symbols
    return start == end


@routine
def _read_components(segment: Bytes, frame: Frame) -> int:
    """Returns the components' identifiers as one number, or ABSENT."""
    count = (len(segment) - 6) // 3
    if count not in (1, 3) or len(segment) != 6 + 3 * count or segment[5] != count:
        return ABSENT
    frame.height, frame.width = _number(segment, 1, 2), _number(segment, 3, 2)
    frame.components, frame.blocks_per_mcu, identifiers = count, 0, 0
    for component in range(count):
        entry = segment[6 + 3 * component :]
        across, down = entry[1] >> 4, entry[1] & 15
        if count == 1 and 1 <= across <= 4 and 1 <= down <= 4:
            across = down = 1  # a lone component is not interleaved
        if not (1 <= across <= 2 and 1 <= down <= 2 and entry[2] < TABLE_SLOTS):
            return ABSENT
        frame.across[component], frame.down[component] = across, down
        frame.quantizer[component], frame.first_block[component] = entry[2], frame.blocks_per_mcu
        frame.blocks_per_mcu += across * down
        identifiers = identifiers << 8 | entry[0]
    return identifiers if segment[0] == 8 else ABSENT


@routine
def _read_scan_header(segment: Bytes, identifiers: int, frame: Frame) -> bool:
    """Whether the scan holds all components, in order, with tables that are defined."""
    count = frame.components
    if len(segment) != 4 + 2 * count or segment[0] != count:
        return False
    listed = 0
    for component in range(count):
        listed = listed << 8 | segment[1 + 2 * component]
        dc_slot, ac_slot = segment[2 + 2 * component] >> 4, segment[2 + 2 * component] & 15
        if dc_slot >= TABLE_SLOTS or ac_slot >= TABLE_SLOTS:
            return False
        frame.dc_table[component], frame.ac_table[component] = dc_slot, TABLE_SLOTS + ac_slot
        if min(frame.huffman_at[dc_slot], frame.huffman_at[TABLE_SLOTS + ac_slot]) == ABSENT:
            return False
    return listed == identifiers and _number(segment, 1 + 2 * count, 3) == _SEQUENTIAL


@routine
def _lay_out_mcus(frame: Frame, scan_bytes: int) -> bool:
    """Whether each component has a quantizer and a usual sampling, and the data is enough."""
    for component in range(frame.components):
        if frame.quantizer_at[frame.quantizer[component]] == ABSENT:
            return False
    across, down = frame.across, frame.down
    frame.mcu_columns = -(-frame.width // (BLOCK_SIDE * across[0]))
    frame.mcu_rows = -(-frame.height // (BLOCK_SIDE * down[0]))
    if frame.components > 1:
        if (
            across[1] != across[2]
            or down[1] != down[2]
            or across[1] > across[0]
            or down[1] > down[0]
        ):
            return False
        if across[1] < across[0] and frame.width < NARROWEST_SMOOTHED:
            return False
    blocks = frame.mcu_rows * frame.mcu_columns * frame.blocks_per_mcu
    fits = max(frame.height, frame.width) <= MAX_SIDE and frame.blocks_per_mcu <= MAX_BLOCKS_PER_MCU
    return fits and 0 < blocks * _LEAST_BITS_PER_BLOCK <= 8 * scan_bytes


@routine
def read_frame(data: Bytes, frame: Frame) -> bool:
    """Fill in the frame. Returns whether the region decoder takes such a file.

    The scan headers of a progressive file are left to the caller.
    """
    if not 4 <= len(data) < MAX_FILE_BYTES or _number(data, 0, 2) != _START_OF_IMAGE:
        return False
    for slot in range(2 * TABLE_SLOTS):
        frame.huffman_at[slot] = frame.quantizer_at[slot % TABLE_SLOTS] = ABSENT
    frame.restart_interval, frame.orientation = 0, UPRIGHT
    identifiers = adobe_transform = ABSENT
    has_jfif = has_exif = False
    position, sound = 2, True
    while sound and position + 4 <= len(data) and data[position] == 0xFF:
        marker, start = data[position + 1], position + 4
        if marker == 0xFF:  # a fill byte
            position += 1
            continue
        position += 2 + _number(data, position + 2, 2)
        if not start <= position <= len(data):
            return False
        segment = data[start:position]
        if marker == START_OF_SCAN:
            frame.scan_marker, frame.scan_start = start - 4, position
            if identifiers == ABSENT:
                return False
            if not (frame.is_progressive or _read_scan_header(segment, identifiers, frame)):
                return False
            says_rgb = (
                identifiers == _RGB_IDS if adobe_transform == ABSENT else adobe_transform == 0
            )
            is_rgb = frame.components == 3 and says_rgb and not has_jfif
            return not is_rgb and _lay_out_mcus(frame, len(data) - position)
        if marker == _QUANTIZERS:
            sound = _read_quantizers(data, start, position, frame)
        elif marker == HUFFMAN_TABLES:
            sound = read_huffman_tables(data, start, position, frame)
        elif marker in (_BASELINE, _EXTENDED, _PROGRESSIVE) and identifiers == ABSENT:
            identifiers = frame.identifiers = _read_components(segment, frame)
            frame.is_progressive, sound = marker == _PROGRESSIVE, identifiers != ABSENT
        elif marker == RESTART_INTERVAL and len(segment) == 2:
            frame.restart_interval = _number(segment, 0, 2)
        elif marker == _APP0 and len(segment) >= _JFIF_BYTES:
            has_jfif |= _number(segment, 0, 5) == _JFIF
        elif marker == _APP1 and len(segment) >= 6:
            if _number(segment, 0, 6) == _EXIF and not has_exif:
                has_exif, frame.orientation = True, read_orientation(segment[6:])
        elif marker == _APP14 and len(segment) >= _ADOBE_BYTES:
            if _number(segment, 0, 5) == _ADOBE:
                adobe_transform = segment[_ADOBE_BYTES - 1]
        else:
            sound = _APP0 <= marker <= _APP15 or marker == _COMMENT
    return False
