"""Files by path or URL. Every function raises `OSError` for what can't be read or written.

A disk or a server that fails for a moment is tried again here, so no reader has to.
"""

import errno
import io
import itertools
import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from feedline._io.ahead import RemoteFile
from feedline._ir.errors import without_credentials
from feedline._native.deferred import deferred

remote = deferred("feedline._io.remote")

_Answer = TypeVar("_Answer")

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(::|://)")
_ABOUT_THE_FILE = {
    None,  # a library's verdict on what it read
    errno.ENOENT,
    errno.EACCES,
    errno.EISDIR,
    errno.ENOTDIR,
    errno.EINVAL,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.EOVERFLOW,
}
_NO_OUTAGE = {*_ABOUT_THE_FILE, errno.EPERM, errno.EMFILE, errno.ENFILE, errno.ENOMEM}


def is_remote(path: str) -> bool:
    return "://" in path and _URL.match(path) is not None


def shown(path: str) -> str:
    """The path as messages may give it: a URL loses its user, password and signed query."""
    return without_credentials(path, is_url=is_remote(path))


def blames_the_file(error: OSError) -> bool:
    """False where the disk, network, login or process failed, so that the file may be sound.

    Mounted disks fail with too many numbers to list, so it is the file's own that are listed.
    """
    return error.errno in _ABOUT_THE_FILE


def open_file(path: str) -> BinaryIO:
    """A seekable file."""
    if is_remote(path):
        return io.BufferedReader(RemoteFile(path))
    return io.BufferedReader(_persist(path, _LocalFile, path))


def size_of(path: str) -> int:
    if is_remote(path):
        return remote.size_of(path).result()
    with open_file(path) as file:
        return file.seek(0, os.SEEK_END)


def version_of(path: str) -> tuple[int, object]:
    """Its size, and what changes with its content, or None if nothing tells."""
    if is_remote(path):
        return remote.version_of(path).result()
    status = _persist(path, os.stat, path)
    return status.st_size, status.st_mtime_ns


def read_whole(path: str) -> bytes:
    if is_remote(path):
        return remote.read_whole(path).result()
    with open_file(path) as file:
        return file.read()


def write_whole(path: str | os.PathLike[str], content: bytes) -> None:
    with writing_atomically(path) as file:
        file.write(content)


def read_range(path: str, offset: int, size: int) -> bytes:
    """Fewer bytes come back only if the file ends first."""
    if is_remote(path):
        return remote.read_range(path, offset, size).result()
    with open_file(path) as file:
        left = file.seek(0, os.SEEK_END) - file.seek(offset)
        return file.read(max(min(size, left), 0))


def read_ranges(path: str, offsets: list[int], sizes: list[int]) -> list[bytes]:
    """Remote ones are asked for at once."""
    read = remote.read_range if is_remote(path) else read_range
    answers: list[Any] = list(map(read, itertools.repeat(path), offsets, sizes))
    return [each.result() for each in answers] if is_remote(path) else answers


def list_folder(path: str) -> tuple[list[str], list[str]]:
    """The names of the folders in it and of the files, in no order. Links are followed.

    The S3 key "a//b" is in a folder of "a/" whose name is empty, and whose path is "a//".
    """
    if is_remote(path):
        return remote.list_folder(path).result()
    return _persist(path, _scan, path)


def _scan(path: str) -> tuple[list[str], list[str]]:
    folders: list[str] = []
    files: list[str] = []
    with os.scandir(path) as entries:
        for entry in entries:
            # A broken link counts as a file, so that reading it fails and no sample goes unnoticed.
            (folders if entry.is_dir() else files).append(entry.name)
    return folders, files


@contextmanager
def writing_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the path's place once it is whole and on disk."""
    if is_remote(url := os.fspath(path)):
        content = io.BytesIO()
        yield content
        remote.write(url, content.getvalue()).result()
        return
    final = Path(os.path.realpath(path))
    draft = final.with_name(f".{os.urandom(8).hex()}.draft")
    try:
        with open(draft, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(final)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def _persist(path: str, attempt: Callable[..., _Answer], *arguments: Any) -> _Answer:
    """Wait out a mounted disk's outage for as long as a server's."""
    retries = 0
    while True:
        try:
            return attempt(*arguments)
        except OSError as error:
            # Once an outage has begun any error may be part of it: a remount hides every file.
            if error.errno in _NO_OUTAGE and not retries:
                raise
            if retries == len(remote.PAUSES):
                cause = f"{error.strerror}; tried {retries + 1} times"
                raise OSError(error.errno, cause, path) from None
        time.sleep(remote.PAUSES[retries])
        retries += 1


class _LocalFile(io.FileIO):
    """After an outage it opens the path again, as a handle that went stale stays so."""

    def __init__(self, path: str) -> None:
        self._status = os.stat(path)
        # A pipe or a device could block for good, or never end.
        if not stat.S_ISREG(self._status.st_mode):
            raise OSError(errno.EINVAL, "this is a directory, pipe or device", path)
        super().__init__(path)

    def readinto(self, buffer: Any) -> int:
        return self._do(io.FileIO.readinto, self.tell(), buffer)

    def readall(self) -> bytes:
        return self._do(io.FileIO.readall, self.tell())

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:  # only that asks the server
            return self._do(io.FileIO.seek, 0, offset, whence)
        return super().seek(offset, whence)

    def _do(self, method: Callable[..., Any], position: int, *arguments: Any) -> Any:
        tries = itertools.count()

        def attempt() -> Any:
            if next(tries):
                self._open_again(position)
            return method(self, *arguments)

        return _persist(self.name, attempt)

    def _open_again(self, position: int) -> None:
        with _LocalFile(self.name) as fresh:
            was, now = self._status, fresh._status
            if (was.st_size, was.st_mtime_ns) != (now.st_size, now.st_mtime_ns):
                raise OSError(errno.ESTALE, "the file changed while it was read", self.name)
            os.dup2(fresh.fileno(), self.fileno(), inheritable=False)
        super().seek(position)
