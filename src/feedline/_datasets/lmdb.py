"""LMDB databases, as 64-bit little-endian machines write them in formats 0.9 and 1.0.

Their B-tree is walked with ordinary reads. The library maps the file and trusts its pointers, so
a cut or damaged one would kill the process.
"""

import functools
import os
import struct
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from feedline._io import access
from feedline._io.progress import tracked

_DATA_FILE = "data.mdb"
_MAGIC = bytes.fromhex("dec0efbe")
# The magic number, the version, the page size, and of the main tree its flags, depth, records and
# root. Then the last page, and the transaction that wrote all this.
_META = struct.Struct("<4sI16xI44x4xHH24xQQQQ")
_PAGE_SIZES = [1 << bits for bits in range(9, 17)]
_BRANCH, _LEAF, _OVERFLOW = 1, 2, 4
_NODE = struct.Struct("<IHH")  # the value's size, flags, and the key's size
_IS_BIG, _IS_TREE, _HAS_SEVERAL = 1, 2, 4
_DEEPEST = 32
_BYTES_AT_ONCE = 1 << 22
_REQUESTS_AT_ONCE = 32

_Fetch = Callable[[Iterable[int], Iterable[int]], Iterable[bytes]]


class _Format(NamedTuple):
    version: int
    page_head: int
    """It starts with the page's number, and ends with its kind and the bounds of its free room."""
    origin: int
    """Where offsets in a page count from."""
    key_step: int
    """A key is padded to a multiple of this."""
    link_bytes: int
    """What a node holds in the place of a value that has its own pages."""


_FORMATS = (_Format(1, 16, 0, 1, 8), _Format(3, 24, 24, 2, 24))


class _Meta(NamedTuple):
    magic: bytes
    version: int
    page_size: int
    flags: int
    depth: int
    records: int
    root: int
    last_page: int
    transaction: int


class Database(NamedTuple):
    """The records, in the order of their keys."""

    keys: bytes
    key_bounds: np.ndarray
    offsets: np.ndarray
    """Where each begins: at its node, or at the first page of a value that has its own."""
    sizes: np.ndarray
    page_size: int
    form: _Format

    def key(self, number: int) -> bytes:
        return self.keys[self.key_bounds[number] : self.key_bounds[number + 1]]

    def value(self, number: int, record: np.ndarray) -> np.ndarray:
        """The value in a record's bytes, once their start shows that they are that record."""
        page, place = divmod(int(self.offsets[number]), self.page_size)
        if place:
            key = self.key(number)
            start = _NODE.size + len(key) + -len(key) % self.form.key_step
            size, _, key_size = _NODE.unpack_from(record.data)
            stored = record[_NODE.size : _NODE.size + key_size].tobytes()
            is_sound = stored == key and start + size == len(record)
        else:
            start = self.form.page_head
            own, kind, pages = struct.unpack_from(f"<Q{start - 14}xHI", record.data)
            is_sound = (own, kind) == (page, _OVERFLOW) and len(record) <= pages * self.page_size
        if not is_sound:
            raise ValueError("the record is not in its place: the database is damaged or changed")
        return record[start:]


def is_lmdb(head: bytes) -> bool:
    return _format_of(head) is not None


def data_file(path: str) -> str:
    """The file of a database that is named by its folder, or by that file."""
    if not access.is_remote(path):
        return os.path.realpath(os.path.join(path, _DATA_FILE) if os.path.isdir(path) else path)
    if path.endswith(_DATA_FILE) or "?" in path:  # a signed URL is for one file
        return path
    try:
        access.size_of(inside := f"{path.rstrip('/')}/{_DATA_FILE}")
    except FileNotFoundError:
        return path
    return inside


def scan(path: str) -> Database:
    with access.open_file(path) as file, ThreadPoolExecutor(_REQUESTS_AT_ONCE) as requests:

        def read(offset: int, size: int) -> bytes:
            file.seek(offset)
            return file.read(size)

        fetch: _Fetch = functools.partial(map, read)
        if access.is_remote(path):
            fetch = functools.partial(requests.map, functools.partial(access.read_range, path))
        try:
            return _Tree(fetch, file.seek(0, os.SEEK_END)).records()
        except ValueError as error:
            raise ValueError(f"{access.shown(path)!r} {error}") from None


def _format_of(head: bytes) -> _Format | None:
    return next((each for each in _FORMATS if head.startswith(_MAGIC, each.page_head)), None)


class _Nodes(NamedTuple):
    """Those of some pages, in the order of their keys."""

    content: np.ndarray
    """The pages' bytes."""
    pages: np.ndarray
    starts: np.ndarray
    """In `content`."""
    sizes: np.ndarray
    flags: np.ndarray
    key_sizes: np.ndarray
    value_starts: np.ndarray


class _Tree:
    def __init__(self, fetch: _Fetch, file_size: int) -> None:
        self._fetch = fetch
        (head,) = fetch([0], [min(_PAGE_SIZES)]) if file_size else [b""]
        if (form := _format_of(head)) is None:
            raise ValueError("is not an LMDB database")
        self._form = form
        first = self._meta_at(0, file_size)
        if first.version != form.version or first.page_size not in _PAGE_SIZES:
            raise ValueError("is damaged in its first page, or has an unknown version of LMDB")
        second = self._meta_at(first.page_size, file_size)
        older, self._meta = sorted([first, second], key=lambda meta: meta.transaction)
        if first[:3] != second[:3] or older.last_page > self._meta.last_page:
            raise ValueError("is damaged: its first two pages disagree")
        if file_size < (needed := (self._meta.last_page + 1) * first.page_size):
            raise ValueError(f"is cut: it has {file_size} of {needed} bytes")

    def records(self) -> Database:
        meta, nothing = self._meta, np.empty(0, np.int64)
        if meta.depth > _DEEPEST or (meta.depth and meta.root > meta.last_page):
            raise ValueError("is damaged: its tree has no root")
        pages = np.array([meta.root] if meta.depth else [], np.int64)
        for _ in range(meta.depth - 1):
            links = [nodes.sizes | nodes.flags << 32 for nodes in self._nodes(pages, _BRANCH)]
            pages = np.concatenate(links)
        parts: list[tuple[np.ndarray, ...]] = [(np.empty(0, np.uint8), *[nothing] * 4)]
        parts += map(self._listed, self._nodes(pages, _LEAF))
        keys, key_sizes, offsets, sizes, leaves = map(np.concatenate, zip(*parts, strict=True))
        if len(offsets) != meta.records:
            raise ValueError(f"is damaged: {len(offsets)} of {meta.records} records are found")
        bounds = np.concatenate([[0], np.cumsum(key_sizes)])
        database = Database(keys.tobytes(), bounds, offsets, sizes, meta.page_size, self._form)
        order = np.argsort(offsets, kind="stable")
        for place in np.flatnonzero(np.diff(offsets[order]) < sizes[order[:-1]])[:1]:
            raise ValueError(f"is damaged: record {order[place]} overlaps another")
        if not meta.flags:  # else keys are compared in another way
            # A wrong pointer may lead to a page that is sound, but was left by an earlier write.
            for number in (np.flatnonzero(np.diff(leaves)) + 1).tolist():
                if database.key(number - 1) >= database.key(number):
                    raise ValueError(f"is damaged: record {number} is out of order")
        return database

    def _meta_at(self, offset: int, file_size: int) -> _Meta:
        start = offset + self._form.page_head
        if start + _META.size > file_size:
            raise ValueError(f"is cut: it has only {file_size} bytes")
        return _Meta(*_META.unpack(self._read([start], [_META.size])))

    def _read(self, offsets: list[int], sizes: list[int]) -> bytes:
        content = b"".join(self._fetch(offsets, sizes))
        if len(content) != sum(sizes):
            raise ValueError("was cut while it was read")
        return content

    def _nodes(self, pages: np.ndarray, kind: int) -> Iterator[_Nodes]:
        """Those of one level of the tree, a few pages at a time."""
        size, ascending = self._meta.page_size, np.sort(pages)
        _require(ascending <= self._meta.last_page, ascending, "is past the end")
        _require(np.diff(ascending) > 0, ascending, "is used twice")
        firsts = range(0, len(pages), _BYTES_AT_ONCE // size)
        for first in tracked(firsts, len(firsts), "Listing records"):
            some = pages[first : first + _BYTES_AT_ONCE // size]
            runs = np.flatnonzero(np.diff(some, prepend=-2) != 1)
            lengths = np.diff(runs, append=len(some))
            content = self._read((some[runs] * size).tolist(), (lengths * size).tolist())
            yield self._parsed(np.frombuffer(content, np.uint8), some, kind)

    def _parsed(self, content: np.ndarray, pages: np.ndarray, kind: int) -> _Nodes:
        form, size, words = self._form, self._meta.page_size, content.view("<u2")
        heads = words.reshape(len(pages), -1)[:, form.page_head // 2 - 3 : form.page_head // 2]
        kinds, lower, upper = heads.astype(np.int64).T
        lower, upper = lower + form.origin, upper + form.origin
        counts = (lower - form.page_head) // 2
        is_own = content.view("<i8")[:: size // 8] == pages
        _require(is_own & (kinds == kind), pages, "is not the one that the tree names")
        _require((counts > 0) & (lower <= upper) & (upper < size), pages, "has a bad header")

        bases = np.arange(len(pages)) * size
        places = words[_ranges((bases + form.page_head) // 2, counts)].astype(np.int64)
        places += form.origin
        pages, bases, upper = (np.repeat(each, counts) for each in (pages, bases, upper))
        is_inside = (upper <= places) & (places <= size - _NODE.size) & (places % 2 == 0)
        _require(is_inside, pages, "has a bad offset")
        starts = bases + places
        low, high, flags, key_sizes = (words[starts // 2 + x].astype(np.int64) for x in range(4))
        sizes = low | high << 16
        ends = value_starts = starts + _NODE.size + key_sizes + -key_sizes % form.key_step
        if kind == _LEAF:
            ends = value_starts + np.where(flags & _IS_BIG, form.link_bytes, sizes)
            # Nodes fill the end of a page without gaps, so a wrong size or offset shows.
            order = np.argsort(starts)
            following = np.append(starts[order[1:]], 0)
            following[np.cumsum(counts) - 1] = np.arange(1, len(counts) + 1) * size
            _require((ends + ends % 2)[order] == following, pages, "has a record of a bad length")
        _require(ends <= bases + size, pages, "has a key of a bad length")
        return _Nodes(content, pages, starts, sizes, flags, key_sizes, value_starts)

    def _listed(self, nodes: _Nodes) -> tuple[np.ndarray, ...]:
        """The keys' bytes and sizes, and each record's offset, size and leaf."""
        page_size, last_page = self._meta.page_size, self._meta.last_page
        if (nodes.flags & _HAS_SEVERAL).any():
            raise ValueError("is damaged, or has several values for a key; give each its own key")
        _require(nodes.flags <= _IS_TREE, nodes.pages, "has a record with bad flags")
        offsets = nodes.pages * page_size + nodes.starts % page_size
        sizes = nodes.value_starts - nodes.starts + nodes.sizes
        big = np.flatnonzero(nodes.flags == _IS_BIG)
        links = nodes.content[nodes.value_starts[big, np.newaxis] + np.arange(8)].view("<u8")
        offsets[big] = np.minimum(links.ravel(), last_page + 1).astype(np.int64) * page_size
        sizes[big] = self._form.page_head + nodes.sizes[big]
        is_inside = offsets + sizes <= (last_page + 1) * page_size
        _require(is_inside, nodes.pages, "has a record that reaches past the end")
        keys = nodes.content[_ranges(nodes.starts + _NODE.size, nodes.key_sizes)]
        return keys, nodes.key_sizes, offsets, sizes, nodes.pages


def _ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """That many numbers from each start on, one range after another."""
    ends = np.cumsum(counts)
    return np.repeat(starts - ends + counts, counts) + np.arange(ends[-1])


def _require(is_sound: np.ndarray, pages: np.ndarray, fault: str) -> None:
    if not is_sound.all():
        raise ValueError(f"is damaged: page {pages[is_sound.argmin()]} {fault}")
