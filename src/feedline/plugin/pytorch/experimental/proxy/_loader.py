from collections import deque
from collections.abc import Iterator
from typing import Any

import torch.utils.data

from feedline._ir.errors import ArgumentError, Origin
from feedline._runtime.failures import detached
from feedline.plugin.pytorch.experimental.proxy._server import DALIServer


class DataLoader(torch.utils.data.DataLoader[Any]):
    """PyTorch's loader, with the server's data in place of the references in each batch.

    It keeps the pipeline `prefetch_queue_depth` batches ahead.
    """

    def __init__(self, dali_server: DALIServer, *args: Any, **kwargs: Any) -> None:
        if not isinstance(dali_server, DALIServer):
            problem = f"takes a DALIServer first, not a {type(dali_server).__name__}"
            raise ArgumentError(Origin.here("DataLoader").cite(problem))
        super().__init__(*args, **kwargs)
        self.dali_server = dali_server

    def __iter__(self) -> Any:
        self.dali_server.start_thread()
        return _Batches(self, super().__iter__())


class _Batches:
    """One pass. An error comes in its batch's place, and costs no other batch."""

    def __init__(self, loader: DataLoader, collated: Iterator[Any]) -> None:
        self._loader, self._server = loader, loader.dali_server
        self._collated: Iterator[Any] | None = collated
        self._ahead: deque[Any] = deque()
        self._error: Exception | None = None
        """Of the batch after those ahead."""

    def __iter__(self) -> "_Batches":
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        self._look_ahead()
        if self._ahead:
            return self._server.produce_data(self._ahead.popleft())
        try:
            raise self._error or StopIteration
        finally:
            self._error = None

    def _look_ahead(self) -> None:
        depth = self._server._executor.depth
        while self._collated is not None and self._error is None and len(self._ahead) <= depth:
            try:
                batch = next(self._collated)
                self._server._submit(batch)
                self._ahead.append(batch)
            except StopIteration:
                self._collated = None
            except Exception as error:
                self._error = detached(error)
