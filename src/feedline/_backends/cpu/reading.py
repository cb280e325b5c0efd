"""The step for any reader: fetch the batch's spans, then have the reader make its outputs."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._backends.cpu.fetching import Fetcher, off_the_workers
from feedline._backends.cpu.remote_reading import Forecast
from feedline._backends.step import Step, Work, for_each
from feedline._operators.context import Context
from feedline._operators.evaluation import as_batches
from feedline._operators.readers.paths import Paths
from feedline._operators.readers.reader import Reader
from feedline._operators.readers.spans import Spans
from feedline._storage.batch import Samples
from feedline._storage.tensor_list import TensorList


class ReaderStep(Step):
    def __init__(self, reader: Reader) -> None:
        self.node = reader.node
        self.operator = self._reader = reader
        self.method = "by sample" if reader.reads_by_sample else "kernel"
        self._fetcher = Fetcher()
        first = reader.spans(np.zeros(1, np.int64))
        # A selection answers for all the paths. A reader without spans opens its own.
        paths = first.paths if first else getattr(reader, "paths", None)
        self.waits = isinstance(paths, Paths) and paths.has_urls

    def run(self, context: Context, operands: Sequence[TensorList]) -> Work[Sequence[TensorList]]:
        reader = self._reader.bind(context, dict(zip(self.node.arguments, operands, strict=True)))
        return self.read(reader, reader.indices(context))

    def read(self, reader: Reader, indices: np.ndarray) -> Work[Sequence[TensorList]]:
        spans = reader.spans(indices)
        parts = (yield from self._fetch(reader, indices, spans)) if spans else []
        if not reader.reads_by_sample:
            return reader.batch_of(indices, parts)
        rows: list[Any] = [None] * len(indices)

        def read_one(slot: int, _: object) -> None:
            rows[slot] = reader.sample_in(indices, slot, [part[slot] for part in parts])

        reading = for_each(range(len(indices)), read_one)
        yield from off_the_workers(reading) if self.waits and not spans else reading
        return reader.named(indices, as_batches(rows))

    def close(self) -> None:
        self._fetcher.close()
        super().close()

    def _fetch(self, reader: Reader, indices: np.ndarray, spans: Spans) -> Work[Sequence[Samples]]:
        context = reader.context

        def coming(count: int) -> Spans | None:
            return reader.spans(reader.upcoming(context, count))

        ahead = Forecast(context.tick.offset, context.tick.size, coming)
        read = functools.partial(reader.fetched, indices, spans)
        return self._fetcher.read(spans, context.resources.pool, read, ahead)
