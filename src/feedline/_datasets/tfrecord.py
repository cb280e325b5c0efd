"""TFRecord files. A record is a length, its checksum, the content and its checksum."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

import numpy as np

from feedline._datasets import index_files, opening, protobuf
from feedline._datasets.index_files import Records, not_a, quoted
from feedline._native import vector
from feedline._native.jit import Bytes, Int64s, Int64Table, inlined, kernel, routine
from feedline._native.memory import array_at, copy_bytes, read

_STEMS = ("*.tfrecord", "*.tfrecords", "*.tfrec", "*.record", "*-of-*[0-9][0-9]")
ENDINGS = tuple(stem + packing for packing in ("", ".gz", ".zst") for stem in _STEMS)

_POLYNOMIAL = 0x82F63B78
_ONES = 0xFFFFFFFF
_LAGS = tuple(8 * (209 - power) for power in (144, 54, 39, 14, 0))
_HISTORY = max(_LAGS)
_LANES = 64
_BLOCK = 16384
SCRATCH_BYTES = _HISTORY + _BLOCK

HEAD, _TAIL = 12, 4
_FRAME = HEAD + _TAIL
_MASK = 0xA282EAD8
SOUND, BAD_LENGTH, OTHER_LENGTH, BAD_CONTENT, NO_EXAMPLE = range(5)
FAULTS = {
    BAD_LENGTH: "the record is damaged: the checksum of its length is wrong",
    OTHER_LENGTH: "the record's length is not the one in the index",
    BAD_CONTENT: "the record is damaged: its checksum is wrong",
    NO_EXAMPLE: "the record is not a tf.train.Example",
}


@inlined
def word_at(data: Bytes, place: int) -> int:
    """Four bytes, without a sign."""
    word = 0
    for byte in range(4):
        word |= read(data, place + byte) << 8 * byte
    return word


# CRC-32C at the speed of memory, without any one CPU's instructions.
#
# The polynomial divides x^209 + x^144 + x^54 + x^39 + x^14 + 1, and still does with x^64 in the
# place of x. Dividing a message by that takes only XORs of bytes that lie far apart, and leaves a
# short remainder with the same checksum, which a table finishes.


def _byte_table() -> np.ndarray:
    table = np.arange(256, dtype=np.int64)
    for _ in range(8):
        table = table >> 1 ^ (table & 1) * _POLYNOMIAL
    return table


_TABLE = _byte_table()


@inlined
def _advance(state: int, byte: int) -> int:
    return read(_TABLE, (state ^ byte) & 255) ^ state >> 8


@routine
def _divide(data: Bytes, quotient: Bytes) -> None:
    """Leave the quotient's latest bytes at the start of its array."""
    for start in range(0, len(data), _BLOCK):
        size = min(_BLOCK, len(data) - start)
        for place in range(0, size, _LANES):
            run = vector.load(data, start + place, _LANES)
            for lag in _LAGS:
                run = run ^ vector.load(quotient, _HISTORY + place - lag, _LANES)
            vector.store(quotient, _HISTORY + place, run)
        for place in range(0, _HISTORY, 8):
            vector.store(quotient, place, vector.load(quotient, size + place, 8))


@routine
def crc32c(data: Bytes, scratch: Bytes) -> int:
    divided = (len(data) - _HISTORY) // _LANES * _LANES
    if divided <= 0:
        state = _ONES
        for place in range(len(data)):
            state = _advance(state, read(data, place))
        return state ^ _ONES
    scratch[:_HISTORY] = 0
    scratch[:4] = 255  # the initial state, which the longest lag adds to the first four bytes
    _divide(data[:divided], scratch)
    remainder = scratch[_HISTORY : _HISTORY + len(data) - divided]
    copy_bytes(remainder, data[divided:])
    for lag in _LAGS:
        for place in range(0, lag, 8):
            carried = vector.load(scratch, _HISTORY + place - lag, 8)
            vector.store(remainder, place, vector.load(remainder, place, 8) ^ carried)
    state = 0
    for place in range(len(remainder)):
        state = _advance(state, read(remainder, place))
    return state ^ _ONES


@routine
def _is_intact(record: Bytes, start: int, end: int, scratch: Bytes) -> bool:
    """Whether these bytes have the checksum that follows them."""
    crc = crc32c(record[start:end], scratch)
    return ((crc >> 15 | crc << 17) + _MASK) & 0xFFFFFFFF == word_at(record, end)


@routine
def _frame_fault(record: Bytes, scratch: Bytes) -> int:
    if len(record) < _FRAME or not _is_intact(record, 0, 8, scratch):
        return BAD_LENGTH
    if word_at(record, 0) | word_at(record, 4) << 32 != len(record) - _FRAME:
        return OTHER_LENGTH
    return SOUND if _is_intact(record, HEAD, len(record) - _TAIL, scratch) else BAD_CONTENT


@kernel(nogil=True)
def parse_records(
    addresses: Int64s,
    sizes: Int64s,
    names: Bytes,
    name_ends: Int64s,
    scratch: Bytes,
    found: Int64Table,
    faults: Int64s,
) -> None:
    """Verify each record, and locate the named features in its row of `found`."""
    for slot in range(len(addresses)):
        record = array_at(addresses[slot], sizes[slot], np.uint8)
        faults[slot] = _frame_fault(record, scratch)
        if faults[slot] == SOUND and not protobuf.locate_features(
            record, HEAD, len(record) - _TAIL, names, name_ends, found[slot]
        ):
            faults[slot] = NO_EXAMPLE


@kernel()
def _head_is_intact(head: Bytes) -> bool:
    return _is_intact(head, 0, 8, head[:0])  # eight bytes need no scratch


def is_tfrecord(head: bytes) -> bool:
    return len(head) >= HEAD and _head_is_intact(np.frombuffer(bytearray(head[:HEAD]), np.uint8))


def scan(path: str, compressed: set[str]) -> Records:
    with opening.for_scanning(path, is_tfrecord, compressed) as file:
        file_size = _checked_size(file, path)
        return index_files.walk(path, file_size, lambda at: _end_of_record(file, at, file_size))


def read_index(index: str, path: str, compressed: set[str]) -> tuple[Records, bool]:
    """The records that an index chooses, and whether they are only the file's first ones."""
    offsets, sizes = index_files.read_pairs(index, "an offset and a size").T
    ends = offsets + sizes
    with opening.for_probing(path) as file:
        if opening.is_compressed(file, is_tfrecord):  # the records are compared as they are read
            compressed.add(path)
            if not len(ends) and opening.Forward(file, path).read_range(0, 1):
                raise index_files.mismatch(index, path, "it lists no records")
            return Records(offsets, sizes), False
        file_size = _checked_size(file, path)
        suspects = np.flatnonzero((ends > file_size) | (sizes < _FRAME))[:1].tolist()
        for record in (suspects or [int(ends.argmax())]) if len(ends) else []:
            try:
                if ends[record] > file_size:
                    raise ValueError(f"the file is cut: it ends at byte {file_size}")
                if _end_of_record(file, int(offsets[record]), file_size) != ends[record]:
                    raise ValueError(FAULTS[OTHER_LENGTH])
            except ValueError as error:
                reason = f"record {record} at byte {offsets[record]}: {error}"
                raise index_files.mismatch(index, path, reason) from None
    if file_size and not len(ends):
        raise index_files.mismatch(index, path, "it lists no records")
    return Records(offsets, sizes), bool(sizes.sum() == ends.max(initial=0) < file_size)


def format_index(path: str) -> tuple[bytes, int]:
    """The index file's content, and the number of samples."""
    records = scan(path, set())
    return index_files.format_pairs(*records, " "), len(records.offsets)


def features_at(path: str) -> dict[str, tuple[str, int]]:
    """The type and the number of values of each feature of the first record."""
    (features,) = features_along(path, [0])
    return features


def features_along(path: str, offsets: Iterable[int]) -> Iterator[dict[str, tuple[str, int]]]:
    """The same at rising offsets. A compressed file is decompressed once, up to the last."""
    with opening.for_probing(path) as file:
        content_at = _record_reader(file, path)
        for offset in offsets:
            try:
                yield protobuf.list_features(np.frombuffer(bytearray(content_at(offset)), np.uint8))
            except ValueError as error:
                problem = f"has no tf.train.Example at byte {offset}: {error}"
                raise ValueError(f"{quoted(path)} {problem}") from None


def _record_reader(file: BinaryIO, path: str) -> Callable[[int], bytes]:
    """Gives the content of the record at an offset."""

    def plain(offset: int) -> bytes:
        end = _end_of_record(file, offset, file.seek(0, os.SEEK_END))
        return file.read(end - offset - _FRAME)

    def decompressed(offset: int) -> bytes:
        head = stream.read_range(offset, HEAD)
        if not is_tfrecord(head):
            raise ValueError(FAULTS[BAD_LENGTH])
        size = int.from_bytes(head[:8], "little")
        if len(content := stream.read_range(offset + HEAD, size)) < size:
            raise ValueError("the file is cut inside the record")
        return content

    stream = opening.Forward(file, path)
    return decompressed if opening.is_compressed(file, is_tfrecord) else plain


def _checked_size(file: BinaryIO, path: str) -> int:
    head = file.read(_FRAME)
    if head and not is_tfrecord(head):  # TensorFlow writes an empty file for an empty shard
        raise not_a("TFRecord file", path, head)
    return file.seek(0, os.SEEK_END)


def _end_of_record(file: BinaryIO, offset: int, file_size: int) -> int:
    file.seek(offset)
    head = file.read(HEAD)
    if len(head) == HEAD and not is_tfrecord(head):
        raise ValueError(FAULTS[BAD_LENGTH])
    end = offset + _FRAME + int.from_bytes(head[:8], "little")
    if end > file_size:
        raise ValueError(f"the file is cut: it ends at byte {file_size}, inside the record")
    return end
