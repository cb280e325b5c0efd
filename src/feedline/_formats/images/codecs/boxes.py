"""The box structure that JPEG 2000 and AVIF files share."""

import struct
from collections.abc import Iterator
from typing import NamedTuple


class Box(NamedTuple):
    """A box's type and where its payload lies. `end` is past the data if that is cut short."""

    kind: bytes
    start: int
    end: int


def boxes(content: bytes) -> Iterator[Box]:
    position = 0
    while position < len(content):
        size, kind = struct.unpack_from(">I4s", content, position)
        start = position + 8
        if size == 1:
            (size,) = struct.unpack_from(">Q", content, start)
            start += 8
        position = max(start, position + size) if size else len(content)
        yield Box(kind, start, position)


def make_box(kind: bytes, payload: bytes) -> bytes:
    return struct.pack(">I4s", 8 + len(payload), kind) + payload
