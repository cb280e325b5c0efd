"""MXNet's RecordIO. A record is cut in pieces wherever its content holds the magic number."""

import os
import struct
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from feedline._datasets import index_files
from feedline._datasets.index_files import Records, not_a
from feedline._datasets.tfrecord import word_at
from feedline._io import access
from feedline._native.jit import Bytes, Int64s, Int64Table, kernel, routine
from feedline._native.memory import array_at

_MAGIC = 0xCED7230A
_PIECE_HEAD = 8
_LENGTH_BITS = 29
_LENGTH_MASK = (1 << _LENGTH_BITS) - 1
_CONTINUED = (1, 2)  # the flags of a first and a middle piece
_CONTINUING = (2, 3)  # and those of a middle and a last one
_IMAGE_HEAD = 24  # the number of labels, a lone label and two ids
FAULT, LABEL_START, LABEL_COUNT, START, SIZE = range(5)
"""The rows of what `parse_records` finds."""
SOUND, BAD_FRAME, BAD_LABELS = range(3)
FAULTS = {
    BAD_FRAME: "the record is damaged: its magic number or its length is wrong",
    BAD_LABELS: "the record is too short for its header and labels",
}


@routine
def _join_pieces(record: Bytes) -> int:
    """Join them in place. Returns where the content now ends, or -1."""
    place, end = 0, _PIECE_HEAD
    while place + _PIECE_HEAD <= len(record) and word_at(record, place) == _MAGIC:
        word = word_at(record, place + 4)
        flag, size, start = word >> _LENGTH_BITS, word & _LENGTH_MASK, place + _PIECE_HEAD
        if flag > 3 or (flag in _CONTINUING) != (place > 0) or start + size > len(record):
            break
        if place > 0:
            for byte in range(4):
                record[end + byte] = _MAGIC >> 8 * byte & 255
            end += 4
            for byte in range(size):
                record[end + byte] = record[start + byte]
        end += size
        if flag not in _CONTINUED:
            return end
        place = start + (size + 3) // 4 * 4
    return -1


@kernel()
def parse_records(addresses: Int64s, sizes: Int64s, found: Int64Table) -> None:
    for slot in range(len(addresses)):
        record = array_at(addresses[slot], sizes[slot], np.uint8)
        end, labels = _join_pieces(record), _PIECE_HEAD + _IMAGE_HEAD
        listed = word_at(record, _PIECE_HEAD) if end >= labels else 0
        start = labels + 4 * listed
        found[FAULT, slot] = BAD_FRAME if end < 0 else BAD_LABELS if start > end else SOUND
        found[LABEL_START, slot] = labels if listed else _PIECE_HEAD + 4
        found[LABEL_COUNT, slot] = max(listed, 1)
        found[START, slot], found[SIZE, slot] = start, end - start


def is_recordio(head: bytes) -> bool:
    return head.startswith(struct.pack("<I", _MAGIC))


def scan(path: str) -> Records:
    with access.open_file(path) as file:
        file_size = _checked_size(file, path)
        return index_files.walk(path, file_size, lambda at: _end_of_record(file, at, file_size))


def read_index(index: str, paths: Sequence[str]) -> tuple[list[Records], bool]:
    """Each file's records, and whether they are only the first ones.

    The offsets run on through the files, as if they were one.
    """
    offsets = np.sort(index_files.read_pairs(index, "a key and an offset")[:, 1])
    left = offsets[np.diff(offsets, prepend=-1) > 0]  # `np.unique` hashes, which scales badly
    from_the_start, stops_early, listed = not left[:1].any(), False, []
    base = 0  # where the file begins among them all
    for number, path in enumerate(paths, 1):
        with access.open_file(path) as file:
            file_size = _checked_size(file, path)
            count = int(np.searchsorted(left, base + file_size))
            own, left = left[:count] - base, left[count:]
            try:
                end = _end_of_record(file, int(own[-1]), file_size) if count else 0
            except ValueError as error:
                reason = f"record {count - 1} at byte {own[-1]}: {error}"
                raise index_files.mismatch(index, path, reason) from None
        if number == len(paths) and len(left):
            reason = f"record {count} at byte {left[0] - base}: the file is cut at byte {file_size}"
            raise index_files.mismatch(index, path, reason)
        if from_the_start and end < file_size and not stops_early:
            # One that ends just where an earlier file does is likely that file's own index.
            if len(left) or not count:
                reason = f"the file goes on after its {count} records"
                raise index_files.mismatch(index, path, reason)
            stops_early = True
        listed.append(Records.between(np.append(own, end)))
        base += file_size
    return listed, stops_early


def format_index(path: str) -> tuple[bytes, int]:
    """The index file's content, and the number of samples."""
    offsets = scan(path).offsets
    return index_files.format_pairs(np.arange(len(offsets)), offsets, "\t"), len(offsets)


def _checked_size(file: BinaryIO, path: str) -> int:
    head = file.read(16)
    if head and not is_recordio(head):
        raise not_a("RecordIO file", path, head)
    return file.seek(0, os.SEEK_END)


def _end_of_record(file: BinaryIO, offset: int, file_size: int) -> int:
    place = offset
    while place + _PIECE_HEAD <= file_size:
        file.seek(place)
        magic, word = struct.unpack("<II", file.read(_PIECE_HEAD))
        flag, size = word >> _LENGTH_BITS, word & _LENGTH_MASK
        if magic != _MAGIC or (flag in _CONTINUING) != (place > offset):
            raise ValueError(FAULTS[BAD_FRAME])
        place += _PIECE_HEAD + size + -size % 4
        if flag not in _CONTINUED and place <= file_size:
            return place
    raise ValueError(f"the file is cut: it ends at byte {file_size}, inside the record")
