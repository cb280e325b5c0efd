"""The entropy index of JPEG files: a store of their checkpoints, and its folder."""

import logging
import os
import struct
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from feedline._storage import records
from feedline._storage.records import DAMAGED, count_records

# A folder of index records that outlives a process, and that several processes share.
#
# A pack file is never changed: it is written under a temporary name and then renamed. It holds an
# 8-byte signature, a CRC-32 of all that follows it, a version, and records, all little-endian.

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
        pack = self.path / f"{os.urandom(16).hex()}{SUFFIX}"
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


# Windows charges all of a mapping to its paging file at once, used or not.
DEFAULT_MEMORY_LIMIT = 512 << 20 if os.name == "nt" else 4 << 30

_LOOK_INTERVAL = 1.0  # seconds between looks for other processes' packs
# Packs grow with the index, so a small dataset is saved at once and a large one in few files.
_PACK_SHARE = 16
_PACK_BYTES = 16 << 20


class EntropyIndex(records.Store):
    """Kernels add to it. With a folder, `exchange_packs` keeps the two alike."""

    def __init__(self, limit: int = 0, folder: str | None = None, job: str | None = None) -> None:
        self.folder = None if folder is None else IndexFolder(folder)
        super().__init__(limit, job and f"{job}/index/{self.folder and self.folder.path}")
        self._lock = threading.RLock()
        self._saves = self._loads = folder is not None
        self._load_packs()
        self._seen = self._saved = self.counts()

    def stats(self) -> dict[str, int]:
        return dict(zip(("files", "bytes", "surveys"), self.counts(), strict=True))

    def exchange_packs(self) -> None:
        """Call this after each batch."""
        with self._lock:
            before, now = self._seen, self.counts()
            due = min(now.bytes // _PACK_SHARE, _PACK_BYTES) if now.bytes > before.bytes else 1
            if now.bytes - self._saved.bytes >= due:
                self._save()
            if now.offers > before.offers and time.monotonic() - self._last_look > _LOOK_INTERVAL:
                self._load_packs()
            self._seen = self.counts()

    def close(self) -> None:
        with self._lock:
            self._save()
            self._saves = self._loads = False
            super().close()

    def _save(self) -> None:
        self._saved = self.counts()
        if self.folder and self._saves and len(unsaved := self.take_unsaved()):
            try:
                self.folder.write(unsaved)
            except OSError as error:
                self._saves = False
                message = "Feedline can't write to %s (%s), so new indexes stay in memory."
                logging.getLogger("feedline").warning(message, self.folder.path, error.strerror)

    def _load_packs(self) -> None:
        self._last_look = time.monotonic()
        if self.folder and self._loads:
            self._loads = all(records.add_saved(self.words, x) for x in self.folder.unseen_packs())
