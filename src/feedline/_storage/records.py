"""Records by key, in one piece of memory that threads and processes add to with no lock.

A record is int64 words: two of key, its own length, and its contents. The records form a tree, in
which a key's bits say which way to go. One is whole before a single word links it in, and it never
changes after that, so a process that is killed at any moment leaves nothing wrong.
"""

from typing import NamedTuple

import numpy as np

from feedline._native.jit import Bytes, Int64s, inlined, kernel, routine, viewing
from feedline._native.memory import (
    address_of,
    array_at,
    copy_bytes,
    fetch_add,
    swap_if,
)
from feedline._storage.shared_memory import SharedWords

LENGTH = 2
HEADER_WORDS = 3
WORD = np.dtype(np.int64)
DAMAGED = -1

# A store begins with counts, the newest record that is not saved, and the roots of its tree.
_WORDS_USED, _RECORD_COUNT, _OFFER_COUNT, _UNSAVED, _ROOTS = range(5)
_ROOT_BITS = 10
EMPTY_WORDS = _ROOTS + (1 << _ROOT_BITS)
# Before a record are its two branches, and the unsaved record that came before it.
_BRANCHES, _OLDER, _LINK_WORDS = -3, -1, 3
_NONE = 0

Key = tuple[int, int]


class Counts(NamedTuple):
    records: int
    bytes: int
    offers: int
    """Also those that found no room."""


class Store:
    """Room for `limit` bytes of records, which all stores of that name and limit share."""

    def __init__(self, limit: int = 0, name: str | None = None) -> None:
        self.limit = limit
        self._memory = SharedWords(EMPTY_WORDS + limit // WORD.itemsize, EMPTY_WORDS, name)

    @property
    def words(self) -> np.ndarray:
        """For kernels."""
        return self._memory.words

    @property
    def has_limit(self) -> bool:
        """Whether it was given any room at all."""
        return len(self.words) > EMPTY_WORDS

    def counts(self) -> Counts:
        used, records, offers = self.words[:_UNSAVED].tolist()
        return Counts(records, used * WORD.itemsize, offers)

    def take_unsaved(self) -> np.ndarray:
        """The records that were offered since any process last asked, end to end."""
        newest, total = _take_unsaved(store := self.words)
        _copy_taken(store, newest, taken := np.empty(total, WORD))
        return taken

    def close(self) -> None:
        """The memory goes when the last kernel and the last process have let go of it."""
        self._memory = SharedWords(EMPTY_WORDS, EMPTY_WORDS)


@routine
def _search(store: Int64s, key: Key) -> tuple[int, int]:
    """The word that links to the key's record or would do so, and where that record is."""
    link, ways = _ROOTS + (key[0] & ((1 << _ROOT_BITS) - 1)), key[0] >> _ROOT_BITS
    place = store[link]
    while place != _NONE and (store[place], store[place + 1]) != key:
        link, ways = place + _BRANCHES + (ways & 1), ways >> 1
        place = store[link]
    return link, place


@viewing
def find(store: Int64s, key: Key, length: int) -> Int64s:
    """The contents under a key if they are that many words, or else none."""
    place = _search(store, key)[1]
    fits = place != _NONE and store[place + LENGTH] == HEADER_WORDS + length
    return store[place + HEADER_WORDS : place + HEADER_WORDS + (length if fits else 0)]


@inlined
def words_for(byte_count: int) -> int:
    return -(-byte_count // 8)


@inlined
def has_limit(store: Int64s) -> bool:
    return len(store) > EMPTY_WORDS


@inlined
def has_room(store: Int64s, byte_count: int) -> bool:
    length = _LINK_WORDS + HEADER_WORDS + words_for(byte_count)
    return EMPTY_WORDS + store[_WORDS_USED] + length <= len(store)


@routine
def _add(store: Int64s, key: Key, contents: Bytes) -> int:
    """Returns the new record's place, or none if the key has one or there is no room."""
    link, place = _search(store, key)
    length = HEADER_WORDS + words_for(len(contents))
    if place != _NONE:
        return _NONE
    while place == _NONE:
        used = store[_WORDS_USED]
        if EMPTY_WORDS + used + _LINK_WORDS + length > len(store):
            return _NONE
        if swap_if(store, _WORDS_USED, used, used + _LINK_WORDS + length):
            place = EMPTY_WORDS + used + _LINK_WORDS
    store[place], store[place + 1], store[place + LENGTH] = key[0], key[1], length
    copy_bytes(store[place + HEADER_WORDS : place + length], contents)
    while not swap_if(store, link, _NONE, place):
        link, rival = _search(store, key)
        if rival != _NONE:
            return _NONE
    fetch_add(store, _RECORD_COUNT, 1)
    return place


@routine
def offer(store: Int64s, key: Key, contents: Bytes) -> None:
    """Keep the contents, if there is room for them."""
    fetch_add(store, _OFFER_COUNT, 1)
    place = _add(store, key, contents)
    while place != _NONE:
        store[place + _OLDER] = store[_UNSAVED]
        if swap_if(store, _UNSAVED, store[place + _OLDER], place):
            return


@viewing
def as_bytes(words: Int64s) -> Bytes:
    return array_at(address_of(words), 8 * len(words), np.uint8)


@kernel()
def count_records(words: Int64s) -> int:
    """How many records lie end to end in the words, or DAMAGED if they do not fit exactly."""
    start = count = 0
    while start + HEADER_WORDS <= len(words):
        length = words[start + LENGTH]
        if not HEADER_WORDS < length <= len(words) - start:
            return DAMAGED
        start, count = start + length, count + 1
    return count if start == len(words) else DAMAGED


@kernel(nogil=True)
def add_saved(store: Int64s, words: Int64s) -> bool:
    """Add records that lie end to end. Returns whether there was room for them all."""
    start = 0
    while start < len(words):
        key, end = (words[start], words[start + 1]), start + words[start + LENGTH]
        _add(store, key, as_bytes(words[start + HEADER_WORDS : end]))
        if _search(store, key)[1] == _NONE:
            return False
        start = end
    return True


@kernel()
def _take_unsaved(store: Int64s) -> tuple[int, int]:
    """The newest of them, and the words of them all."""
    newest = store[_UNSAVED]
    while not swap_if(store, _UNSAVED, newest, _NONE):
        newest = store[_UNSAVED]
    place, total = newest, 0
    while place != _NONE:
        place, total = store[place + _OLDER], total + store[place + LENGTH]
    return newest, total


@kernel()
def _copy_taken(store: Int64s, place: int, words: Int64s) -> None:
    while place != _NONE:
        length = store[place + LENGTH]
        copy_bytes(words, store[place : place + length])
        place, words = store[place + _OLDER], words[length:]
