"""`io.file.read` through the readers' fetching: local files off the GIL, remote ones at once."""

import functools
from collections.abc import Sequence

from feedline._backends.cpu.fetching import Fetcher
from feedline._backends.cpu.tuning import tuned_step
from feedline._backends.step import Step, Work
from feedline._ir.graph import Node
from feedline._operators.context import Context
from feedline._operators.io.file_read import FileRead
from feedline._storage.tensor_list import TensorList


@tuned_step("io.file.read")
class FileReadStep(Step):
    method = "kernel"
    waits = True  # any path may turn out to be a URL

    def __init__(self, node: Node) -> None:
        self.node = node
        self.operator = self._operator = FileRead(node)
        self._fetcher = Fetcher()

    def run(self, context: Context, operands: Sequence[TensorList]) -> Work[Sequence[TensorList]]:
        spans = self._operator.spans(operands[0])
        read = functools.partial(self._operator.fetched, spans)
        parts = yield from self._fetcher.read(spans, context.resources.pool, read)
        return [self._operator.batch_of(spans, parts[0])]

    def close(self) -> None:
        self._fetcher.close()
