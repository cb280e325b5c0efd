"""Which sample a reader gives at each position. No state: any position can be computed alone."""

from dataclasses import dataclass

import numpy as np

from feedline.native.hashing import derive_key, mix
from feedline.native.jit import Int64s, kernel

_ROUNDS = 8
_LEAST_HALF_BITS = 4  # narrower halves leave small permutations visibly uneven


@kernel()
def permute(positions: Int64s, count: int, key: int) -> None:
    """Send positions through a random permutation of range(count), in place.

    A Feistel network permutes a power of four; a result past `count` goes through it again.
    """
    half_bits = _LEAST_HALF_BITS
    while 1 << (2 * half_bits) < count:
        half_bits += 1
    mask = (1 << half_bits) - 1
    for index in range(len(positions)):
        position = positions[index]
        while True:
            left, right = position >> half_bits, position & mask
            for number in range(_ROUNDS):
                left, right = right, (left + mix(key, right * _ROUNDS + number)) & mask
            position = left << half_bits | right
            if position < count:
                break
        positions[index] = position


@dataclass(frozen=True)
class Order:
    size: int
    shard_id: int = 0
    shard_count: int = 1
    rotates: bool = True
    """Whether each epoch moves on to the next shard."""
    pads: bool = False
    deal_seed: int | None = None
    """Shuffles which samples fall in which shard. It is the same on every rank."""
    shuffle_seed: int | None = None
    """Shuffles the order inside a shard."""

    @property
    def longest_shard(self) -> int:
        return -(-self.size // self.shard_count)

    def shard(self, epoch: int) -> range:
        number = (self.shard_id + epoch * self.rotates) % self.shard_count
        first, last = (self.size * each // self.shard_count for each in (number, number + 1))
        return range(first, last)

    def in_epoch(self, epoch: int, start: int, count: int) -> np.ndarray:
        """Samples from a position on. Past the shard's end come padding or the next epochs."""
        length = len(self.shard(epoch))
        if start + count <= length:
            return self._samples(epoch, np.arange(start, start + count))
        if self.pads:
            return self._samples(epoch, np.minimum(np.arange(start, start + count), length - 1))
        parts = []
        while count:
            taken = min(count, max(length - start, 0))
            parts.append(self._samples(epoch, np.arange(start, start + taken)))
            epoch, start, count = epoch + 1, max(start - length, 0), count - taken
            length = len(self.shard(epoch))
        return np.concatenate(parts)

    def in_stream(self, offset: int, count: int, batch_size: int) -> np.ndarray:
        """Samples from a position in the endless run of epochs."""
        if self.pads:
            length = -(-self.longest_shard // batch_size) * batch_size
            epoch, start = divmod(offset, length)
            taken = min(count, length - start)
            head = self.in_epoch(epoch, start, taken)
            if taken == count:
                return head
            return np.concatenate([head, self.in_epoch(epoch + 1, 0, count - taken)])
        if not self.rotates:
            return self.in_epoch(*divmod(offset, len(self.shard(0))), count)
        # Rotating through all the shards walks the dataset once, from this shard's start.
        laps, place = divmod(self.shard(0).start + offset, self.size)
        shard = ((place + 1) * self.shard_count - 1) // self.size
        epoch = laps * self.shard_count + shard - self.shard_id
        return self.in_epoch(epoch, place - self.shard(epoch).start, count)

    def _samples(self, epoch: int, positions: np.ndarray) -> np.ndarray:
        shard = self.shard(epoch)
        if self.shuffle_seed is not None:
            permute(positions, len(shard), derive_key(self.shuffle_seed, "shuffle", epoch))
        if shard.start:
            positions += shard.start
        if self.deal_seed is not None:
            permute(positions, self.size, derive_key(self.deal_seed, "deal", epoch))
        return positions
