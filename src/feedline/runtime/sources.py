"""Batches from Python, for `external_source` nodes. All of it runs on the caller's thread."""

import inspect
import threading
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from feedline.ir.errors import PipelineError, SampleError
from feedline.operators.context import Resources
from feedline.operators.evaluation import require_type
from feedline.operators.readers.external_source import ExternalSource
from feedline.runtime.epochs import LastBatchPolicy
from feedline.storage.arrays import host_array
from feedline.storage.batch import copied
from feedline.storage.tensor import Tensor
from feedline.storage.tensor_list import TensorList

Item = Sequence[TensorList]
"""A batch for each output of the node."""

_WAKE_INTERVAL = 0.1  # seconds


@dataclass(frozen=True)
class SampleInfo:
    """Which sample a per-sample source is asked for."""

    idx_in_epoch: int
    idx_in_batch: int
    iteration: int
    epoch_idx: int


@dataclass(frozen=True)
class BatchInfo:
    """Which batch a source is asked for."""

    iteration: int
    epoch_idx: int


class Source:
    def __init__(self, operator: ExternalSource, resources: Resources) -> None:
        self.operator, self._resources = operator, resources
        self._queue: deque[Item] = deque()

    def is_ready(self, is_urgent: bool) -> bool:
        """Whether `take` can be called. If it is urgent, the consumer has nothing else coming."""
        return True

    def take(self, size: int, policy: LastBatchPolicy | None) -> Item:
        raise NotImplementedError

    def put_back(self, item: Item) -> None:
        """Return an item whose iteration was cancelled."""
        self._queue.appendleft(item)

    def restart(self, epoch: int | None) -> None:
        """Go to the start of an epoch, or of the next one, if this source has epochs."""

    def _batch(self, data: Any, port: int, layout: str | None, copies: bool) -> TensorList:
        node = self.operator.node
        declared = node.types[port]
        try:
            batch = TensorList(data, layout)
            if not batch.layout():
                batch.set_layout(declared.layout)
            if not 0 < len(batch) <= self._resources.batch_size:
                limit = self._resources.batch_size
                raise ValueError(f"got {len(batch)} samples, but the batch size is 1 to {limit}")
            require_type(declared, batch)
        except (TypeError, ValueError, SampleError) as error:
            raise PipelineError(node.origin.cite(error)) from None
        if copies and not self.operator.no_copy:
            batch._samples = copied(self._resources.pool.empty, batch._samples)
        return batch


class FedSource(Source):
    """Takes what `feed_input` has queued."""

    def __init__(self, operator: ExternalSource, resources: Resources) -> None:
        super().__init__(operator, resources)
        self._arrival = threading.Event()
        self._last: Item | None = None

    def feed(self, data: Any, layout: str | None) -> None:
        self._queue.append([self._batch(data, 0, layout, copies=True)])
        self._arrival.set()

    def is_ready(self, is_urgent: bool) -> bool:
        return bool(self._queue) or (is_urgent and self._last is not None)

    def await_data(self) -> None:
        """Wait a moment for another thread to feed, or fail if none is expected to."""
        if not self.operator.blocking:
            problem = f"{self.operator.node.name!r} has no data; call `feed_input` before `run`"
            raise PipelineError(self.operator.node.origin.cite(problem))
        self._arrival.wait(_WAKE_INTERVAL)
        self._arrival.clear()

    def take(self, size: int, policy: LastBatchPolicy | None) -> Item:
        item = self._queue.popleft() if self._queue else self._last
        assert item is not None
        self._last = item if self.operator.repeat_last else None
        return item


class PulledSource(Source):
    """Calls or iterates over the node's `source`."""

    def __init__(self, operator: ExternalSource, resources: Resources) -> None:
        super().__init__(operator, resources)
        source = operator.source
        self._iterates = is_iterable(source)
        self._takes_position = not self._iterates and _takes_an_argument(source)
        self._iterator: Iterator[Any] | None = None
        self._epoch = self._iteration = self._sample_count = 0
        self._ended = False

    def take(self, size: int, policy: LastBatchPolicy | None) -> Item:
        if self._queue:
            return self._queue.popleft()
        if self._ended:
            raise StopIteration
        try:
            outputs = (
                self._next_batch() if self.operator.batch else self._next_samples(size, policy)
            )
        finally:
            self._iteration += 1
        copies = self.operator.batch
        return [self._batch(data, port, None, copies) for port, data in enumerate(outputs)]

    def restart(self, epoch: int | None) -> None:
        self._epoch = self._epoch + 1 if epoch is None else epoch
        self._ended = False
        # A source that can't start over, or never ends, carries on, so that nothing is lost.
        if self._takes_position or self.operator.cycle == "raise":
            self._iterator, self._iteration, self._sample_count = None, 0, 0
            self._queue.clear()

    def _next_batch(self) -> Sequence[Any]:
        info = BatchInfo(self._iteration, self._epoch)
        return self._next(info if self.operator.batch_info else self._iteration)

    def _next_samples(self, size: int, policy: LastBatchPolicy | None) -> Sequence[Any]:
        rows: list[list[Any]] = []
        first, self._sample_count = self._sample_count, self._sample_count + size
        try:
            for index in range(size):
                row = self._next(SampleInfo(first + index, index, self._iteration, self._epoch))
                rows.append([self._kept(sample) for sample in row])
        except StopIteration:
            if rows and policy is None:
                problem = (
                    f"the last {len(rows)} samples do not fill a batch, so `run` leaves them out. "
                    "An iterator with the PARTIAL or FILL policy keeps them."
                )
                warnings.warn(self.operator.node.origin.cite(problem), stacklevel=1)
            if not rows or policy in (None, LastBatchPolicy.DROP):
                raise
            if policy is LastBatchPolicy.FILL:
                rows += rows[-1:] * (size - len(rows))
        return list(zip(*rows, strict=True))

    def _kept(self, sample: Any) -> Any:
        """A copy, as the source may write its next sample to the same array."""
        try:
            array = host_array(sample)
        except (TypeError, ValueError) as error:
            raise PipelineError(self.operator.node.origin.cite(error)) from None
        if not self.operator.no_copy:
            array = copied(self._resources.pool.empty, array[None])[0][...]
        return Tensor(array, sample.layout()) if isinstance(sample, Tensor) else array

    def _next(self, position: object) -> Sequence[Any]:
        source, count = self.operator.source, self.operator.num_outputs
        try:
            if self._iterates:
                item = self._next_of_iterable()
            else:
                item = source(position) if self._takes_position else source()
        except StopIteration:
            self._ended = True
            raise
        if count is None:
            return [item]
        if not isinstance(item, tuple | list) or len(item) != count:
            problem = f"'num_outputs' is {count}, so the source must give a tuple of {count}"
            raise PipelineError(self.operator.node.origin.cite(problem))
        return item

    def _next_of_iterable(self) -> Any:
        source = self.operator.source
        if self._iterator is not None:
            try:
                return next(self._iterator)
            except StopIteration:
                if self.operator.cycle != "quiet":
                    raise
        self._iterator = iter(source() if _makes_generators(source) else source)
        return next(self._iterator)


def is_iterable(source: Any) -> bool:
    indexed = hasattr(source, "__getitem__") and not callable(source)
    return isinstance(source, Iterable) or indexed or _makes_generators(source)


def _makes_generators(source: Any) -> bool:
    call = type(source).__call__ if callable(source) else None
    return not isinstance(source, Iterable) and any(
        map(inspect.isgeneratorfunction, (source, call))
    )


def _takes_an_argument(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        return False
    return True
