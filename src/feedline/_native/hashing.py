"""Random numbers as a function of a key and a counter, so that any draw can be made alone."""

import functools
import hashlib

import numpy as np

from feedline._native.jit import inlined

# The constants and shifts of SplitMix64.
_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
FIRST_FACTOR = np.uint64(0xBF58476D1CE4E5B9)
SECOND_FACTOR = np.uint64(0x94D049BB133111EB)
STEP_FACTOR = 0x5851F42D4C957F2D  # odd, and unrelated to the increment
_FRACTION_BITS = 53


@functools.lru_cache(maxsize=4096)
def derive_key(*parts: int | str) -> int:
    """A non-negative 63-bit key that depends on every part, the same on every machine."""
    text = "/".join(map(str, parts)).encode()
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little") >> 1


class Key(int):
    """The key of an operator's draws in one step. `mix` scrambles it further."""

    parts: tuple[int, str]

    def of_epoch(self, epoch: int) -> int:
        return derive_key(*self.parts, epoch)


def step_key(seed: int, family: str, epoch: int, step: int) -> Key:
    key = Key((derive_key(seed, family, epoch) + step * STEP_FACTOR) % (1 << 63))
    key.parts = seed, family
    return key


@inlined
def mix(key: int, counter: int) -> int:
    state = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * _INCREMENT
    state = (state ^ (state >> np.uint64(30))) * FIRST_FACTOR
    state = (state ^ (state >> np.uint64(27))) * SECOND_FACTOR
    return int(np.int64(state ^ (state >> np.uint64(31))))


@inlined
def unit_draw(key: int, sample: int, number: int) -> float:
    """A sample's draw of that number, uniform in [0, 1)."""
    bits = np.uint64(mix(mix(key, sample), number)) >> np.uint64(64 - _FRACTION_BITS)
    return float(bits) / (1 << _FRACTION_BITS)
