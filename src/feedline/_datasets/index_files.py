"""What the index files of all containers share."""

import array
import io
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from feedline._io import access
from feedline._io.compression import compression_of

LARGEST_NUMBER = 1 << 60  # so that sums of offsets and sizes fit in int64


def not_a(kind: str, path: str, head: bytes) -> ValueError:
    if compression := compression_of(head):
        reason = "which can't be read here; decompress it first"
        return ValueError(f"{quoted(path)} is compressed with {compression}, {reason}")
    if not head:
        return ValueError(f"{quoted(path)} is empty")
    return ValueError(f"{quoted(path)} is not a {kind}, or its start is damaged: {head[:16]!r}")


class Records(NamedTuple):
    """Where each record of a file lies, with its frame."""

    offsets: np.ndarray
    sizes: np.ndarray

    @classmethod
    def between(cls, bounds: object) -> "Records":
        places = np.asarray(bounds, np.int64)
        return cls(places[:-1], np.diff(places))


def quoted(path: str) -> str:
    return repr(access.shown(path))


def walk(path: str, file_size: int, end_of_record: Callable[[int], int]) -> Records:
    """The records of a file in which each begins where the one before ends."""
    bounds = array.array("q", [0])
    while bounds[-1] < file_size:
        try:
            bounds.append(end_of_record(bounds[-1]))
        except ValueError as error:
            place = f"record {len(bounds) - 1} at byte {bounds[-1]}"
            raise ValueError(f"{quoted(path)}, {place}: {error}") from None
    return Records.between(bounds)


def text_of(content: bytes) -> str:
    is_wide = content.startswith((b"\xff\xfe", b"\xfe\xff"))  # as PowerShell redirects
    if is_wide:
        return content.decode("utf-16", "replace")
    return content.decode("utf-8-sig", "surrogateescape")


def read_pairs(path: str, meaning: str) -> np.ndarray:
    """A table from lines of two whole numbers."""
    text = text_of(access.read_whole(path))
    if not text.strip():
        return np.empty((0, 2), np.int64)
    try:
        table = np.loadtxt(io.StringIO(text, newline=None), np.int64, comments=None, ndmin=2)
        if table.shape[1] == 2 and table.min() >= 0 and table.max() < LARGEST_NUMBER:
            return table
    except ValueError:
        pass
    lines = enumerate(io.StringIO(text, newline=None), 1)
    number, line = next(((n, x) for n, x in lines if x.strip() and not _is_pair(x)), (1, text))
    raise bad_line(path, number, line, meaning)


def format_pairs(firsts: np.ndarray, seconds: np.ndarray, separator: str) -> bytes:
    pairs = zip(firsts.tolist(), seconds.tolist(), strict=True)
    return "".join(f"{first}{separator}{second}\n" for first, second in pairs).encode()


def bad_line(path: str, number: int, line: str, meaning: str) -> ValueError:
    place = f"line {number} of the index {quoted(path)}"
    return ValueError(f"{place} is not {meaning}: {line[:60]!r}")


def mismatch(index: str, path: str, reason: object) -> ValueError:
    return ValueError(
        f"the index {quoted(index)} does not fit {quoted(path)}: {reason}. If the file is whole, "
        "the index is stale or another file's; leave it out, or write it again with "
        "`feedline index`"
    )


def _is_pair(line: str) -> bool:
    words = line.split()
    digits = all(x.isascii() and x.isdigit() and len(x) < 19 for x in words)
    return len(words) == 2 and digits
