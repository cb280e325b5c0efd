"""How an epoch is cut into batches, so that every rank takes the same number of steps."""

import enum
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from feedline._data.order import Order
from feedline._ops.context import Dataset, Tick


class LastBatchPolicy(enum.Enum):
    """What happens when a shard does not divide into whole batches."""

    FILL = 0
    """Fill the last batch with other samples. No sample is missed."""
    DROP = 1
    """Leave out what does not fill a batch. No sample is repeated."""
    PARTIAL = 2
    """Make the last batch smaller. Each sample comes exactly once."""


@dataclass(frozen=True)
class Epochs:
    policy: LastBatchPolicy
    batch_size: int
    shards: Order
    of_reader: bool
    """Whether the shards are a reader's, and not just a count that the user gave."""

    @functools.cached_property
    def dataset(self) -> Dataset | None:
        return self.shards.dataset if self.of_reader else None

    @functools.cached_property
    def steps(self) -> int:
        """In a whole epoch."""
        return self.shards.steps or self._steps_for(self.shards.size)

    def steps_in(self, epoch: int) -> int:
        return self._steps_for(self.shards.size_in(epoch)) if self.shards.remainder else self.steps

    def _steps_for(self, size: int) -> int:
        per_step = self.shards.shard_count * self.batch_size
        return size // per_step if self.policy is LastBatchPolicy.DROP else -(-size // per_step)

    def tail_after(self, step: int) -> int:
        """How many samples DROP leaves out after this step, of a count that the user gave."""
        if self.of_reader or self.policy is not LastBatchPolicy.DROP or step + 1 < self.steps:
            return 0
        return len(self.shards.shard(0)) % self.batch_size

    def caveat(self) -> str | None:
        """What the user must be told where the numbers forbid the usual promise."""
        size, count = self.shards.size, self.shards.shard_count
        if self.steps == 0:
            return (
                f"A shard of {size // count} samples does not fill one batch of "
                f"{self.batch_size}, so with DROP every epoch is empty."
            )
        is_exact = self.policy is LastBatchPolicy.PARTIAL and not self.shards.steps
        if is_exact and self.batch_size == 1 and size % count:
            return (
                f"{size} samples do not divide among {count} shards, and a batch of 1 can't be "
                "smaller. So that all ranks take the same number of steps, each shorter shard "
                f"repeats one sample: {-size % count} in all, each epoch."
            )
        return None

    def tick(self, epoch: int, step: int) -> Tick:
        """Past an epoch's last step comes the next epoch's first."""
        if step and step >= self.steps_in(epoch):
            epoch, step = epoch + 1, 0
        if self.shards.steps:
            first, start, end = self.shards.batch_bounds(epoch)[[0, step, step + 1]].tolist()
            before, start, size = epoch * self.shards.longest_shard, start - first, end - start
        elif self.policy is LastBatchPolicy.PARTIAL:
            before, (start, size) = self._samples_before(epoch), self._partial_span(epoch, step)
        else:
            size = self.batch_size
            before, start = epoch * self.steps * size, step * size
        return Tick(epoch, step, size, before + start, self.dataset, start)

    def _samples_before(self, epoch: int) -> int:
        size, number, count = self.shards.size, self.shards.shard_id, self.shards.shard_count
        first = size * number // count
        if self.shards.rotates:
            return size * (number + epoch) // count - first
        return epoch * (size * (number + 1) // count - first)

    def _partial_span(self, epoch: int, step: int) -> tuple[int, int]:
        length, steps = len(self.shards.shard(epoch)), self.steps_in(epoch)

        def start_of(number: int) -> int:
            # A shard that would run out a step early saves its last sample for that step.
            return length if number == steps else min(number * self.batch_size, length - 1)

        return start_of(step), max(start_of(step + 1) - start_of(step), 1)


def sampled_epochs(orders: Mapping[str, Order], batch_size: int) -> Epochs | None:
    """Those of a batch sampler, which hold with or without an iterator, and under any policy."""
    order = next((each for each in orders.values() if each.steps), None)
    return Epochs(LastBatchPolicy.PARTIAL, batch_size, order, True) if order else None


class EpochRule(NamedTuple):
    """What an iterator's arguments say about the epochs of one of its pipelines."""

    policy: LastBatchPolicy
    reader_name: str | None
    size: int
    """Over all the pipelines, or negative."""
    number: int
    pipeline_count: int

    def epochs(self, orders: Mapping[str, Order], batch_size: int, is_fed: bool) -> Epochs | None:
        """None if only an external source can end one."""
        policy, reader_name, size, number, count = self
        if sampled := sampled_epochs(orders, batch_size):
            if size >= 0 or (reader_name is not None and not orders[reader_name].steps):
                raise ValueError("a 'batch_sampler' ends the epochs, so name its reader or none")
            return sampled
        if reader_name is not None:
            return Epochs(policy, batch_size, orders[reader_name], True)
        datasets = {order.dataset: order for order in orders.values()}
        sole = next(iter(datasets.values())) if len(datasets) == 1 else None
        if size >= 0:
            if sole and sole.size // sole.shard_count <= size / count <= sole.longest_shard:
                return Epochs(policy, batch_size, sole, True)
            return Epochs(policy, batch_size, Order(size, number, count, False), False)
        if policy is LastBatchPolicy.FILL or not orders or is_fed:
            return None
        if sole is None:
            raise ValueError(f"give 'reader_name', to say which of {list(orders)} ends an epoch")
        return Epochs(policy, batch_size, sole, True)
