"""Ways to open a container that may be compressed. Those that are get noted in `compressed`."""

import io
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from feedline._io import access, compression
from feedline._io.seekable import Seekable

IsPlain = Callable[[bytes], bool]
"""Whether a file that starts with these HEAD_BYTES has the format, with no compression."""

HEAD_BYTES = 512

_LEAST_REQUEST = 16 << 10  # a tar's last member and end marker often fit
_ROOM_TO_DECOMPRESS = threading.BoundedSemaphore(4)  # many threads scan remote shards at once


def is_compressed(file: BinaryIO, is_plain: IsPlain) -> bool:
    head = file.read(HEAD_BYTES)
    file.seek(0)
    return compression.compression_of(head) in compression.READABLE and not is_plain(head)


@contextmanager
def for_scanning(path: str, is_plain: IsPlain, compressed: set[str]) -> Iterator[BinaryIO]:
    """The plain content. That of a compressed file is a `BytesIO`."""
    with access.open_file(path) as file:
        if not is_compressed(file, is_plain):
            yield file
            return
        compressed.add(path)
        with _ROOM_TO_DECOMPRESS:
            content = io.BytesIO()
            content.writelines(compression.pieces_of(file, access.shown(path)))
            content.seek(0)
            yield content


def for_probing(path: str) -> BinaryIO:
    """The file as it is stored, for a few small reads."""
    if access.is_remote(path):
        return io.BufferedReader(_SmallRequests(path), HEAD_BYTES)
    return access.open_file(path)


class Forward:
    """A compressed file's content, which is decompressed only as far as it is read."""

    def __init__(self, file: BinaryIO, path: str) -> None:
        self._pieces = compression.pieces_of(file, access.shown(path))
        self._held, self._start = bytearray(), 0

    def read_range(self, offset: int, size: int) -> bytes:
        """Offsets must not fall. Fewer bytes come back only if the content ends first."""
        while True:
            passed = min(offset - self._start, len(self._held))
            del self._held[:passed]
            self._start += passed
            if len(self._held) >= size or (piece := next(self._pieces, None)) is None:
                return bytes(self._held[:size])
            self._held += piece


class _SmallRequests(Seekable):
    """A remote file that fetches little more than is read."""

    def __init__(self, url: str) -> None:
        self._url, self._size = url, -1
        self._fetched: list[tuple[int, bytes]] = []

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END and self._size < 0:
            self._size = access.size_of(self._url)
        return super().seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        if 0 <= self._size <= self._position:
            return 0
        piece = next(self._held(), None) or self._fetch(max(len(buffer), _LEAST_REQUEST))
        count = min(len(buffer), len(piece))
        buffer[:count] = piece[:count]
        self._position += count
        return count

    def _held(self) -> Iterator[memoryview]:
        for start, content in self._fetched:
            if 0 <= self._position - start < len(content):
                yield memoryview(content)[self._position - start :]

    def _fetch(self, size: int) -> memoryview:
        content = access.read_range(self._url, self._position, size)
        if 0 < len(content) < size:
            self._size = self._position + len(content)
        self._fetched[1:] = [(self._position, content)]  # the first is the head, which is reread
        return memoryview(content)
