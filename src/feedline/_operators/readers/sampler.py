"""The indices that a user's sampler gives, drawn once for each epoch."""

import copy
import functools
import hashlib
import itertools
from collections.abc import Iterable, Sized
from typing import Any

import numpy as np

from feedline._native.hashing import derive_key

_LEAST_EPOCHS_KEPT = 3
_INDICES_KEPT = 1 << 22  # more than a queue has in flight, however short its epochs
_MOST_EPOCHS_KEPT = 1 << 16


def check_sampler(sampler: Any) -> None:
    if not (isinstance(sampler, Sized) and isinstance(sampler, Iterable)):
        kind = type(sampler).__name__
        raise ValueError(f"'sampler' must be an iterable of indices with a length, not a {kind}")


class Draws:
    """The consumer's thread asks first, so that workers find an epoch's indices already drawn."""

    def __init__(self, sampler: Any, sample_count: int, seed: int) -> None:
        self.size, self.seed = len(sampler), seed
        kept = max(_LEAST_EPOCHS_KEPT, min(_INDICES_KEPT // max(self.size, 1), _MOST_EPOCHS_KEPT))
        draw = functools.partial(_draw, sampler, self.size, sample_count, seed)
        self._of_epoch = functools.lru_cache(kept)(draw)

    def __call__(self, epoch: int, positions: np.ndarray) -> np.ndarray:
        return self._of_epoch(epoch)[positions]

    def digest(self, epoch: int) -> str:
        return hashlib.sha256(self._of_epoch(epoch).astype("<i8").data).hexdigest()[:16]


def _draw(sampler: Any, size: int, sample_count: int, seed: int, epoch: int) -> np.ndarray:
    if hasattr(sampler, "set_epoch"):
        sampler.set_epoch(epoch)
    if _has_torch_generator(sampler):
        sampler = _seeded_copy(sampler, seed, epoch)
    is_array = hasattr(sampler, "__array__")
    indices = np.asarray(sampler if is_array else list(itertools.islice(sampler, size + 1)))
    if indices.ndim != 1 or indices.dtype.kind not in "iu":
        raise ValueError("'sampler' must give one whole number at a time")
    if len(indices) != size:
        count = "more" if len(indices) > size else len(indices)
        raise ValueError(f"'sampler' had a length of {size}, but gave {count} indices")
    if len(outside := indices[(indices < 0) | (indices >= sample_count)]):
        raise ValueError(f"'sampler' gave {outside[0]}, but there are {sample_count} samples")
    return indices.astype(np.int64)


def _has_torch_generator(sampler: Any) -> bool:
    from_torch = any(kind.__module__.startswith("torch.") for kind in type(sampler).__mro__)
    return from_torch and "generator" in vars(sampler) and not hasattr(sampler, "set_epoch")


def _seeded_copy(sampler: Any, seed: int, epoch: int) -> Any:
    """One whose draws follow from the epoch, so that ranks agree and a resumed job repeats them."""
    import torch

    if sampler.generator is not None:
        seed = sampler.generator.initial_seed()
    seeded = copy.copy(sampler)
    seeded.generator = torch.Generator().manual_seed(derive_key(seed, "sampler", epoch))
    return seeded
