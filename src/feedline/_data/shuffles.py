"""Shuffles that any position can be looked up in: of all samples, by blocks, and of a blend."""

import functools
from collections.abc import Callable

import numpy as np

from feedline._native.hashing import derive_key, mix, unit_draw
from feedline._native.jit import Float64s, Int64s, inlined, kernel
from feedline._ops.readers.blend import Blended, parts_of, starts_of
from feedline._ops.readers.blocks import Blocks, Window

_ROUNDS = 8
_LEAST_HALF_BITS = 4  # narrower halves leave small permutations visibly uneven
_WINDOWS_KEPT = 3
_SHUFFLES_KEPT = 3
_EXACT_PRODUCTS = 1 << 31  # of two numbers below this, in int64


@inlined
def _permuted(position: int, count: int, key: int) -> int:
    """A Feistel network permutes a power of four; a result past `count` goes through it again."""
    half_bits = _LEAST_HALF_BITS
    while 1 << (2 * half_bits) < count:
        half_bits += 1
    mask = (1 << half_bits) - 1
    while True:
        left, right = position >> half_bits, position & mask
        for number in range(_ROUNDS):
            left, right = right, (left + mix(key, right * _ROUNDS + number)) & mask
        position = left << half_bits | right
        if position < count:
            return position


@kernel()
def permute(positions: Int64s, count: int, key: int) -> None:
    """Send positions through a random permutation of range(count), in place."""
    for index in range(len(positions)):
        positions[index] = _permuted(positions[index], count, key)


def permutation(count: int, key: int) -> np.ndarray:
    permute(positions := np.arange(count, dtype=np.int64), count, key)
    return positions


@kernel(nogil=True)
def _spread(firsts: Int64s, counts: Int64s, key: int, samples: Int64s, times: Float64s) -> None:
    """Give each block's samples, in a random order, times that are spread evenly from 0 to 1."""
    place = 0
    for block in range(len(firsts)):
        own_key = mix(key, firsts[block])
        for turn in range(counts[block]):
            samples[place] = firsts[block] + _permuted(turn, counts[block], own_key)
            times[place] = (turn + unit_draw(own_key, turn, 0)) / counts[block]
            place += 1


class BlockShuffle:
    """A part of an epoch, in which each block is needed only while one window lasts.

    The blocks are shuffled by `common_key`, and the part is cut out of them. Its blocks are then
    shuffled by `own_key`, and make windows of equal size, in which their samples take turns.
    """

    def __init__(
        self, blocks: Blocks, window: Window, part: range, common_key: int | None, own_key: int
    ) -> None:
        count = len(blocks.counts)
        order = np.arange(count) if common_key is None else permutation(count, common_key)
        bounds = np.concatenate([[0], blocks.counts[order].cumsum()])
        inside = bounds.clip(part.start, part.stop)
        kept = np.flatnonzero(np.diff(inside))
        kept = kept[permutation(len(kept), own_key)]
        firsts = blocks.starts[order[kept]] + inside[kept] - bounds[kept]
        counts, shares = np.diff(inside)[kept], blocks.shares(window)[order[kept]]
        total = shares.sum()
        numbers = (shares.cumsum() - shares / 2) / total * np.ceil(total.round(9))
        cuts = np.append(np.flatnonzero(np.diff(numbers.astype(np.int64), prepend=-1)), len(kept))
        self._starts = np.concatenate([[0], counts.cumsum()])[cuts]
        samples_of = functools.partial(_window_samples, firsts, counts, cuts, own_key)
        self._samples_of = functools.lru_cache(_WINDOWS_KEPT)(samples_of)

    def at(self, positions: np.ndarray) -> np.ndarray:
        """The samples at these positions of the part. The array is overwritten."""
        numbers = parts_of(self._starts, positions)
        for number in sorted(set(numbers.tolist())):
            chosen = numbers == number
            positions[chosen] = self._samples_of(number)[positions[chosen] - self._starts[number]]
        return positions


def _window_samples(
    firsts: np.ndarray, counts: np.ndarray, cuts: np.ndarray, key: int, number: int
) -> np.ndarray:
    own = slice(*cuts[number : number + 2])
    samples, times = np.empty(counts[own].sum(), np.int64), np.empty(counts[own].sum())
    _spread(firsts[own], counts[own], key, samples, times)
    return samples[times.argsort(kind="stable")]


def block_shuffles(blocks: Blocks) -> Callable[[Window, range, int | None, int], BlockShuffle]:
    """The latest few are kept with the blocks, as each takes a pass over them."""
    if blocks.shuffles is None:
        alone = Blocks(blocks.starts, blocks.byte_counts)  # or the two would be a cycle
        blocks.shuffles = functools.lru_cache(_SHUFFLES_KEPT)(
            functools.partial(BlockShuffle, alone)
        )
    return blocks.shuffles


class Mixture:
    """A blend's samples. Each reader is an endless run of shuffled laps, with a quota an epoch."""

    def __init__(self, blend: Blended) -> None:
        self.size = size = blend.epoch_size or blend.sample_count
        weights = np.array(blend.weights)
        ends = np.round(np.cumsum(weights) / weights.sum() * size).astype(np.int64)
        self._quotas = np.diff([0, *ends[:-1], size])
        for weight, quota in zip(blend.weights, self._quotas, strict=True):
            if weight and not quota:
                raise ValueError(
                    f"the weight {weight} is less than one of an epoch's {size} samples"
                )
        self._quota_starts, self._starts = starts_of(self._quotas), blend.starts
        self._sizes, self._seed = np.diff(blend.starts), blend.shuffle_after_epoch_seed
        self._readers = blend.readers

    def __call__(self, epoch: int, positions: np.ndarray) -> np.ndarray:
        permute(positions, self.size, derive_key(self._seed, "blend", epoch))
        owners = parts_of(self._quota_starts, positions)
        in_run = epoch * self._quotas[owners] + positions - self._quota_starts[owners]
        laps, places = np.divmod(in_run, self._sizes[owners])
        for owner, lap in set(zip(owners.tolist(), laps.tolist(), strict=True)):
            chosen = (owners == owner) & (laps == lap)
            shuffled = places[chosen]
            permute(shuffled, self._sizes[owner], derive_key(self._seed, "lap", owner, lap))
            positions[chosen] = self._starts[owner] + shuffled
        return positions

    def in_windows(self, window: Window, epoch: int, positions: np.ndarray) -> np.ndarray:
        """The readers take turns, and each goes through its laps in order, shuffled by blocks."""
        left = positions.astype(object if self.size >= _EXACT_PRODUCTS else np.int64)
        slots, remaining = np.arange(len(positions)), self.size
        for owner, quota in enumerate(self._quotas.tolist()):
            if not (quota and len(slots)):
                continue
            before = left * quota // remaining
            is_own = (left + 1) * quota // remaining > before
            in_run = epoch * quota + before[is_own].astype(np.int64)
            positions[slots[is_own]] = self._starts[owner] + self._in_laps(window, owner, in_run)
            left, slots, remaining = (left - before)[~is_own], slots[~is_own], remaining - quota
        return positions

    def _in_laps(self, window: Window, owner: int, in_run: np.ndarray) -> np.ndarray:
        size, blocks = int(self._sizes[owner]), getattr(self._readers[owner], "blocks", None)
        laps, places = np.divmod(in_run, size)
        for lap in sorted(set(laps.tolist())):
            key, own = derive_key(window.blend_seed, "lap", owner, lap), places[laps == lap]
            if blocks is None:
                permute(own, size, key)
            else:
                block_shuffles(blocks)(window, range(size), None, key).at(own)
            places[laps == lap] = own
        return places
