"""What libsndfile is given to read."""

import os
from typing import Any, BinaryIO


class SplicedFile:
    """Some bytes, followed by a file from `start` to `end`, and then `padding` zeros.

    An exception can't pass through the library, so a failed read is kept in `failure`.
    """

    def __init__(
        self, file: BinaryIO, head: bytes = b"", start: int = 0, end: int = -1, padding: int = 0
    ) -> None:
        self._file, self._head, self._shift = file, head, start - len(head)
        self._end = (file.seek(0, os.SEEK_END) if end < 0 else end) - self._shift
        self._size = self._end + padding
        self._at = 0
        self.failure: OSError | None = None

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = max((0, self._at, self._size)[whence] + offset, 0)
        return self._at

    def readinto(self, buffer: Any) -> int:
        room = memoryview(buffer)[: max(self._size - self._at, 0)]
        stored = room[: max(self._end - self._at, 0)]
        head = self._head[self._at : self._at + len(stored)]
        count = len(head)
        stored[:count] = head
        if count < len(stored):
            try:
                self._file.seek(self._at + count + self._shift)
                count += self._file.readinto(stored[count:])  # type: ignore[attr-defined]
            except OSError as error:
                self.failure = error
        if count == len(stored):
            room[count:], count = bytes(len(room) - count), len(room)
        self._at += count
        return count
