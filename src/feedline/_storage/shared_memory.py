"""Zeroed memory that the processes of one user share, and that ends with the last of them.

On Linux it is an anonymous file, so it is not in `/dev/shm`, and only pages that are written count.
Another process opens it through its maker's entry in `/proc`, which the system allows only to the
same user. On Windows it is a named mapping in the user's session. On macOS only forks share it.
Whatever fails, the process gets memory of its own.
"""

import ctypes
import mmap
import os
import struct
import sys
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from feedline._native.deferred import deferred
from feedline._native.hashing import derive_key

resource, socket = deferred("resource"), deferred("socket")

_PRIVATE = 0o600
_CLOSE_ON_EXEC = 1
_CREDENTIALS = struct.Struct("iII")  # process, user and group
_MEETING_TRIES, _MEETING_PAUSE = 20, 0.005  # seconds
_SHRINKING, _SHARE_OF_ADDRESSES = 4, 16


class SharedWords:
    """A fork shares the words, and so does a process that unpickles this while its sender lives.

    So do all that give the same `name` and count at the same time.
    """

    def __init__(self, count: int, least: int, name: str | None = None) -> None:
        """There may be as few as `least`, if the system limits memory that is not yet in use."""
        self._count, self._least, self._meets = count, least, name is not None
        # Another installation may lay the words out otherwise.
        self._label = f"feedline-{derive_key(name or os.urandom(16).hex(), count, __file__):x}"
        self.words = self._opened(None)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._count, self._least, self._meets, self._label, os.getpid()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._count, self._least, self._meets, self._label, sender = state
        self.words = self._opened(sender)

    def _opened(self, maker: int | None) -> np.ndarray:
        size = 8 * min(self._count, _most_words())
        if size > 8 * self._least and sys.platform == "linux":
            with suppress(OSError, OverflowError):
                return np.frombuffer(self._mapped(size, maker), np.int64)
        while size > 8 * self._least:
            with suppress(OSError, OverflowError):
                return np.frombuffer(self._without_a_file(size), np.int64)
            size = size // (8 * _SHRINKING) * 8
        return np.zeros(self._least, np.int64)

    def _without_a_file(self, size: int) -> mmap.mmap:
        if sys.platform == "win32":  # with the size, as a shorter view would miss records
            return mmap.mmap(-1, size, tagname=f"{self._label}-{size}")
        return mmap.mmap(-1, size)  # which only forks share

    def _mapped(self, size: int, maker: int | None) -> mmap.mmap:
        with suppress(OSError):
            maker = maker or (self._first_to_come() if self._meets else None)
            for _ in range(_MEETING_TRIES if maker else 0):
                if theirs := self._mapped_from(f"/proc/{maker}/fd", size):
                    return theirs
                time.sleep(_MEETING_PAUSE)  # it may be making the file just now
        with open(anonymous_file(self._label), "r+b", buffering=0) as own:
            os.fchmod(own.fileno(), _PRIVATE)
            own.truncate(size)
            return _map(own.fileno(), size)  # which keeps a descriptor for others to find

    def _first_to_come(self) -> int | None:
        """The process that holds the label as a socket's address. None if that is now this object.

        Such an address is in no folder and ends with its holder. Nothing is sent on the socket.
        """
        address = f"\0{self._label}-{os.getuid()}"
        for _ in range(_MEETING_TRIES):
            with socket.socket(socket.AF_UNIX) as end:
                with suppress(OSError):
                    end.bind(address)
                    end.listen(socket.SOMAXCONN)
                    weakref.finalize(self, os.close, end.detach())
                    return None
                end.setblocking(False)
                if end.connect_ex(address) == 0:
                    peer = end.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
                    return _CREDENTIALS.unpack(peer)[0]
            time.sleep(_MEETING_PAUSE)
        return None

    def _mapped_from(self, descriptors: str, size: int) -> mmap.mmap | None:
        for entry in Path(descriptors).iterdir():
            with suppress(FileNotFoundError):  # it was closed meanwhile
                if os.readlink(entry).startswith(f"/memfd:{self._label} "):
                    with entry.open("r+b", buffering=0) as theirs:
                        found = os.fstat(theirs.fileno())
                        if (found.st_uid, found.st_size) == (os.geteuid(), size):
                            return _map(theirs.fileno(), size)
        return None


def anonymous_file(label: str) -> int:
    """The descriptor of a file in memory, on Linux. Conda's Pythons lack `os.memfd_create`."""
    create = getattr(ctypes.CDLL(None), "memfd_create", None)
    if create is None or (descriptor := create(label.encode(), _CLOSE_ON_EXEC)) < 0:
        raise OSError("the system makes no anonymous file")
    return descriptor


def _most_words() -> int:
    """Under `ulimit -v` pages count though they are not in use, and the user needs most of them."""
    if os.name != "posix":
        return sys.maxsize
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return limit // (8 * _SHARE_OF_ADDRESSES) if limit > 0 else sys.maxsize


def _map(descriptor: int, size: int) -> mmap.mmap:
    memory = mmap.mmap(descriptor, size)
    memory.madvise(mmap.MADV_DONTDUMP)  # a core dump would fill in every page
    return memory
