"""The members of a tar: their names, and where their contents lie."""

import os
import posixpath
import tarfile
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple, cast

import numpy as np

from feedline._datasets.index_files import not_a, quoted
from feedline._native.jit import Bytes, Int64s, kernel, routine
from feedline._native.memory import array_at, read

HEADER = tarfile.BLOCKSIZE
ENDINGS = ("*.tar", "*.tgz", "*.tzst", *(f"*.tar.{x}" for x in ("gz", "zst", "zstd", "bz2", "xz")))
_SIZE_FIELD, _SUM_FIELD, _SUM_END = 124, 148, 156
_LARGEST_PLAIN_SIZE = 8**11 - 1  # larger ones are stored elsewhere, or not in octal
_LARGEST_METADATA = 16 << 20
_CHUNK = 1 << 20
_MOST_LINKS = 40  # in a chain, as in Linux


class Member(NamedTuple):
    extension: str
    offset: int
    """Where the content starts, a block after its header. 0 for a link that leads to no member."""
    size: int
    name: str

    @property
    def key(self) -> str:
        return self.name.removesuffix(self.extension)


def is_tar(head: bytes) -> bool:
    try:
        tarfile.TarInfo.frombuf(head[:HEADER], "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return False
    return True


def is_hidden(name: str) -> bool:
    return name.rpartition("/")[2].startswith(".")


def scan(file: BinaryIO, path: str, follows_symlinks: bool = True) -> list[Member]:
    """The files and links, but not those that are hidden or have no extension."""
    members: list[Member] = []
    contents: dict[str, tuple[int, int]] = {}
    targets: dict[str, str] = {}
    pending: list[tuple[int, str]] = []
    spelt = _normal if follows_symlinks else str
    for entry in _entries(file, path, 0):
        name, target = spelt(entry.name), None
        if entry.isreg():
            contents[name] = entry.offset_data, entry.size
        elif entry.islnk():
            target = spelt(entry.linkname)
        elif entry.issym() and follows_symlinks:
            target = _normal(posixpath.join(posixpath.dirname(name), entry.linkname))
        else:
            continue
        if target in contents:
            contents[name], target = contents[target], None
        elif target is not None and not follows_symlinks:
            continue
        elif target is not None:  # it may come later
            targets[name] = target
        if member := _member(entry.name, *((0, 0) if target else contents[name])):
            pending += [(len(members), target)] if target else []
            members.append(member)
    for place, target in pending:
        for _ in range(_MOST_LINKS):
            target = target if target in contents else targets.get(target, target)
        offset, size = contents.get(target, (0, 0))
        members[place] = members[place]._replace(offset=offset, size=size)
    return members


def files(file: BinaryIO, path: str, start: int = 0) -> Iterator[Member]:
    """The same from a header on, without the links."""
    for entry in _entries(file, path, start):
        if entry.isreg() and (member := _member(entry.name, entry.offset_data, entry.size)):
            yield member


def require_contents(members: Iterable[Member], path: str) -> None:
    for member in members:
        if not member.offset:
            raise ValueError(
                f"{quoted(path)}, member {member.name!r}: this is a link to a file that is not in "
                "the tar; pack the files themselves, with `tar --dereference`"
            )


def _member(name: str, offset: int, size: int) -> Member | None:
    extension = name.rpartition("/")[2].partition(".")[2]
    return Member(extension, offset, size, name) if extension and not is_hidden(name) else None


def _normal(name: str) -> str:
    return posixpath.normpath(name.lstrip("/"))  # `tar` drops the slash of names, but not of links


def _entries(file: BinaryIO, path: str, start: int) -> Iterator[tarfile.TarInfo]:
    file_size = file.seek(0, os.SEEK_END)
    file.seek(start)
    if start == 0 and not is_tar(head := file.read(HEADER)) and head != bytes(HEADER):
        raise not_a("tar archive", path, head)
    file.seek(start)
    place, after = start, ""
    try:
        archive = tarfile.TarFile(fileobj=cast(Any, _Headers(file)), encoding="utf-8")
        while archive.offset and (entry := archive.next()):  # 3.10 fails on an empty archive
            cast(Any, archive).members.clear()  # it would keep them all
            if entry.size < 0 or archive.offset <= place:
                raise tarfile.ReadError("a size is negative")
            if archive.offset > file_size:
                raise EOFError(f"inside the member {entry.name!r}")
            if entry.issparse():
                raise NotImplementedError(f"member {entry.name!r}: sparse files are not supported")
            place, after = archive.offset, f", after the member {entry.name!r}"
            yield entry
        # `tarfile` takes a cut or a damaged header for the end.
        if place + HEADER > file_size:
            raise EOFError(f"with no end marker{after}")
        file.seek(place)
        while chunk := file.read(_CHUNK):
            if chunk.strip(b"\0"):
                raise tarfile.ReadError("this is neither a header nor the end of the file")
    except NotImplementedError as error:
        raise ValueError(f"{quoted(path)}, {error}") from None
    except EOFError as error:
        raise ValueError(f"{quoted(path)} is cut: it ends at byte {file_size}, {error}") from None
    except (tarfile.TarError, ValueError, IndexError, RecursionError) as error:
        problem = f"is cut or damaged at byte {place}{after}: {error}"
        raise ValueError(f"{quoted(path)} {problem}") from None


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
