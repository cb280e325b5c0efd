"""The step for any reader: fetch the batch's spans, then have the reader make its outputs."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.backends.cpu.file_reading import LocalFiles
from feedline.backends.step import Step, Work, for_each
from feedline.operators.context import Context
from feedline.operators.evaluation import as_batches
from feedline.operators.readers.reader import Reader
from feedline.operators.readers.spans import Spans
from feedline.storage.batch import Samples
from feedline.storage.tensor_list import TensorList


class ReaderStep(Step):
    def __init__(self, reader: Reader) -> None:
        self.node = reader.node
        self.operator = self._reader = reader
        self.method = "by sample" if reader.reads_by_sample else "kernel"
        self._files = LocalFiles() if os.name == "posix" else None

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

        yield from for_each(range(len(indices)), read_one)
        return reader.named(indices, as_batches(rows))

    def _fetch(self, reader: Reader, indices: np.ndarray, spans: Spans) -> Work[Sequence[Samples]]:
        parts: Sequence[Any] = [[None] * len(indices)] * len(spans.sizes)
        left: Sequence[int] = range(len(indices))
        if self._files:
            parts, left = yield from self._files.read(spans, reader.context.resources.pool)
            if not left:
                return parts
        parts = list(map(list, parts))

        def fetch_one(slot: int, _: object) -> None:
            for part, content in zip(parts, reader.fetched(indices, spans, slot), strict=True):
                part[slot] = content

        # Python reads what did not fit, and finds the words for what can't be read.
        yield from for_each(left, fetch_one)
        return parts
