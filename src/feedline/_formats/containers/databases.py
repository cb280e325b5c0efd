"""LMDB databases. A process may open each only once, so all readers share the few that are open."""

import array
import ctypes
import os
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from feedline._formats import access
from feedline._ir.extras import import_extra

MOST_OPEN = 32
_MAGIC = bytes.fromhex("dec0efbe")
_MAGIC_PLACES = (16, 24)  # in the formats of LMDB 0.9 and 1.0
_NODE_HEAD = 8

_environments: OrderedDict[str, Any] = OrderedDict()  # the most recently used comes last
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class Keys(NamedTuple):
    text: bytes
    bounds: np.ndarray

    def at(self, number: int) -> bytes:
        return self.text[self.bounds[number] : self.bounds[number + 1]]


def is_lmdb(head: bytes) -> bool:
    return any(head.startswith(_MAGIC, place) for place in _MAGIC_PLACES)


def data_file(path: str) -> str:
    """The file of a database that is named by its folder, or by that file."""
    if access.is_remote(path):
        raise ValueError(f"{path!r} is a URL, but LMDB maps its file; copy it to a local disk")
    return os.path.realpath(os.path.join(path, "data.mdb") if os.path.isdir(path) else path)


def list_keys(file: str) -> Keys:
    release(file)  # it may have been written anew
    text, bounds = bytearray(), array.array("q", [0])
    with _transaction(file) as transaction:
        longest_key, file_size = _environments[file].max_key_size(), access.size_of(file)
        for key in transaction.cursor().iternext(values=False):
            if not 0 < len(key) <= longest_key or _value_size(key) > file_size:
                raise ValueError(f"{file!r} is damaged: record {len(bounds) - 1} has a bad length")
            text += key
            bounds.append(len(text))
        expected = _environments[file].stat()["entries"]
    if len(bounds) - 1 != expected:
        raise ValueError(f"{file!r} is damaged: {len(bounds) - 1} of {expected} records are found")
    return Keys(bytes(text), np.array(bounds, np.int64))


def read_value(file: str, key: bytes) -> np.ndarray:
    with _transaction(file) as transaction:
        value = transaction.get(key)
        if value is None:
            raise ValueError("the key is gone: the database is damaged or has changed")
        return np.frombuffer(bytearray(value), np.uint8)


def release(file: str) -> None:
    """Close a database. Whoever still reads it opens it again."""
    with _lock:
        if file in _environments:
            _environments.pop(file).close()


def _value_size(key: memoryview) -> int:
    """From the head before a key in the map. `lmdb` tells it only after touching that much."""
    return ctypes.c_uint32.from_address(np.frombuffer(key, np.uint8).ctypes.data - _NODE_HEAD).value


@contextmanager
def _transaction(file: str) -> Iterator[Any]:
    lmdb = import_extra("lmdb", "lmdb")
    try:
        with _lock:
            if file not in _environments:
                if len(_environments) >= MOST_OPEN:
                    _environments.popitem(last=False)[1].close()
                _environments[file] = _open(lmdb, file)
            _environments.move_to_end(file)
            with _environments[file].begin(buffers=True) as transaction:
                yield transaction
    except lmdb.Error as error:
        raise ValueError(f"LMDB can't read {file!r}: {error}") from None


def _open(lmdb: Any, file: str) -> Any:
    if not is_lmdb(access.read_range(file, 0, max(_MAGIC_PLACES) + len(_MAGIC))):
        raise ValueError(f"{file!r} is not an LMDB database")
    file_size = access.size_of(file)
    environment = lmdb.open(file, subdir=False, readonly=True, lock=False, readahead=False)
    # Touching a mapped page past the file's end would kill the process.
    needed = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
    if file_size < needed:
        environment.close()
        raise ValueError(f"{file!r} is cut: it has {file_size} of {needed} bytes")
    return environment
