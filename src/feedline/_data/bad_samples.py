"""Making a batch again, with another sample in the slot of each one that is broken.

Nothing is remembered from batch to batch, so the choice depends on no thread and no history.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from feedline._data.order import Order
from feedline._engine.executor import Iteration
from feedline._io import access
from feedline._ir.errors import BadSample, BadSampleError, PipelineError
from feedline._native.hashing import derive_key
from feedline._ops.context import Context
from feedline._ops.readers.reader import Indices, Reader
from feedline._ops.step import Work
from feedline._storage.batch import Batch, Packed

_MOST_ATTEMPTS = 200  # for one slot; if half the samples are bad, that never runs out


class BadSamples:
    """Those in the batches that the caller has taken."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.by_source: dict[str, BadSample] = {}

    def count(self, found: Iterable[BadSample]) -> None:
        new = [each for each in found if self.by_source.setdefault(each.source, each) is each]
        if new and len(self.by_source) > self.budget:
            source, reason = new[max(len(new) + self.budget - len(self.by_source), 0)]
            raise PipelineError(
                f"{source}: {reason}. That is past the 'max_bad_samples' of {self.budget}; "
                "`pipeline.bad_samples` lists them, and `feedline check` finds them all"
            )


def with_stand_ins(
    iteration: Iteration,
    context: Context,
    chosen: Sequence[Indices],
    readers: Sequence[tuple[Reader, Order]],
    budget: int,
    found: list[BadSample],
) -> Work[Sequence[Batch]]:
    """Run an iteration until it succeeds, and add what was broken to `found`."""
    fed, tick, planned = context.fed, context.tick, chosen
    most = tick.size - 1 if fed else _MOST_ATTEMPTS
    attempts: dict[int, int] = {}  # how many samples were bad in each slot
    rows = np.arange(tick.size)
    while True:
        try:
            return (yield from iteration(context, chosen))
        except BadSampleError as error:
            slots = _slots_named(error.sample.source, readers, chosen) or [error.slot]
            name = f"epoch {tick.epoch}, step {tick.step}, sample {rows[error.slot]}"
            bad = error.sample._replace(source=error.sample.source or name)
            found += [bad] * (bad not in found)
            attempts |= {slot: attempts.get(slot, 0) + 1 for slot in slots}
            if len(found) > budget or max(attempts.values()) > most:
                raise
        rows[list(attempts)] = [sum(each) % tick.size for each in attempts.items()]
        if fed:  # a stand-in must come from the same batch, so that all stay paired
            picked = {name: [_rows(batch, rows) for batch in item] for name, item in fed.items()}
            context, chosen = context._replace(fed=picked), [_rows(x, rows) for x in planned]
        else:
            pairs = zip(planned, readers, strict=True)
            chosen = [_replaced(x, order, context, attempts) for x, (_, order) in pairs]


def _replaced(
    planned: Indices, order: Order, context: Context, attempts: Mapping[int, int]
) -> Indices:
    """The choice ignores the reader's seed, so that readers which go in step stay so."""
    epoch, start = order.locate(context.tick, context.resources.batch_size)
    keys = np.array([derive_key(epoch, start, *each) for each in attempts.items()], np.int64)
    indices = planned.samples.copy()
    places, size = keys % len(order.shard(epoch)), context.tick.size
    if order.steps:  # first those of the same batch, which fit its budget
        slots, tries = np.array(list(attempts.items())).T
        places = np.where(tries < size, start + (slots + tries) % size, places)
    indices[list(attempts)] = order.at(epoch, places)
    return planned.like(indices)


def _slots_named(
    source: str, readers: Sequence[tuple[Reader, Order]], chosen: Sequence[Indices]
) -> list[int]:
    """Inside a branch, a sample's place in its batch is not its slot, so its name is sought."""
    return [
        slot
        for (reader, _), indices in zip(readers, chosen, strict=True)
        for slot, index in enumerate(indices.samples.tolist())
        if source == access.shown(reader.place_of(index))
        or any(
            source == access.shown(reader.name_of(index, port))
            for port in range(len(reader.node.types))
        )
    ]


def _rows(batch: Batch, rows: np.ndarray) -> Any:
    samples, names = batch.samples, batch.sources
    if isinstance(samples, list):
        samples = [samples[row] for row in rows]
    else:
        samples = samples.select(rows) if isinstance(samples, Packed) else samples[rows]
    return batch.like(samples, batch.layout(), names and [names[row] for row in rows])
