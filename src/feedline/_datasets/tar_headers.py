"""Kernels that read a local or decompressed tar's headers as `tarfile` would.

They know files and folders, with USTAR, GNU or PAX names. Links, damage and all else are declined,
and left to `tar.scan`.
"""

import io
import os
from typing import BinaryIO, NamedTuple

import numpy as np

from feedline._datasets.tar import HEADER
from feedline._datasets.tar_columns import (
    DECLINED,
    END,
    EXTENSION,
    LINE,
    NAME,
    NEWLINE,
    NO_LINE,
    OFFSET,
    SIZE,
    SLASH,
    SPACE,
    WIDTH,
    ZERO,
    Columns,
    are_equal,
    decimal_at,
    extension_in,
)
from feedline._native.jit import Bytes, Int64s, Int64Table, inlined, kernel, routine
from feedline._native.memory import address_of, c_function, copy_bytes, read

_read_at = c_function("pread", np.int64)

# Where a header's fields start and end.
_NAME_END, _KIND, _PREFIX, _PREFIX_END = 100, 156, 345, 500
_SIZE, _SIZE_END, _SUM, _SUM_END = 124, 136, 148, 156
_OTHER_NUMBERS = ((100, 108), (108, 116), (116, 124), (136, 148), (329, 337), (337, 345))
_BINARY, _NEGATIVE = 0x80, 0xFF  # first bytes of a number that is not in octal
_FILE, _OLD_FILE, _FOLDER, _LONG_NAME, _PAX = b"0\x005Lx"
_EQUALS = ord("=")
_PATH, _PAX_SIZE, _CHARSET, _GNU = (
    np.frombuffer(key, np.uint8) for key in (b"path", b"size", b"hdrcharset", b"GNU.")
)

_WINDOW = 16 << 10  # holds an entry's headers, and so is longer than any name in them
_USUAL_HEADERS = 3 * HEADER  # with a long name, or PAX records
_FIRST_ROWS, _FIRST_TEXT, _GROWTH = 1024, 4 * _WINDOW, 4
_IN_MEMORY = -1
_NO_CONTENT = np.empty(0, np.uint8)
_PLACE, _COUNT, _USED = range(3)  # how far a scan has come in the tar, the rows and the text
_ENDED, _FULL = range(2)


class _Tar(NamedTuple):
    descriptor: int
    content: np.ndarray
    size: int


def scan(file: BinaryIO) -> Columns | None:
    """The members that `tar.scan` gives."""
    if not (tar := _reachable(file)):
        return None
    window, progress = np.empty(_WINDOW, np.uint8), np.zeros(3, np.int64)
    text, rows = np.empty(_FIRST_TEXT, np.uint8), np.empty((_FIRST_ROWS, WIDTH), np.int64)
    while (outcome := _scan(*tar, window, progress, text, rows)) == _FULL:
        if progress[_COUNT] == len(rows):
            rows = np.resize(rows, (_GROWTH * len(rows), WIDTH))
        else:
            text = np.resize(text, _GROWTH * len(text))
    return Columns(text[: progress[_USED]], rows[: progress[_COUNT]]) if outcome == _ENDED else None


def surely_fits(file: BinaryIO, listed: Columns) -> bool:
    """Whether the tar has a sound start, room for these members, and nothing after their last."""
    tar = _reachable(file)
    window, name = np.empty((2, _WINDOW), np.uint8)
    return tar is not None and _fits(*tar, window, name, listed.rows)


def _reachable(file: BinaryIO) -> _Tar | None:
    if os.name != "posix":
        return None
    if isinstance(file, io.BytesIO):
        content = np.frombuffer(file.getbuffer(), np.uint8)
        return _Tar(_IN_MEMORY, content, len(content))
    try:
        return _Tar(file.fileno(), _NO_CONTENT, file.seek(0, os.SEEK_END))
    except io.UnsupportedOperation:  # it is remote
        return None


@routine
def _load(tar: _Tar, place: int, target: Bytes) -> int:
    """How many bytes came. After an error none have."""
    if tar.descriptor != _IN_MEMORY:
        return max(_read_at(tar.descriptor, address_of(target), len(target), place), 0)
    copy_bytes(target, tar.content[place:])
    return min(len(target), len(tar.content[place:]))


@inlined
def _padded(size: int) -> int:
    return (size + HEADER - 1) // HEADER * HEADER


@inlined
def _length(field: Bytes) -> int:
    """Up to the first zero."""
    length = 0
    while length < len(field) and read(field, length):
        length += 1
    return length


@routine
def _octal(field: Bytes) -> int:
    number = place = 0
    while place < len(field) and read(field, place) == SPACE:
        place += 1
    while place < len(field) and 0 <= read(field, place) - ZERO < 8:
        number = number * 8 + read(field, place) - ZERO
        place += 1
    while place < len(field) and read(field, place) == SPACE:
        place += 1
    return DECLINED if place < len(field) and read(field, place) else number


@routine
def _size_in(header: Bytes) -> int:
    """DECLINED unless the checksum is right, and all the numbers are numbers."""
    total = SPACE * (_SUM_END - _SUM)
    for place in range(HEADER):
        total += read(header, place)
    for place in range(_SUM, _SUM_END):
        total -= read(header, place)
    if total != _octal(header[_SUM:_SUM_END]):
        return DECLINED
    for start, end in _OTHER_NUMBERS:
        is_octal = header[start] != _BINARY and header[start] != _NEGATIVE
        if is_octal and _octal(header[start:end]) == DECLINED:
            return DECLINED
    return _octal(header[_SIZE:_SIZE_END])


@routine
def _pax_name(records: Bytes, size: int, name: Bytes) -> int:
    """Copy the name from records like "12 path=a.b\\n". Its length is 0 if they have none."""
    place = length = 0
    while place < size:
        count, start = decimal_at(records, place)
        last, equals = place + count - 1, start
        if not start < last < size or records[last] != NEWLINE:
            return DECLINED
        while equals < last and records[equals] != _EQUALS:
            equals += 1
        key, value = records[start:equals], records[equals + 1 : last]
        if not start < equals < last or are_equal(key[: len(_GNU)], _GNU):
            return DECLINED
        if are_equal(key, _PAX_SIZE) or are_equal(key, _CHARSET):
            return DECLINED
        if are_equal(key, _PATH):
            if not len(value):
                return DECLINED
            copy_bytes(name, value)
            length = len(value)
        place = last + 1
    return DECLINED if _length(records[size:]) else length


@routine
def _ustar_name(header: Bytes, name: Bytes) -> int:
    used, length = _length(header[_PREFIX:_PREFIX_END]), _length(header[:_NAME_END])
    if used:
        copy_bytes(name, header[_PREFIX : _PREFIX + used])
        name[used] = SLASH
        used += 1
    copy_bytes(name[used:], header[:length])
    return used + length


@routine
def _entry(tar: _Tar, place: int, window: Bytes, name: Bytes) -> tuple[int, int, int]:
    """Its content's offset and size, and the length of its name, which a folder's is 0."""
    declined, start, length = (DECLINED, 0, 0), 0, 0
    loaded = _load(tar, place, window[:_USUAL_HEADERS])
    size = _size_in(window)
    if loaded < HEADER or size == DECLINED:
        return declined
    if window[_KIND] == _LONG_NAME or window[_KIND] == _PAX:
        start = HEADER + _padded(size)
        if loaded < start + HEADER:
            loaded = _load(tar, place, window[: start + HEADER])
        if loaded < start + HEADER:
            return declined
        if window[_KIND] == _PAX:
            length = _pax_name(window[HEADER:start], size, name)
        else:
            length = _length(window[HEADER:start])
            if not length:
                return declined
            copy_bytes(name, window[HEADER:start])
        size = _size_in(window[start:])
        if length == DECLINED or size == DECLINED:
            return declined
    header, offset = window[start:], place + start + HEADER
    if header[_KIND] == _FOLDER:
        return offset, 0, 0
    if header[_KIND] != _FILE and (header[_KIND] != _OLD_FILE or start):
        return declined
    if not length:
        length = _ustar_name(header, name)
    if not length or name[length - 1] == SLASH or offset + _padded(size) > tar.size:
        return declined
    return offset, size, length


@routine
def _ends_at(tar: _Tar, place: int, window: Bytes) -> bool:
    """Whether only zeros follow, a block of them at least."""
    if place + HEADER > tar.size:
        return False
    while place < tar.size:
        loaded, bits = _load(tar, place, window), 0
        for byte in range(loaded):
            bits |= read(window, byte)
        if bits or not loaded:
            return False
        place += loaded
    return True


@kernel(nogil=True)
def _scan(
    descriptor: int,
    content: Bytes,
    file_size: int,
    window: Bytes,
    progress: Int64s,
    text: Bytes,
    rows: Int64Table,
) -> int:
    """Go on from `progress`, until the tar has _ENDED, the rows or text are _FULL, or DECLINED."""
    tar = _Tar(descriptor, content, file_size)
    while progress[_COUNT] < len(rows) and progress[_USED] + len(window) <= len(text):
        name = progress[_USED]
        offset, size, length = _entry(tar, progress[_PLACE], window, text[name:])
        if offset == DECLINED:
            return _ENDED if _ends_at(tar, progress[_PLACE], window) else DECLINED
        progress[_PLACE], end = offset + _padded(size), name + length
        extension = extension_in(text, name, end)
        if extension < end:
            row = rows[progress[_COUNT]]
            row[NAME], row[EXTENSION], row[END] = name, extension, end
            row[OFFSET], row[SIZE], row[LINE] = offset, size, NO_LINE
            progress[_COUNT], progress[_USED] = progress[_COUNT] + 1, end
    return _FULL


@kernel(nogil=True)
def _fits(
    descriptor: int, content: Bytes, file_size: int, window: Bytes, name: Bytes, rows: Int64Table
) -> bool:
    tar, last = _Tar(descriptor, content, file_size), 0
    for member in range(len(rows)):
        offset = rows[member, OFFSET]
        if offset % HEADER or not offset or offset + rows[member, SIZE] > file_size:
            return False
        last = max(last, offset)
    place = length = 0
    while extension_in(name, 0, length) == length:  # up to the first member
        offset, size, length = _entry(tar, place, window, name)
        if offset == DECLINED:
            return False
        place = offset + _padded(size)
    offset, size, _ = _entry(tar, last - HEADER, window, name)
    return offset == last and _ends_at(tar, offset + _padded(size), window)
