"""Memory that two processes share."""

import os
import tempfile
from typing import Any

import numpy as np

_ALIGNMENT = 64


class Segment:
    """A file in memory with no name, so it can't outlive the processes that have it open.

    It is never mapped: where memory runs out, a write gives an `OSError` and not a SIGBUS.
    """

    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = _nameless_file() if descriptor is None else descriptor
        self.size = 0
        """How many bytes are in use. Set it back to write over them."""

    def append(self, data: bytes | np.ndarray) -> int:
        """Write at the next aligned offset, and return that."""
        view = memoryview(data) if isinstance(data, bytes) else data.ravel().view(np.uint8).data
        start = end = -(-self.size // _ALIGNMENT) * _ALIGNMENT if len(view) else 0
        while end - start < len(view):
            end += os.pwrite(self.descriptor, view[end - start :], end)
        self.size = max(self.size, end)
        return start

    def read_into(self, buffer: Any) -> None:
        view, done = memoryview(buffer), 0
        while done < len(view):
            count = os.preadv(self.descriptor, [view[done:]], done)
            if not count:
                raise EOFError("the shared memory was freed")
            done += count

    def close(self) -> None:
        os.ftruncate(self.descriptor, 0)  # a process that was forked since may have it open too
        os.close(self.descriptor)


def _nameless_file() -> int:
    if hasattr(os, "memfd_create"):  # which the size of /dev/shm does not limit
        return os.memfd_create("feedline")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
