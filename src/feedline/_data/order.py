"""Which sample a reader gives at each position. No state: any position can be computed alone."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from feedline._data.samplers import BatchSampler, Sampler
from feedline._data.shuffles import Mixture, block_shuffles, permute
from feedline._native.hashing import derive_key
from feedline._ops.context import Dataset, Tick
from feedline._ops.readers.blend import Blended, parts_of
from feedline._ops.readers.blocks import BlockReader, Blocks, Window, Windowed
from feedline._ops.readers.reader import Indices, Reader, Visit

_FEW_BLOCKS = 4  # for a shard or a window, which then has little of the dataset's variety


@dataclass(frozen=True, eq=False)
class Order:
    """A position in a shard is shuffled, placed in the whole epoch, and looked up as a sample."""

    size: int
    shard_id: int = 0
    shard_count: int = 1
    rotates: bool = True
    """Whether each epoch moves on to the next shard."""
    pads: bool = False
    epoch_seed: int | None = None
    """Shuffles which samples fall in which shard. It is the same on every rank."""
    shard_seed: int | None = None
    """Shuffles the order inside a shard."""
    is_common: bool = True
    """Whether every rank has that seed, so that each can tell what the others read."""
    remainder: "Remainder | None" = None
    """Takes the place of one epoch."""
    lookup: Callable[[int, np.ndarray], np.ndarray] | None = None
    """From an epoch and places in it to samples, for a sampler or a blend."""
    partners: np.ndarray | None = None
    """For a paired reader: its sample for each one of the reader that the order was made for."""
    visit_seed: int | None = None
    """For a source that draws."""
    window: Window | None = None
    """If set, the shuffle keeps to a few of the `blocks` at a time."""
    blocks: Blocks | None = None
    leader: str | None = None
    """The reader that it was made for, whose blocks those are."""
    steps: int | None = None
    """In each epoch, if a batch sampler makes the batches."""

    @classmethod
    def of(cls, reader: Reader, batch_size: int) -> "Order":
        """The order that an open reader's arguments ask for."""
        reader.check_order()
        size, common_seed = reader.sample_count, reader.shuffle_after_epoch_seed
        seed = reader.seed if reader.num_shards == 1 else common_seed
        window = reader.window if isinstance(reader, Windowed) else None
        lookup: Sampler | Mixture | None = None
        if isinstance(reader, Blended):
            lookup, seed = Mixture(reader), seed if reader.random_shuffle else common_seed
            window = window and window._replace(blend_seed=derive_key(seed, common_seed))
        elif reader.batch_sampler is not None:
            lookup = BatchSampler(reader, batch_size, seed)
        elif reader.sampler is not None:
            lookup = Sampler(reader.sampler, size, seed)
        steps = lookup.steps if isinstance(lookup, BatchSampler) else None
        size = lookup.size if lookup else size
        if size < reader.num_shards:
            raise ValueError(f"{size} samples are too few for {reader.num_shards} shards")
        mixes = reader.shuffle_after_epoch or (reader.random_shuffle and not reader.stick_to_shard)
        order = cls(
            size,
            reader.shard_id,
            reader.num_shards,
            rotates=not (reader.stick_to_shard or reader.shuffle_after_epoch or steps),
            pads=reader.pad_last_batch,
            epoch_seed=common_seed if mixes else None,
            shard_seed=reader.seed if reader.random_shuffle else None,
            is_common=reader.num_shards == 1 or not reader.random_shuffle,
            lookup=lookup,
            leader=reader.node.name,
            steps=steps,
        ).in_windows(window, reader)
        for part in reader.readers if isinstance(reader, Blended) else [reader]:
            if isinstance(part, BlockReader) and (caveat := order._caveat(part, part is reader)):
                part.node.origin.warn(caveat)
        return order

    def in_windows(self, window: Window | None, reader: Reader) -> "Order":
        """The same with this kind of shuffle, over the reader's blocks."""
        blocks = reader.blocks if window and isinstance(reader, BlockReader) else None
        return replace(self, window=window, blocks=blocks)

    def _caveat(self, reader: BlockReader, is_alone: bool) -> str | None:
        is_windowed = self._block_shuffles if is_alone else reader.prefers_blocks
        if self.window and is_windowed:
            mixed = _blocks_mixed(reader.blocks, self.window, self.shard_count if is_alone else 1)
            if mixed < _FEW_BLOCKS:
                return (
                    f"a batch may mix only about {max(round(mixed), 1)} of the "
                    f"{len(reader.blocks.counts)} blocks; raise 'shuffle_window_bytes' or "
                    "'shuffle_window', or write smaller shards or row groups"
                )
        jumps = self.window is None and (self.lookup or self._shuffles) and reader.needs_blocks
        if jumps and (total := reader.blocks.byte_counts.sum()) > reader.shuffle_window_bytes:
            return (
                f"this order jumps between blocks of {total:,} bytes in all, so most samples cost "
                "the reading of a whole block; raise 'shuffle_window_bytes' to hold them all"
            )
        return None

    @property
    def _shuffles(self) -> bool:
        return self.epoch_seed is not None or self.shard_seed is not None

    @functools.cached_property
    def _block_shuffles(self) -> bool:
        """A dataset that fits is shuffled whole, unless shards can read less and still mix well."""
        window, blocks = self.window, self.blocks
        if not (window and blocks and self._shuffles):
            return False
        if _blocks_mixed(blocks, window, self.shard_count) >= _FEW_BLOCKS:
            return self.shard_count > 1 or _window_count(blocks, window) > 1
        if window.least_blocks > 1:  # no number of samples was asked for
            return blocks.byte_counts.sum() > window.byte_count
        return _window_count(blocks, window) > 1

    @functools.cached_property
    def _held(self) -> Window | None:
        """What the reader keeps in memory for this order."""
        if self.window and self.blocks and self._shuffles and not self._block_shuffles:
            return Window.of_bytes(self.window.byte_count)
        return self.window

    @property
    def sampler(self) -> "Sampler | None":
        return self.lookup if isinstance(self.lookup, Sampler) else None

    def meta(self) -> dict[str, int]:
        return {
            "epoch_size": self.size,
            "epoch_size_padded": self.longest_shard * self.shard_count if self.pads else self.size,
            "number_of_shards": self.shard_count,
            "shard_id": self.shard_id,
            "pad_last_batch": self.pads,
            "stick_to_shard": not self.rotates,
        }

    def batch(self, tick: Tick, batch_size: int) -> Indices:
        """The reader's input in an iteration."""
        visits = []
        if self.visit_seed is not None:
            places = (self.locate(tick, batch_size, slot) for slot in range(tick.size))
            visits = [Visit(self.visit_seed, *each) for each in places]
        upcoming = functools.partial(self._upcoming, tick, batch_size)
        indices = self._indices(tick, batch_size, 0, tick.size)
        return Indices(indices, upcoming, visits, self._held if self.partners is None else None)

    @functools.cached_property
    def dataset(self) -> Dataset:
        return Dataset(self.size, self.shard_count)

    def size_in(self, epoch: int) -> int:
        if self.remainder and self.remainder.epoch == epoch:
            return max(self.remainder.size, self.shard_count)
        return self.size

    @property
    def longest_shard(self) -> int:
        return -(-self.size // self.shard_count)

    def batch_bounds(self, epoch: int) -> np.ndarray:
        """For a batch sampler: the places where this shard's batches begin and end."""
        return cast(BatchSampler, self.lookup).bounds(epoch, self.shard_id)

    def shard(self, epoch: int) -> range:
        if self.steps:
            return range(*self.batch_bounds(epoch)[[0, -1]].tolist())
        count, size = self.shard_count, self.size_in(epoch) if self.remainder else self.size
        number = (self.shard_id + epoch * self.rotates) % count
        return range(size * number // count, size * (number + 1) // count)

    def locate(self, tick: Tick, batch_size: int, slot: int = 0) -> tuple[int, int]:
        """The epoch of a slot of an iteration, and its position in the shard."""
        if tick.dataset == self.dataset:
            return tick.epoch, tick.start + slot
        offset = tick.offset + slot  # in the endless run of epochs
        if self.pads:
            return divmod(offset, self._padded_length(batch_size))
        if not self.rotates:
            return divmod(offset, len(self.shard(0)))
        # Rotating through all the shards walks the dataset once, from this shard's start.
        laps, place = divmod(self.shard(0).start + offset, self.size)
        shard = ((place + 1) * self.shard_count - 1) // self.size
        epoch = laps * self.shard_count + shard - self.shard_id
        return epoch, place - self.shard(epoch).start

    def at(self, epoch: int, positions: np.ndarray) -> np.ndarray:
        """The samples at these positions of the shard. The array is overwritten."""
        shard = self.shard(epoch)
        if self.remainder and self.remainder.epoch == epoch:
            positions = self.remainder.at((positions + shard.start) % self.remainder.size)
        elif self.window and self.window.blend_seed is not None:
            positions += shard.start
        else:
            own = None if self.shard_seed is None else derive_key(self.shard_seed, "shuffle", epoch)
            common = None if self.epoch_seed is None else derive_key(self.epoch_seed, "deal", epoch)
            if self._block_shuffles and self.window and self.blocks:
                own = derive_key(common, shard.start) if own is None else own
                block_shuffles(self.blocks)(self.window, shard, common, own).at(positions)
            else:
                if own is not None:
                    permute(positions, shard.stop - shard.start, own)
                if shard.start:
                    positions += shard.start
                if common is not None:
                    permute(positions, self.size, common)
        if self.window and isinstance(self.lookup, Mixture):
            indices = self.lookup.in_windows(self.window, epoch, positions)
        else:
            indices = self.lookup(epoch, positions) if self.lookup else positions
        return indices if self.partners is None else self.partners[indices]

    def _indices(self, tick: Tick, batch_size: int, slot: int, count: int) -> np.ndarray:
        epoch, start = self.locate(tick, batch_size, slot)
        if self.pads and tick.dataset != self.dataset:
            left = self._padded_length(batch_size) - start
            if left < count:
                head, tail = self._from(epoch, start, left), self._from(epoch + 1, 0, count - left)
                return np.concatenate([head, tail])
        return self._from(epoch, start, count)

    def _from(self, epoch: int, start: int, count: int) -> np.ndarray:
        """Samples from a position on. Past the shard's end come padding or the next epochs."""
        length = len(self.shard(epoch))
        if start + count <= length:
            return self.at(epoch, np.arange(start, start + count))
        if self.pads:
            return self.at(epoch, np.minimum(np.arange(start, start + count), length - 1))
        parts = []
        while count:
            taken = min(count, max(length - start, 0))
            parts.append(self.at(epoch, np.arange(start, start + taken)))
            epoch, start, count = epoch + 1, max(start - length, 0), count - taken
            length = len(self.shard(epoch))
        return np.concatenate(parts)

    def _upcoming(self, tick: Tick, batch_size: int, count: int) -> np.ndarray:
        if self.sampler:  # workers call this, and only the caller's thread may run a sampler
            epoch, start = self.locate(tick, batch_size)
            count = min(count, len(self.shard(epoch)) - start - tick.size)
        if count <= 0:
            return np.empty(0, np.int64)
        return self._indices(tick, batch_size, tick.size, count)

    def _padded_length(self, batch_size: int) -> int:
        return -(-self.longest_shard // batch_size) * batch_size


def _window_count(blocks: Blocks, window: Window) -> float:
    return blocks.shares(window).sum().round(9)


def _blocks_mixed(blocks: Blocks, window: Window, shard_count: int) -> float:
    """How many a batch draws on, in the window of the block with the most samples."""
    parts = max(_window_count(blocks, window), shard_count)
    if parts <= 1:
        return np.inf
    return min(len(blocks.counts) / parts, 1 + blocks.starts[-1] / parts / blocks.counts.max() * 2)


@dataclass(frozen=True)
class Remainder:
    """What the shards of another order had not read of an epoch, one shard after another."""

    epoch: int
    before: Order
    taken: int
    """How many samples each shard had read, if it had as many."""
    saves_last: bool
    """Whether a shard that ran out early was keeping its last sample for the last step."""

    @functools.cached_property
    def _shards(self) -> tuple[list[Order], np.ndarray, np.ndarray]:
        """Each one's order, its first unread position, and where its unread samples begin here."""
        orders = [replace(self.before, shard_id=x) for x in range(self.before.shard_count)]
        lengths = np.array([len(order.shard(self.epoch)) for order in orders])
        firsts = np.minimum(self.taken, lengths - self.saves_last)
        return orders, firsts, np.cumsum([0, *(lengths - firsts)])

    @property
    def size(self) -> int:
        return int(self._shards[-1][-1])

    def at(self, places: np.ndarray) -> np.ndarray:
        orders, firsts, starts = self._shards
        owners = parts_of(starts, places)
        for owner in np.unique(owners).tolist():
            chosen = owners == owner
            positions = places[chosen] - starts[owner] + firsts[owner]
            places[chosen] = orders[owner].at(self.epoch, positions)
        return places
