"""`io.file.read` through the readers' fetching: local files off the GIL, remote ones at once."""

import functools
import os
from collections.abc import Callable, Sequence

import numpy as np

from feedline._datasets.paths import Paths
from feedline._io import access
from feedline._ir.errors import SampleError
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._ops.base import Effect, Operator
from feedline._ops.context import Context
from feedline._ops.readers.fetching import Fetcher
from feedline._ops.readers.spans import Spans, fetch, unreadable
from feedline._ops.registry import register
from feedline._ops.step import Step, Work
from feedline._storage.batch import Batch, Samples

_BYTES = (DataType.UINT8, DataType.INT8, DataType.STRING)


@register("io.file.read")
class FileRead(Operator):
    """Read whole files. Each sample is a path or a URL, as text or as its UTF-8 bytes."""

    effect = Effect.STATEFUL  # a file may change, so even a constant path is read each time
    devices = ("cpu",)
    hints = Operator.hints | {"dont_use_mmap", "use_o_direct"}
    blames_data = True

    def infer(self, filepaths: TensorType) -> TensorType:
        if filepaths.dtype not in (None, *_BYTES) or filepaths.shape.rank not in (None, 1):
            raise ValueError(f"a path must be a 1-D array of bytes, not {filepaths}")
        return TensorType(DataType.UINT8, PartialShape.dynamic(1), "")

    def run_batch(self, filepaths: Batch) -> Batch:
        spans = self.spans(filepaths)
        contents = [self.fetched(spans, slot, fetch)[0] for slot in range(len(filepaths))]
        return self.batch_of(spans, contents)

    def own_step(self) -> Step:
        return _FileReadStep(self)

    def spans(self, filepaths: Batch) -> Spans:
        names = []
        for slot, text in enumerate(filepaths.samples):
            if DataType.of(text.dtype) not in _BYTES or text.ndim != 1:
                found = f"a {text.ndim}-D array of {text.dtype}"
                raise ValueError(f"a path must be a 1-D array of bytes, not {found}")
            name = text.tobytes().rstrip(b"\0")  # padding, in a batch of one width
            if not name or b"\0" in name:
                problem = "holds a null character" if name else "is empty"
                raise SampleError(slot, f"the path {problem}")
            names.append(os.fsdecode(name))
        return Spans.whole(Paths.under("", names))

    def fetched(
        self, spans: Spans, slot: int, fetch: Callable[[str, int, int], bytes]
    ) -> Sequence[np.ndarray]:
        try:
            return [np.frombuffer(bytearray(fetch(*spans.extent(slot))), np.uint8)]
        except OSError as error:
            raise unreadable(slot, spans.paths[slot], error) from None

    def batch_of(self, spans: Spans, contents: Samples) -> Batch:
        paths = spans.paths
        return Batch(contents, "", [*map(access.shown, paths)] if paths.has_urls else paths)


class _FileReadStep(Step):
    method = "kernel"
    waits = True  # any path may turn out to be a URL

    def __init__(self, operator: FileRead) -> None:
        self.node = operator.node
        self.operator = self._operator = operator
        self._fetcher = Fetcher()

    def run(self, context: Context, operands: Sequence[Batch]) -> Work[Sequence[Batch]]:
        spans = self._operator.spans(operands[0])
        read = functools.partial(self._operator.fetched, spans)
        parts = yield from self._fetcher.read(spans, context.resources.pool, read)
        return [self._operator.batch_of(spans, parts[0])]

    def close(self) -> None:
        self._fetcher.close()
