"""Files by path or URL. Every function raises `OSError` for what can't be read or written."""

import errno
import io
import os
import re
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from feedline._formats import remote
from feedline._formats.remote_errors import without_credentials
from feedline._formats.remote_file import RemoteFile

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+(::|://)")


def is_remote(path: str) -> bool:
    return "://" in path and _URL.match(path) is not None


def shown(path: str) -> str:
    """The path as messages may give it: a URL loses its user, password and signed query."""
    return without_credentials(path) if is_remote(path) else path


def open_file(path: str) -> BinaryIO:
    """A seekable file."""
    if is_remote(path):
        return io.BufferedReader(RemoteFile(path))
    # A pipe or a device could block for good, or never end.
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(errno.EINVAL, "this is a directory, pipe or device", path)
    return open(path, "rb")


def size_of(path: str) -> int:
    if is_remote(path):
        return remote.size_of(path).result()
    with open_file(path) as file:
        return file.seek(0, os.SEEK_END)


def read_whole(path: str) -> bytes:
    if is_remote(path):
        return remote.read_whole(path).result()
    with open_file(path) as file:
        return file.read()


def read_range(path: str, offset: int, size: int) -> bytes:
    """Fewer bytes come back only if the file ends first."""
    if is_remote(path):
        return remote.read_range(path, offset, size).result()
    with open_file(path) as file:
        left = file.seek(0, os.SEEK_END) - file.seek(offset)
        return file.read(max(min(size, left), 0))


def list_folder(path: str) -> tuple[list[str], list[str]]:
    """The names of the folders in it and of the files, in no order. Links are followed."""
    if is_remote(path):
        return remote.list_folder(path).result()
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
    draft = final.with_name(f".{secrets.token_hex(8)}.draft")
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
