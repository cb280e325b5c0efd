"""The entropy index of one pipeline: its memory, its limit and its folder."""

import logging
import threading
import time
from typing import NamedTuple

import numpy as np

from feedline._formats.jpeg import index_table
from feedline._formats.jpeg.index_folder import IndexFolder

DEFAULT_MEMORY_LIMIT = 4 << 30

KERNELS = (index_table.count_records, index_table.insert, index_table.rehash)

_FIRST_SLOTS = 16
_SLOTS_PER_RECORD = 2  # at least
_LOOK_INTERVAL = 1.0  # seconds between looks for other processes' packs
# Packs grow with the index, so a small dataset is saved at once and a large one in few files.
_PACK_SHARE = 16
_PACK_BYTES = 16 << 20


class Table(NamedTuple):
    """Hold this while a kernel reads the slots, which point into the records."""

    slots: np.ndarray
    records: list[np.ndarray]


class EntropyIndex:
    def __init__(self, memory_limit: int = DEFAULT_MEMORY_LIMIT, folder: str | None = None) -> None:
        self._limit = memory_limit
        self._folder = None if folder is None else IndexFolder(folder)
        self._lock = threading.RLock()
        self._unsaved: list[np.ndarray] = []
        self._saves = folder is not None
        self._last_look = 0.0
        self._surveys = 0
        self._clear()
        self._load_packs()

    def stats(self) -> dict[str, int]:
        byte_count = self._record_bytes + self.table.slots.nbytes if self._file_count else 0
        return {"files": self._file_count, "bytes": byte_count, "surveys": self._surveys}

    def add(self, words: np.ndarray) -> None:
        """Take the records that a batch has made, if any, as far as the limit allows."""
        if not (len(words) or self._unsaved):
            return
        with self._lock:
            self._surveys += index_table.count_records(words)
            kept = self._insert(words)
            if self._saves and len(kept):
                self._unsaved.append(kept)
            pack_bytes = min(self._record_bytes // _PACK_SHARE, _PACK_BYTES)
            if not len(kept) or sum(each.nbytes for each in self._unsaved) >= pack_bytes:
                self._save()
            if len(words) and time.monotonic() - self._last_look > _LOOK_INTERVAL:
                self._load_packs()

    def close(self) -> None:
        with self._lock:
            self._save()
            self._limit = 0
            self._clear()

    def _clear(self) -> None:
        self.table = Table(np.zeros(_FIRST_SLOTS, np.int64), [])
        self._file_count = self._record_bytes = 0
        self._is_full = False

    def _insert(self, words: np.ndarray) -> np.ndarray:
        if self._is_full or not len(words):
            return words[:0]
        slots, records = self.table
        most_files = self._file_count + index_table.count_records(words)
        slot_count = max(len(slots), 1 << (most_files * _SLOTS_PER_RECORD).bit_length())
        free_words = (self._limit - self._record_bytes) // words.itemsize - slot_count
        self._is_full = free_words < len(words)
        if free_words <= 0:
            return words[:0]
        if slot_count > len(slots):
            old, slots = slots, np.zeros(slot_count, np.int64)
            index_table.rehash(old, slots)
            self.table = Table(slots, records)
        room = np.empty(min(len(words), free_words), np.int64)
        count, used = index_table.insert(words, slots, room)
        if count:
            records.append(room)
            self._file_count += count
            self._record_bytes += room.nbytes
        return room[:used]

    def _save(self) -> None:
        unsaved, self._unsaved = self._unsaved, []
        if self._folder is not None and unsaved:
            try:
                self._folder.write(np.concatenate(unsaved))
            except OSError as error:
                self._saves = False
                message = "Feedline can't write to %s (%s), so new indexes stay in memory."
                logging.getLogger("feedline").warning(message, self._folder.path, error.strerror)

    def _load_packs(self) -> None:
        self._last_look = time.monotonic()
        if self._folder is not None and not self._is_full:
            for words in self._folder.unseen_packs():
                self._insert(words)
                if self._is_full:
                    return
