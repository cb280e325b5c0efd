"""Handing an image from one kernel to another a band of rows at a time, while it is in cache.

The *giver* writes its bytes in order, wherever `room_at` says. Now and then that calls the *taker*,
which makes what it can of the bytes that are `READY`, and notes the first that is still `NEEDED`.
Those before it are dropped, and the others move to the buffer's start. So the buffer has room for
the whole image, but most of it is never touched.
"""

import numpy as np

from feedline._native.jit import MOST_WORDS, Bytes, Int64s, inlined, routine, viewing
from feedline._native.memory import address_of, array_at, call_entry, copy_bytes, stack_words

# A band's words. `TAKER` is the address of a call's words, and the taker may use `PROGRESS` as it
# likes. The others count the image's bytes.
TAKER, PROGRESS, DROPPED, READY, NEEDED, _DUE = range(6)
BAND_WORDS = 6
NONE = 0  # as the address of a band, where the image is wanted whole

_LEAST_BYTES = 256 << 10  # between two calls of the taker
_NEW_PER_KEPT = 3  # so that moving the kept bytes costs little


@inlined
def begin(band: Int64s, taker: Int64s) -> None:
    band[:] = 0
    band[TAKER], band[_DUE] = address_of(taker), _LEAST_BYTES


@routine
def _hand_over(band: Int64s, buffer: Bytes, ready: int) -> None:
    band[READY] = ready
    if call_entry(array_at(band[TAKER], MOST_WORDS, np.int64), stack_words(1)):
        raise IndexError("a kernel went out of bounds")
    start, kept = band[NEEDED] - band[DROPPED], ready - band[NEEDED]
    if start >= kept:  # a copy must not overlap
        copy_bytes(buffer, buffer[start : start + kept])
        band[DROPPED] = band[NEEDED]
    band[_DUE] = ready + max(_LEAST_BYTES, _NEW_PER_KEPT * kept)


@viewing
def room_at(address: int, buffer: Bytes, start: int) -> Bytes:
    """Where the image's bytes from `start` on go. All before them must have been written."""
    dropped = 0
    if address != NONE:
        band = array_at(address, BAND_WORDS, np.int64)
        if start >= band[_DUE]:
            _hand_over(band, buffer, start)
        dropped = band[DROPPED]
    return buffer[start - dropped :]
