"""A folder of index records that outlives a process, and that several processes share.

A pack file is never changed: it is written under a temporary name and then renamed. It holds an
8-byte signature, a CRC-32 of all that follows it, a version, and records, all little-endian.
"""

import os
import struct
import uuid
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from feedline._formats.jpeg.index_table import DAMAGED, count_records

VERSION = 1  # covers the digest, the checkpoints' packing and their spacing
SUFFIX = ".feedline-index"
MAX_PACK_BYTES = 256 << 20

_SIGNATURE = b"FEEDLIDX"
_HEADER = struct.Struct("<8sII")
_CHECKED_FROM = 12
_WORD = np.dtype("<i8")


class IndexFolder:
    def __init__(self, path: str) -> None:
        self.path = Path(path).absolute()
        self.path.mkdir(parents=True, exist_ok=True)
        self._seen: set[str] = set()

    def write(self, words: np.ndarray) -> None:
        checked = struct.pack("<I", VERSION) + words.astype(_WORD).tobytes()
        pack = self.path / f"{uuid.uuid4().hex}{SUFFIX}"
        draft = pack.with_suffix(".draft")
        self._seen.add(pack.name)
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(_SIGNATURE + struct.pack("<I", zlib.crc32(checked)) + checked)
            draft.replace(pack)
        finally:
            draft.unlink(missing_ok=True)

    def unseen_packs(self) -> Iterator[np.ndarray]:
        """The records of each pack that is new to this reader. A damaged pack is deleted."""
        # The folder or a pack may be deleted at any time. Files are then surveyed again.
        names: list[str] = []
        with suppress(OSError):
            names = os.listdir(self.path)
        for name in set(names) - self._seen:
            self._seen.add(name)
            words = None
            with suppress(OSError):
                words = _read(self.path / name) if name.endswith(SUFFIX) else None
            if words is not None:
                yield words


def _read(pack: Path) -> np.ndarray | None:
    size = pack.stat().st_size
    content = pack.read_bytes() if _HEADER.size < size <= MAX_PACK_BYTES else b""
    if len(content) > _HEADER.size:
        signature, checksum, version = _HEADER.unpack_from(content)
        if signature == _SIGNATURE and checksum == zlib.crc32(memoryview(content)[_CHECKED_FROM:]):
            if version != VERSION:
                return None  # left for the release that wrote it
            if len(content) % _WORD.itemsize == 0:
                words = np.frombuffer(content, _WORD, offset=_HEADER.size).astype(np.int64)
                if count_records(words) != DAMAGED:
                    return words
    pack.unlink()
    return None
