"""The members of a tar, grouped in samples as WebDataset does: by their names up to a dot."""

import os
import tarfile
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple, cast

import numpy as np

from feedline._formats import access
from feedline._formats.containers.signatures import not_a
from feedline._native.jit import Bytes, Int64s, kernel, routine
from feedline._native.memory import array_at, read

HEADER = tarfile.BLOCKSIZE
_SIZE_FIELD, _SUM_FIELD, _SUM_END = 124, 148, 156
_LARGEST_PLAIN_SIZE = 8**11 - 1  # larger ones are stored elsewhere, or not in octal
_LARGEST_METADATA = 16 << 20
_CHUNK = 1 << 20


class Member(NamedTuple):
    extension: str
    offset: int
    """Where the content starts. The header is the block before."""
    size: int
    name: str


def is_tar(head: bytes) -> bool:
    try:
        tarfile.TarInfo.frombuf(head[:HEADER], "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return False
    return True


def is_hidden(name: str) -> bool:
    return name.rpartition("/")[2].startswith(".")


def scan(path: str) -> list[list[Member]]:
    """The samples. Members with one stem make one even if they lie apart, as `tar` leaves them."""
    samples: list[list[Member]] = []
    latest: dict[str, list[Member]] = {}
    previous = None
    with access.open_file(path) as file:
        for member in members(file, path):
            stem = member.name.removesuffix(member.extension)
            sample = latest.get(stem)
            if sample is None or (
                stem != previous and any(x.extension == member.extension for x in sample)
            ):
                sample = latest[stem] = []
                samples.append(sample)
            sample.append(member)
            previous = stem
    return samples


def extensions_in(path: str) -> list[str]:
    """The extensions of all members, in the order in which they first appear."""
    with access.open_file(path) as file:
        return list(dict.fromkeys(member.extension for member in members(file, path)))


def members(file: BinaryIO, path: str, start: int = 0) -> Iterator[Member]:
    """The files and hard links from a header on, but not those hidden or without an extension."""
    contents: dict[str, tuple[int, int]] = {}
    for entry in _entries(file, path, start):
        if entry.issparse():
            raise ValueError(f"{path!r}, member {entry.name!r}: sparse files are not supported")
        if entry.isreg():
            contents[entry.name] = entry.offset_data, entry.size
        elif entry.islnk() and entry.linkname in contents:
            contents[entry.name] = contents[entry.linkname]
        else:
            continue
        extension = entry.name.rpartition("/")[2].partition(".")[2]
        if extension and not is_hidden(entry.name):
            yield Member(extension, *contents[entry.name], entry.name)


def _entries(file: BinaryIO, path: str, start: int) -> Iterator[tarfile.TarInfo]:
    file_size = file.seek(0, os.SEEK_END)
    file.seek(start)
    if start == 0 and not is_tar(head := file.read(HEADER)) and head != bytes(HEADER):
        raise not_a("tar archive", path, head)
    file.seek(start)
    place, after = start, ""
    try:
        archive = tarfile.TarFile(fileobj=cast(Any, _Headers(file)), encoding="utf-8")
        while entry := archive.next():
            cast(Any, archive).members.clear()  # it would keep them all
            if entry.size < 0 or archive.offset <= place:
                raise tarfile.ReadError("a size is negative")
            if archive.offset > file_size:
                raise EOFError(f"inside the member {entry.name!r}")
            place, after = archive.offset, f", after the member {entry.name!r}"
            yield entry
        # `tarfile` takes a cut or a damaged header for the end.
        if place + HEADER > file_size:
            raise EOFError(f"with no end marker{after}")
        file.seek(place)
        while chunk := file.read(_CHUNK):
            if chunk.strip(b"\0"):
                raise tarfile.ReadError("this is neither a header nor the end of the file")
    except EOFError as error:
        raise ValueError(f"{path!r} is cut: it ends at byte {file_size}, {error}") from None
    except (tarfile.TarError, ValueError, IndexError, RecursionError) as error:
        raise ValueError(f"{path!r} is cut or damaged at byte {place}{after}: {error}") from None


class _Headers:
    """A file for `tarfile`, which would allocate whatever a long name's length field says."""

    def __init__(self, file: BinaryIO) -> None:
        self._read, self.seek, self.tell = file.read, file.seek, file.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _LARGEST_METADATA:
            raise tarfile.ReadError(f"a header claims {size} bytes")
        return self._read(size)


@routine
def _octal(field: Bytes) -> int:
    number = 0
    for place in range(len(field)):
        if 48 <= read(field, place) < 56:
            number = number * 8 + read(field, place) - 48
    return number


@routine
def _describes(header: Bytes, size: int) -> bool:
    total = high_bytes = 0
    for place in range(HEADER):
        byte = 32 if _SUM_FIELD <= place < _SUM_END else read(header, place)
        total += byte
        high_bytes += byte >> 7
    stored = _octal(header[_SUM_FIELD:_SUM_END])
    if stored != total and stored != total - 256 * high_bytes:  # some writers sum signed bytes
        return False
    return size > _LARGEST_PLAIN_SIZE or size == _octal(header[_SIZE_FIELD : _SIZE_FIELD + 12])


@kernel()
def first_misfit(addresses: Int64s, sizes: Int64s) -> int:
    """The first member, read with its header, that the header does not describe; or -1."""
    for slot in range(len(addresses)):
        header = array_at(addresses[slot], HEADER, np.uint8)
        if sizes[slot] and not _describes(header, sizes[slot] - HEADER):
            return slot
    return -1
