"""The entropy index as kernels see it: records, and a hash table of their addresses.

A record is int64 words: the two words of its file's digest, its own length, and the checkpoints.
Workers look records up while another thread adds some, so a slot is written once, and last.
"""

import numpy as np

from feedline._native.jit import Int64s, kernel, routine, viewing
from feedline._native.memory import address_of, array_at, copy_bytes, fetch_add

LENGTH = 2
HEADER_WORDS = 3
DAMAGED = -1

_EMPTY = 0


@viewing
def _record_at(address: int) -> Int64s:
    return array_at(address, array_at(address, HEADER_WORDS, np.int64)[LENGTH], np.int64)


@routine
def _probe(slots: Int64s, first: int, second: int, length: int) -> tuple[int, int]:
    """The slot of the record with this key and its address, or the empty slot for it."""
    slot = first & (len(slots) - 1)
    while True:
        address = slots[slot]
        if address == _EMPTY:
            return slot, address
        record = _record_at(address)
        if record[0] == first and record[1] == second and len(record) == length:
            return slot, address
        slot = (slot + 1) & (len(slots) - 1)


@viewing
def find(slots: Int64s, first: int, second: int, length: int) -> Int64s:
    """The record of that length for a digest, or an empty array."""
    address = _probe(slots, first, second, length)[1]
    return array_at(address, 0 if address == _EMPTY else length, np.int64)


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


@kernel()
def insert(words: Int64s, slots: Int64s, room: Int64s) -> tuple[int, int]:
    """Copy the records that are new to `room`, and enter them. Returns their count and words."""
    start = count = used = 0
    while start < len(words):
        record = words[start : start + words[start + LENGTH]]
        slot, address = _probe(slots, record[0], record[1], len(record))
        if address == _EMPTY and used + len(record) <= len(room):
            copy_bytes(room[used:], record)
            fetch_add(slots, slot, address_of(room[used:]))
            count, used = count + 1, used + len(record)
        start += len(record)
    return count, used


@kernel(nogil=True)
def rehash(old: Int64s, slots: Int64s) -> None:
    for address in old:
        if address != _EMPTY:
            record = _record_at(address)
            slots[_probe(slots, record[0], record[1], len(record))[0]] = address
