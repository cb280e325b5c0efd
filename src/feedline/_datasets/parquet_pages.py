"""Large byte strings, found where they lie in a Parquet column's pages.

PyArrow copies each twice more, into twice the memory, which costs a quarter of training's speed.
Whatever is unusual or damaged raises `Declined`, and PyArrow reads the column or words the error.
"""

import struct
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

# The numbers of the fields in a page's header, and in the headers inside it.
_PLAIN_SIZE, _STORED_SIZE, _CHECKSUM, _DATA_1, _DICTIONARY, _DATA_2 = 2, 3, 4, 5, 7, 8
_COUNT, _ENCODING, _LEVEL_ENCODING = 1, 2, 3
_NULLS_2, _ENCODING_2, _LEVEL_BYTES_2, _REPEAT_BYTES_2, _IS_COMPRESSED_2 = 2, 4, 5, 6, 7
_PLAIN, _OLD_DICTIONARY, _RUNS, _BY_DICTIONARY = 0, 2, 3, 8
# The types of Thrift's compact protocol.
_TRUE, _FALSE, _INTEGERS, _BINARY, _STRUCT = 1, 2, (4, 5, 6), 8, 12
_LONGEST_VARINT = 10
_LENGTH = struct.Struct("<I")

Place = tuple[int, int]
"""An address and a size."""


class Declined(Exception):
    pass


def byte_strings(
    chunk: bytes, count: int, level: int, decompress: Callable[[Any, int], Any]
) -> tuple[list[Place], list[Any]]:
    """Where each of `count` values is, and the pages. `level` is that of one that is not null."""
    cursor, places, dictionary, pages = _Cursor(chunk), list[Place](), list[Place](), []
    try:
        while len(places) < count:
            header = cursor.fields()
            stored, size = cursor.take(header[_STORED_SIZE]), header[_PLAIN_SIZE]
            _require(_CHECKSUM not in header or header[_CHECKSUM] % 2**32 == zlib.crc32(stored))
            if own := header.get(_DATA_2):
                _require(not own[_NULLS_2] and not own[_REPEAT_BYTES_2])
                stored, size = stored[own[_LEVEL_BYTES_2] :], size - own[_LEVEL_BYTES_2]
            is_compressed = not own or own.get(_IS_COMPRESSED_2, True)
            pages.append(decompress(stored, size) if is_compressed else stored)
            page = _Cursor(pages[-1])
            if _DICTIONARY in header:
                _require(header[_DICTIONARY][_ENCODING] in (_PLAIN, _OLD_DICTIONARY))
                dictionary = page.strings(header[_DICTIONARY][_COUNT])
                continue
            own = own or header[_DATA_1]
            _require(0 < own[_COUNT] <= count - len(places))
            if level and _DATA_1 in header:
                _require(own[_LEVEL_ENCODING] == _RUNS)
                levels = _Cursor(page.take(page.length())).runs(own[_COUNT], level.bit_length())
                _require(set(levels) == {level})
            encoding = own[_ENCODING if _DATA_1 in header else _ENCODING_2]
            if encoding == _PLAIN:
                places += page.strings(own[_COUNT])
            else:
                _require(encoding in (_OLD_DICTIONARY, _BY_DICTIONARY))
                places += map(dictionary.__getitem__, page.runs(own[_COUNT], page.take(1)[0]))
                del pages[-1]  # if it was stored as it is, it would keep the whole chunk
    except (LookupError, TypeError, AttributeError, RuntimeError, ValueError):
        raise Declined from None
    return places, pages


def _require(condition: bool) -> None:
    if not condition:
        raise Declined


class _Cursor:
    def __init__(self, content: Any) -> None:
        self._content, self._place = memoryview(content).cast("B"), 0

    def take(self, size: int) -> memoryview:
        _require(0 <= size <= len(self._content) - self._place)
        self._place += size
        return self._content[self._place - size : self._place]

    def length(self) -> int:
        return _LENGTH.unpack(self.take(_LENGTH.size))[0]

    def varint(self) -> int:
        number = 0
        for shift in range(0, 7 * _LONGEST_VARINT, 7):
            number |= ((byte := self.take(1)[0]) & 127) << shift
            if byte < 128:
                return number
        raise Declined

    def fields(self) -> dict[int, Any]:
        """A Thrift struct, of the types that page headers have."""
        found, number = dict[int, Any](), 0
        while byte := self.take(1)[0]:
            step, kind = divmod(byte, 16)
            _require(step > 0)
            number += step
            if kind in _INTEGERS:
                zigzag = self.varint()
                found[number] = zigzag >> 1 ^ -(zigzag & 1)
            elif kind in (_BINARY, _STRUCT):
                found[number] = self.fields() if kind == _STRUCT else self.take(self.varint())
            else:
                _require(kind in (_TRUE, _FALSE))
                found[number] = kind == _TRUE
        return found

    def strings(self, count: int) -> list[Place]:
        """Each follows its length."""
        start, places = np.frombuffer(self._content, np.uint8).ctypes.data, []
        for _ in range(count):
            size = self.length()
            places.append((start + self._place, size))
            self.take(size)
        return places

    def runs(self, count: int, width: int) -> list[int]:
        """Numbers of that many bits, in runs of one value and in packed groups of eight."""
        numbers: list[int] = []
        while left := count - len(numbers):
            length, is_packed = divmod(self.varint(), 2)
            content = self.take(length * width if is_packed else -(-width // 8))
            value, mask = int.from_bytes(content, "little"), (1 << width) - 1
            if is_packed:
                numbers += [value >> place * width & mask for place in range(min(8 * length, left))]
            else:
                numbers += [value] * min(length, left)
        return numbers
