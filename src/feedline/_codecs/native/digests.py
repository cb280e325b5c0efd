"""128-bit keys for a file's bytes, at about the speed of memory.

They tell apart files that differ by accident or by editing, and need not withstand forgery: a
record under a forged key gives wrong pixels for that file, and nothing worse.
"""

import numpy as np

from feedline._native import vector
from feedline._native.hashing import FIRST_FACTOR, SECOND_FACTOR, mix
from feedline._native.jit import Bytes, inlined, routine
from feedline._native.memory import address_of, array_at, copy_bytes, stack_words
from feedline._native.vector import Vector
from feedline._storage.records import Key

_STRIPE_BYTES = 128
_LANES = _STRIPE_BYTES // 8
_LOW_HALF = 0xFFFFFFFF
_SALT_STEP = 0x2545F4914F6CDD1D  # odd, so no two stripes share a salt


@inlined
def _stripe(data: Bytes, start: int) -> Vector:
    return vector.reinterpret(vector.load(data, start, _STRIPE_BYTES), np.uint64)


@inlined
def _last_stripe(data: Bytes) -> Vector:
    """What is left after the whole ones, and then zeros."""
    rest = array_at(address_of(stack_words(_LANES)), _STRIPE_BYTES, np.uint8)
    vector.store(rest, 0, vector.splat(0, np.uint8, _STRIPE_BYTES))
    copy_bytes(rest, data[len(data) - len(data) % _STRIPE_BYTES :])
    return _stripe(rest, 0)


@inlined
def _with_lanes(key: Key, totals: Vector) -> Key:
    first, second = key
    for number in range(_LANES):
        total = vector.lane(vector.reinterpret(totals, np.int64), number)
        first, second = mix(first ^ total, 1), mix(second + total, 2)
    return first, second


@routine
def digest_of_coded(data: Bytes) -> Key:
    """That of the index. It is for entropy-coded data: sparse raw pixels can collide in it."""
    # The sums change with any one word, and the salted products with any move of words.
    sums = _last_stripe(data)
    running = products = salt = vector.splat(0, np.uint64, _LANES)
    for start in range(0, len(data) - _STRIPE_BYTES + 1, _STRIPE_BYTES):
        words, salt = _stripe(data, start), salt + _SALT_STEP
        salted = words ^ salt
        products = products + (salted & _LOW_HALF) * (salted >> 32)
        sums = sums + words
        running = running + sums
    key = _with_lanes((len(data), -len(data)), sums)
    return _with_lanes(_with_lanes(key, running), products)


@inlined
def _scrambled(words: Vector) -> Vector:
    """As `mix` does."""
    words = (words ^ (words >> 30)) * FIRST_FACTOR
    words = (words ^ (words >> 27)) * SECOND_FACTOR
    return words ^ (words >> 31)


@routine
def digest_of_any(data: Bytes, seed: int) -> Key:
    sums, salt = _scrambled(_last_stripe(data)), vector.splat(0, np.uint64, _LANES)
    for start in range(0, len(data) - _STRIPE_BYTES + 1, _STRIPE_BYTES):
        salt = salt + _SALT_STEP
        sums = sums + _scrambled(_stripe(data, start) + salt)
    return _with_lanes((mix(len(data), seed), seed), sums)
