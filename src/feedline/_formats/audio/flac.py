"""A FLAC file's header, and the decoding of the file from its first frame."""

import os
from typing import BinaryIO, NamedTuple

import numpy as np

from feedline._formats.audio.flac_frames import HIGHEST_ORDER, LONGEST_BLOCK, PADDING, decode_frames

MOST_BITS = 24

_STREAM_INFO_BYTES = 34
_ID3_V1 = b"TAG"


class FlacHeader(NamedTuple):
    rate: int
    channels: int
    bits: int
    length: int
    """0 if the encoder wrote to a pipe, and could not go back to say."""
    first_frame: int


def read_header(file: BinaryIO, start: int) -> FlacHeader:
    file.seek(start + 8)
    fields = int.from_bytes(file.read(_STREAM_INFO_BYTES)[10:18], "big")
    at, size, is_last = start + 4, file.seek(0, os.SEEK_END), False
    while not is_last:
        file.seek(at)
        block = int.from_bytes(file.read(4), "big")
        at, is_last = at + 4 + (block & 0xFFFFFF), bool(block >> 31)
        if at > size:
            raise ValueError("the FLAC file is cut: it ends in its header")
        if not block:  # a run of zeros would otherwise be walked four bytes at a time
            raise ValueError("the FLAC file's header is damaged")
    rate, channels, bits = fields >> 44, (fields >> 41 & 7) + 1, (fields >> 36 & 31) + 1
    if not rate:
        raise ValueError("the FLAC file's header is damaged: its sample rate is 0")
    return FlacHeader(rate, channels, bits, fields & (1 << 36) - 1, at)


def measure(file: BinaryIO, header: FlacHeader, most: int) -> int:
    """The length of a stream whose header has none. The count stops once it is past `most`."""
    data = _frame_bytes(file, header)
    length, used = _decode(data, header, most + 1, np.empty(0, np.float32))
    rest = data[used:-PADDING]
    if length <= most and len(rest) and rest[:3].tobytes() != _ID3_V1:
        raise ValueError(f"the FLAC file is cut or damaged after {length} samples")
    return length


def decode(file: BinaryIO, header: FlacHeader, out: np.ndarray) -> int:
    """Fill a float32 table with a column for each channel. Gives how many rows are sound."""
    return min(_decode(_frame_bytes(file, header), header, len(out), out.ravel())[0], len(out))


def _frame_bytes(file: BinaryIO, header: FlacHeader) -> np.ndarray:
    size = file.seek(0, os.SEEK_END) - file.seek(header.first_frame)
    return np.frombuffer(bytearray().join([file.read(size), bytes(PADDING)]), np.uint8)


def _decode(data: np.ndarray, header: FlacHeader, wanted: int, out: np.ndarray) -> tuple[int, int]:
    scratch = np.empty(HIGHEST_ORDER + header.channels * LONGEST_BLOCK, np.int64)
    return decode_frames(data, header.channels, header.bits, wanted, scratch, out)
