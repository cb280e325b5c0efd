"""A 128-bit key for a file's bytes, at memory speed.

It tells apart files that differ by accident or by editing. It is not meant to withstand forgery:
an index under a forged key gives wrong pixels for that file, and nothing worse.
"""

import numpy as np

from feedline._native import vector
from feedline._native.hashing import mix
from feedline._native.jit import Bytes, routine
from feedline._native.memory import copy_bytes

STRIPE_BYTES = 128

_LANES = STRIPE_BYTES // 8
_LOW_HALF = 0xFFFFFFFF
_SALT_STEP = 0x2545F4914F6CDD1D  # odd, so no two stripes share a salt


@routine
def digest(data: Bytes, spare: Bytes) -> tuple[int, int]:
    """`spare` is `STRIPE_BYTES` of scratch."""
    whole = len(data) - len(data) % STRIPE_BYTES
    vector.store(spare, 0, vector.splat(0, np.uint8, STRIPE_BYTES))
    copy_bytes(spare, data[whole:])
    # The sums change with any one word, and the salted products with any move of words.
    sums = vector.reinterpret(vector.load(spare, 0, STRIPE_BYTES), np.uint64)
    running = products = salt = vector.splat(0, np.uint64, _LANES)
    for start in range(0, whole, STRIPE_BYTES):
        words = vector.reinterpret(vector.load(data, start, STRIPE_BYTES), np.uint64)
        salt = salt + _SALT_STEP
        salted = words ^ salt
        products = products + (salted & _LOW_HALF) * (salted >> 32)
        sums = sums + words
        running = running + sums
    first, second = len(data), -len(data)
    for totals in (sums, running, products):
        for number in range(_LANES):
            total = vector.lane(vector.reinterpret(totals, np.int64), number)
            first, second = mix(first ^ total, 1), mix(second + total, 2)
    return first, second
