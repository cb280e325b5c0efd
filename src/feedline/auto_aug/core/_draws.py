"""The random choices of the automatic augmentations."""

from collections.abc import Iterator, Sequence
from itertools import count

from feedline import fn, types
from feedline._native.hashing import derive_key
from feedline.data_node import DataNode


def seeds_from(seed: int | None) -> Iterator[int | None]:
    """A seed for each choice, since choices that shared one would be correlated."""
    return (None if seed is None or seed < 0 else derive_key(seed, n) for n in count())


def random_index(size: int, seed: int | None, shape: Sequence[int] | None = None) -> DataNode:
    return fn.random.uniform(values=range(size), dtype=types.INT32, seed=seed, shape=shape)
