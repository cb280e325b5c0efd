"""Orders that users choose: samplers, batch samplers, and batches by length."""

import copy
import functools
import hashlib
import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from feedline._data.shuffles import permutation
from feedline._ir.errors import refusal
from feedline._native.hashing import derive_key
from feedline._ops.base import citing
from feedline._ops.readers.reader import Reader

_LEAST_EPOCHS_KEPT = 3
_INDICES_KEPT = 1 << 22  # more than a queue has in flight, however short its epochs
_MOST_EPOCHS_KEPT = 1 << 16
_LIKE_LENGTH = 0.9  # samples down to this share of the longest may come in one step


class _Drawn(NamedTuple):
    """What a sampler gives in one epoch."""

    indices: np.ndarray
    bounds: np.ndarray = np.empty(0, np.int64)
    """Where each batch begins, if it makes them: all of the first shard's, then the next one's."""


def _remembered(draw: Callable[[int], _Drawn], size: int) -> Callable[[int], _Drawn]:
    kept = max(_LEAST_EPOCHS_KEPT, min(_INDICES_KEPT // max(size, 1), _MOST_EPOCHS_KEPT))
    return functools.lru_cache(kept)(draw)


class Sampler:
    """The indices that a user's sampler gives, drawn once for each epoch."""

    def __init__(self, sampler: Any, sample_count: int, seed: int) -> None:
        self.size, self.seed = len(sampler), seed
        self.with_seed: Any = functools.partial(Sampler, sampler, sample_count)
        draw = functools.partial(_draw, sampler, self.size, sample_count, seed)
        self._of_epoch = _remembered(draw, self.size)

    def __call__(self, epoch: int, positions: np.ndarray) -> np.ndarray:
        return self._of_epoch(epoch).indices[positions]

    def digest(self, epoch: int) -> str:
        drawn = np.concatenate(self._of_epoch(epoch), dtype="<i8")
        return hashlib.sha256(drawn.data).hexdigest()[:16]


def _draw(sampler: Any, size: int, sample_count: int, seed: int, epoch: int) -> _Drawn:
    sampler = _for_epoch(sampler, seed, epoch)
    is_array = hasattr(sampler, "__array__")
    indices = np.asarray(sampler if is_array else list(itertools.islice(sampler, size + 1)))
    if indices.ndim != 1 or indices.dtype.kind not in "iu":
        raise ValueError("'sampler' must give one whole number at a time")
    if len(indices) != size:
        count = "more" if len(indices) > size else len(indices)
        raise ValueError(f"'sampler' had a length of {size}, but gave {count} indices")
    return _Drawn(_in_range("sampler", indices, sample_count))


def _in_range(name: str, indices: np.ndarray, sample_count: int) -> np.ndarray:
    if len(outside := indices[(indices < 0) | (indices >= sample_count)]):
        raise ValueError(f"{name!r} gave {outside[0]}, but there are {sample_count} samples")
    return indices.astype(np.int64)


def _for_epoch(sampler: Any, seed: int, epoch: int) -> Any:
    """One whose draws follow from the epoch, so that ranks agree and a resumed job repeats them."""
    if hasattr(sampler, "set_epoch"):
        sampler.set_epoch(epoch)
        return sampler
    if not any(kind.__module__.startswith("torch.") for kind in type(sampler).__mro__):
        return sampler
    import torch

    seeded = copy.copy(sampler)
    if "generator" in getattr(sampler, "__dict__", ()):
        seed = seed if sampler.generator is None else sampler.generator.initial_seed()
        seeded.generator = torch.Generator().manual_seed(derive_key(seed, "sampler", epoch))
    elif isinstance(sampler, torch.utils.data.BatchSampler):
        seeded.sampler = _for_epoch(sampler.sampler, seed, epoch)
    else:
        return sampler
    return seeded


class BatchSampler(Sampler):
    """The shards take a batch sampler's batches in turn, and each has `steps` of them."""

    def __init__(self, reader: Reader, batch_size: int, seed: int) -> None:
        given, shards = reader.batch_sampler, reader.num_shards
        if isinstance(given, BatchByLength):
            given = given.for_reader(reader, batch_size, seed)
        if not len(given):
            raise ValueError("'batch_sampler' has no batches")
        self.size, self.seed, self.steps = reader.sample_count, seed, -(-len(given) // shards)
        self.with_seed = functools.partial(BatchSampler, reader, batch_size)
        draw = functools.partial(_draw_batches, given, len(given), reader, batch_size, seed)
        self._of_epoch = _remembered(draw, self.size)

    def bounds(self, epoch: int, shard: int) -> np.ndarray:
        """Where each of a shard's batches begins, and the last one ends."""
        return self._of_epoch(epoch).bounds[shard * self.steps :][: self.steps + 1]


def _draw_batches(
    sampler: Any, count: int, reader: Reader, batch_size: int, seed: int, epoch: int
) -> _Drawn:
    with citing(reader.node):
        given = itertools.islice(_for_epoch(sampler, seed, epoch), count + 1)
        batches = [np.array(x if hasattr(x, "__len__") else _listed(x)) for x in given]
        if len(batches) != count:
            found = "more" if len(batches) > count else len(batches)
            raise ValueError(f"'batch_sampler' had a length of {count}, but gave {found} batches")
        for batch in batches:
            if batch.ndim != 1 or not len(batch) or batch.dtype.kind not in "iu":
                raise ValueError("'batch_sampler' must give lists of one or more whole numbers")
            if len(batch) > batch_size:
                problem = f"gave {len(batch)} samples, but the pipeline's 'batch_size' is"
                raise ValueError(f"'batch_sampler' {problem} {batch_size}, which is the most")
        shards = reader.num_shards
        for _ in range(-count % shards):
            _add_batch(batches)
        batches = [each for shard in range(shards) for each in batches[shard::shards]]
        indices = _in_range("batch_sampler", np.concatenate(batches), reader.sample_count)
        return _Drawn(indices, np.cumsum([0, *map(len, batches)]))


def _listed(batch: Any) -> Any:
    return list(batch) if isinstance(batch, Iterable) else batch


def _add_batch(batches: list[np.ndarray]) -> None:
    """Halve the last that has two samples. Only if there is none, repeat one."""
    for place in reversed(range(len(batches))):
        if len(batches[place]) > 1:
            batches[place : place + 1] = np.array_split(batches[place], 2)
            return
    batches.append(batches[len(batches) // 2])


class BatchByLength:
    """A `batch_sampler` that puts samples of like length together, as many as fit in a budget.

    budget: the most that a batch's size times its longest length may be, such as 600 seconds.
        The pipeline's `batch_size` is the most samples.
    lengths: each sample's length, or the name of a table's column that has them. By default they
        are the durations in a speech manifest.
    shuffle: whether each epoch has other batches, in another order. If not, the longest come first.
    """

    def __init__(self, budget: float, lengths: Any = None, shuffle: bool = True) -> None:
        if not (isinstance(budget, numbers.Real) and 0 < float(budget) < math.inf):
            raise refusal("BatchByLength", f"'budget' must be a positive number, not {budget!r}")
        self.budget: float = float(budget)
        self.lengths: Any = lengths
        self.shuffle: bool = bool(shuffle)

    def for_reader(self, reader: Reader, batch_size: int, seed: int) -> "_Buckets":
        is_named = isinstance(self.lengths, str | None)
        lengths = np.asarray(reader.lengths(self.lengths) if is_named else self.lengths, np.float64)
        if lengths.shape != (reader.sample_count,):
            counts = f"{lengths.size} lengths for {reader.sample_count} samples"
            raise ValueError(f"'batch_sampler' has {counts}")
        for index in np.flatnonzero(~((lengths >= 0) & (lengths <= self.budget)))[:1].tolist():
            problem = f"{lengths[index]:g}, which is not from 0 to the budget of {self.budget:g}"
            raise ValueError(f"{reader.place_of(index)} has the length {problem}")
        own_seed = seed if self.shuffle else None
        return _Buckets(lengths, self.budget, batch_size, reader.num_shards, own_seed)


class _Buckets:
    """Runs of the samples from the longest down. Each fills whole steps, a batch for every shard.

    So the ranks have batches of one bucket in each step, and every epoch has as many steps.
    """

    def __init__(
        self, lengths: np.ndarray, budget: float, batch_size: int, shards: int, seed: int | None
    ) -> None:
        self._order, self._shards, self._seed = (-lengths).argsort(kind="stable"), shards, seed
        rising, total = -lengths[self._order], len(lengths)
        self._buckets: list[tuple[int, int, int]] = []  # the start, the end, and the steps
        start = self._epoch = 0
        while start < total:
            longest = -float(rising[start])
            size = batch_size if longest * batch_size <= budget else max(int(budget // longest), 1)
            alike = int(rising.searchsorted(-longest * _LIKE_LENGTH, "right")) - start
            end = min(start + max(alike // (size * shards), 1) * size * shards, total)
            end = total if total - end < shards else end  # too few for a step of their own
            self._buckets.append((start, end, -(-(end - start) // (size * shards))))
            start = end

    def __len__(self) -> int:
        return sum(steps for _, _, steps in self._buckets) * self._shards

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __iter__(self) -> Iterator[np.ndarray]:
        batches: list[np.ndarray] = []
        for start, end, steps in self._buckets:
            members = self._order[start + self._mixed(end - start, start)]
            # Where a batch has room for only one sample, the last step may have to repeat some.
            members = np.resize(members, max(len(members), steps * self._shards))
            batches += np.array_split(members, steps * self._shards)
        for step in self._mixed(len(batches) // self._shards, "steps").tolist():
            yield from batches[step * self._shards : (step + 1) * self._shards]

    def _mixed(self, count: int, purpose: int | str) -> np.ndarray:
        if self._seed is None:
            return np.arange(count)
        return permutation(count, derive_key(self._seed, "lengths", self._epoch, purpose))
