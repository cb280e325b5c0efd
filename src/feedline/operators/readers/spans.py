"""Where the bytes of a batch's samples lie, and the plain way to read them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from feedline.formats import access
from feedline.operators.readers.paths import Paths

WHOLE_FILE = -1


class Spans(NamedTuple):
    """One file for each sample, and in it one or more parts. A part of size 0 is absent."""

    paths: Paths
    offsets: np.ndarray
    """An int64 table with a row for each part, and a column for each sample."""
    sizes: np.ndarray

    @classmethod
    def whole(cls, paths: Paths) -> "Spans":
        offsets = np.zeros((1, len(paths)), np.int64)
        return cls(paths, offsets, offsets + WHOLE_FILE)

    def extent(self, sample: int) -> tuple[str, int, int]:
        """The path, offset and size of one read that has all of a sample's parts."""
        parts = zip(self.offsets[:, sample].tolist(), self.sizes[:, sample].tolist(), strict=True)
        ranges = [(offset, offset + size) for offset, size in parts if size]
        start = min((start for start, _ in ranges), default=0)
        return self.paths.full(sample), start, max((end for _, end in ranges), default=0) - start

    def read(self, sample: int, fetch: Callable[[str, int, int], bytes]) -> list[np.ndarray]:
        """A sample's parts, from what `fetch` gives for its extent. A ValueError has the cause."""
        path, start, size = self.extent(sample)
        try:
            content = np.frombuffer(bytearray(fetch(path, start, size) if size else b""), np.uint8)
        except OSError as error:
            raise ValueError(error.strerror or error) from None
        if size == WHOLE_FILE:
            if not len(content):
                raise ValueError("the file is empty")
            return [content]
        if len(content) < size:
            raise ValueError(f"the file is cut: it ends before byte {start + size}")
        parts = zip(self.offsets[:, sample] - start, self.sizes[:, sample], strict=True)
        return [content[offset : offset + size] for offset, size in parts]


def fetch(path: str, offset: int, size: int) -> bytes:
    return access.read_whole(path) if size == WHOLE_FILE else access.read_range(path, offset, size)
