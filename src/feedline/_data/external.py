"""Batches from Python, for `external_source` nodes. All of it runs on the caller's thread."""

import inspect
from collections import deque
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass
from itertools import starmap
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline._data.epochs import LastBatchPolicy
from feedline._engine.workers import detached
from feedline._ir.errors import PipelineError, SampleError
from feedline._ops.context import Resources
from feedline._ops.evaluation import require_type
from feedline._ops.readers.external_source import ExternalSource
from feedline._storage.batch import Batch, copied, sample_array
from feedline._storage.device_tensors import TensorListGPU, duplicated, is_on_gpu
from feedline._storage.tensors import Tensor, TensorList, for_steps

if TYPE_CHECKING:
    from feedline._ops.video.decoders import VideoFeed

Item = Sequence[Batch]
"""A batch for each output of the node."""
SourcePosition = tuple[int, int, int]
"""The epoch, and how many iterations and samples of it came before."""

_WAKE_INTERVAL = 0.1  # seconds
_STARTS_KEPT = 2  # a checkpoint may be of the step before, which took an item and a dropped tail


@dataclass(unsafe_hash=True)
class SampleInfo:
    """Which sample a per-sample source is asked for."""

    idx_in_epoch: int
    idx_in_batch: int
    iteration: int
    epoch_idx: int


@dataclass(unsafe_hash=True)
class BatchInfo:
    """Which batch a source is asked for."""

    iteration: int
    epoch_idx: int


class External:
    """Keeps each item under its serial number until the caller has had it.

    So an iteration that is cancelled or interrupted finds its item again.
    """

    can_seek = False
    """Whether `go_to` works."""

    def __init__(self, operator: ExternalSource, resources: Resources) -> None:
        self.operator, self._resources = operator, resources
        self._items: dict[int, Item | Exception] = {}
        self._checked: set[tuple[Any, ...]] = set()
        self._borrows = operator.no_copy

    def is_ready(self, serial: int, is_urgent: bool) -> bool:
        """Whether `item` can be called. If it is urgent, the caller has nothing else coming."""
        return True

    def item(self, serial: int, size: int, policy: LastBatchPolicy | None) -> Item | Exception:
        """The item, or the error in its place. Raises `StopIteration` at the end of an epoch."""
        raise NotImplementedError

    def release(self, serials: range) -> None:
        for serial in serials:
            self._items.pop(serial, None)

    def restart(self, epoch: int) -> None:
        """Go to the start of an epoch, if this source has epochs."""

    def run_into(self, epoch: int) -> None:
        """The same, while batches of the epoch before are still to be taken."""
        self.restart(epoch)

    def began_before(self, epoch: int) -> bool:
        """Whether it is still on the pass of an earlier epoch, and can begin another."""
        return False

    def position(self, serial: int) -> SourcePosition | None:
        """Where that item begins. None if the caller feeds this source."""
        return None

    def go_to(self, position: SourcePosition) -> None:
        raise NotImplementedError

    def close(self) -> None:
        self._items = {}

    def _batch(self, data: Any, port: int, layout: str | None, copies: bool) -> Batch:
        node = self.operator.node
        declared = node.types[port]
        try:
            batch = self._adopted(data, layout)
            if declared.layout and not batch.layout():
                batch.set_layout(declared.layout)
            if not 0 < len(batch) <= self._resources.batch_size:
                limit = self._resources.batch_size
                raise ValueError(f"got {len(batch)} samples, but the batch size is 1 to {limit}")
            kind = port, batch.samples[0].dtype, batch.ndim(), batch.layout()
            if kind not in self._checked:  # a source declares no extents
                require_type(declared, batch)
                self._checked.add(kind)
        except (TypeError, ValueError, SampleError) as error:
            raise PipelineError(node.origin.cite(error)) from None
        if copies and not self._borrows:
            batch.samples = self._copied(batch)
        return for_steps(batch)

    def _adopted(self, data: Any, layout: str | None) -> TensorList:
        """The data as a batch, which is on the GPU only if both it and the node are."""
        if not (
            isinstance(data, TensorListGPU) if isinstance(data, TensorList) else is_on_gpu(data)
        ):
            return TensorList(data, layout)
        gpu = self._resources.gpu
        if gpu is None or self.operator.node.device == "cpu":
            return _on_host(data, layout)
        if self.operator.synchronizes:
            gpu.device.synchronize()
        batch = TensorListGPU(data, layout, gpu.device)
        if batch.device_id() != gpu.device.index:
            raise ValueError(f"the data is on GPU {batch.device_id()}, not on {gpu.device.index}")
        return batch

    def _copied(self, batch: TensorList) -> Any:
        gpu = self._resources.gpu
        if gpu and isinstance(batch, TensorListGPU):
            return duplicated(gpu, batch.samples) if batch._borrowed else batch.samples
        is_uploaded = gpu and self.operator.node.device != "cpu"
        pool = gpu.pinned if gpu and is_uploaded else self._resources.pool
        return copied(pool.empty, batch.samples)


def _on_host(data: Any, layout: str | None) -> TensorList:
    first = data[0] if isinstance(data, list | tuple) else data
    if hasattr(first, "detach"):  # PyTorch copies its own, with no need for the extra
        return TensorList(data, layout)
    return TensorListGPU(data, layout).as_cpu()


class FedSource(External):
    """Takes what `feed_input` has queued."""

    def __init__(self, operator: ExternalSource, resources: Resources) -> None:
        super().__init__(operator, resources)
        self._queue: deque[Item] = deque()
        self._arrivals: SimpleQueue[None] = SimpleQueue()
        self._last: Item | None = None

    def feed(self, data: Any, layout: str | None, synchronizes: bool) -> None:
        if synchronizes and self._resources.gpu and is_on_gpu(data):
            self._resources.gpu.device.synchronize()
        self._queue.append([self._batch(data, 0, layout, copies=True)])
        if self._arrivals.empty():
            self._arrivals.put(None)

    def is_ready(self, serial: int, is_urgent: bool) -> bool:
        return bool(self._queue) or serial in self._items or (is_urgent and self._last is not None)

    def await_data(self) -> None:
        """Wait a moment for another thread to feed, or fail if none is expected to."""
        if not self.operator.blocking:
            problem = f"{self.operator.node.name!r} has no data; call `feed_input` before `run`"
            raise PipelineError(self.operator.node.origin.cite(problem))
        with suppress(Empty):
            self._arrivals.get(timeout=_WAKE_INTERVAL)

    def item(self, serial: int, size: int, policy: LastBatchPolicy | None) -> Item | Exception:
        if serial in self._items:
            return self._items[serial]
        if self._queue:
            item = self._items[serial] = self._queue[0]
            del self._queue[0]
            self._last = item if self.operator.repeat_last else None
            return item
        if self._last is None:
            raise PipelineError("the pipeline is closed")
        return self._last

    def close(self) -> None:
        self._items, self._queue, self._last = {}, deque(), None


class VideoSource(FedSource):
    """The queue of `experimental.inputs.video`, where one fed video becomes many batches."""

    operator: "VideoFeed"

    def feed(self, data: Any, layout: str | None, synchronizes: bool) -> None:
        """A video that can't be indexed is refused here, and leaves the queue as it was."""
        batch = self._batch(data, 0, layout, copies=True)
        try:
            if len(batch) != 1:
                raise ValueError(f"takes one video at a time, not {len(batch)}")
            self._queue.extend(self.operator.batches_of(batch.at(0), self._resources))
        except ValueError as error:
            raise PipelineError(self.operator.node.origin.cite(error)) from None
        if self._arrivals.empty():
            self._arrivals.put(None)


class PulledSource(External):
    """Calls or iterates over the node's own `source`."""

    def __init__(self, operator: ExternalSource, resources: Resources) -> None:
        super().__init__(operator, resources)
        source = operator.source
        self._iterates = is_iterable(source)
        self._takes_position = not self._iterates and takes_an_argument(source)
        self.can_seek = self._takes_position or _is_sequence(source)
        self._may_start_over = self._takes_position or operator.cycle == "raise"
        self._iterator: Iterator[Any] | None = None
        self._first_row = 0  # where the next iterator begins
        self._epoch = self._iteration = self._sample_count = 0
        self._ended = False
        self._starts: dict[int, SourcePosition] = {}
        # The item in the making, as pulled and as copied. After Ctrl-C it goes on from here.
        self._pulled: list[Any] = []
        self._rows: list[Any] = []

    def item(self, serial: int, size: int, policy: LastBatchPolicy | None) -> Item | Exception:
        if serial not in self._items:
            self._fill(1 if self.operator.batch else size)
            item = self._assembled(size, policy)
            self._starts[serial] = self._epoch, self._iteration, self._sample_count
            self._items[serial], self._pulled, self._rows = item, [], []
            self._iteration, self._sample_count = self._iteration + 1, self._sample_count + size
        return self._items[serial]

    def release(self, serials: range) -> None:
        super().release(serials)
        for serial in serials:
            self._starts.pop(serial - _STARTS_KEPT, None)

    def position(self, serial: int) -> SourcePosition | None:
        return self._starts.get(serial, (self._epoch, self._iteration, self._sample_count))

    def began_before(self, epoch: int) -> bool:
        return self._epoch < epoch and self._may_start_over

    def run_into(self, epoch: int) -> None:
        starts = self._starts
        self.restart(epoch)
        self._starts = starts

    def go_to(self, position: SourcePosition) -> None:
        self._epoch, iteration, sample_count = position
        self._rewind()
        self._iteration, self._sample_count = iteration, sample_count
        if self._iterates:
            rows = iteration if self.operator.batch else sample_count
            laps = self.operator.cycle == "quiet"
            self._first_row = rows % (len(self.operator.source) or 1) if laps else rows

    def restart(self, epoch: int) -> None:
        self._epoch, self._ended = epoch, False
        # A source that can't start over, or never ends, carries on, so that nothing is lost.
        if self._may_start_over:
            self._rewind()

    def _rewind(self) -> None:
        self._iterator, self._ended = None, False
        self._iteration = self._sample_count = self._first_row = 0
        self._items, self._starts, self._pulled, self._rows = {}, {}, [], []

    def _fill(self, count: int) -> None:
        """A row that fails holds its error. The rest are pulled too, so sources stay in step."""
        pulled, rows = self._pulled, self._rows
        while len(rows) < count and not self._ended:
            try:
                if len(pulled) <= len(rows):
                    self._pull()
                if len(pulled) > len(rows):
                    rows.append(self._row(pulled[-1]))
                else:
                    self._ended = True
            except Exception as error:
                pulled[len(rows) :] = [None]
                rows.append(detached(error))
            except KeyboardInterrupt:
                if inspect.isgenerator(self._iterator) and self._iterator.gi_frame is None:
                    self._warn("Ctrl-C ended the generator, so the rest of its epoch is lost")
                raise

    def _assembled(self, size: int, policy: LastBatchPolicy | None) -> Item | Exception:
        rows = self._rows
        if not rows:
            raise StopIteration
        for row in rows:
            if isinstance(row, Exception):
                return row
        if self.operator.batch:
            return rows[0]
        if len(rows) < size and policy in (None, LastBatchPolicy.DROP):
            self._pulled, self._rows = [], []
            if policy is None:
                self._warn(
                    f"the last {len(rows)} samples do not fill a batch, so `run` leaves them out. "
                    "An iterator with the PARTIAL or FILL policy keeps them."
                )
            raise StopIteration
        if policy is LastBatchPolicy.FILL:
            rows = rows + rows[-1:] * (size - len(rows))
        try:
            columns = enumerate(zip(*rows, strict=True))
            return [self._batch(data, port, None, copies=False) for port, data in columns]
        except Exception as error:
            return detached(error)

    def _row(self, pulled: Any) -> Sequence[Any]:
        """A copy for each output, as the source may write its next data to the same array."""
        count = self.operator.num_outputs
        is_stack = isinstance(pulled, np.ndarray) and pulled.ndim > self.operator.batch
        has_parts = is_stack or isinstance(pulled, tuple | list)
        if count is not None and not (has_parts and len(pulled) >= count):
            problem = f"'num_outputs' is {count}, so the source must give a tuple of {count}"
            raise PipelineError(self.operator.node.origin.cite(problem))
        outputs = [pulled] if count is None else pulled[:count]
        if self.operator.batch:
            return [self._batch(data, port, None, copies=True) for port, data in enumerate(outputs)]
        return [self._sample(data) for data in outputs]

    def _sample(self, sample: Any) -> Any:
        try:
            if is_on_gpu(sample):
                return self._adopted([sample], None)[0]  # which copies it
            if sample is None:  # more likely a forgotten `return` than an object
                raise TypeError("the source gave None, which is no sample")
            array = sample_array(sample)
        except (TypeError, ValueError) as error:
            raise PipelineError(self.operator.node.origin.cite(error)) from None
        if not self._borrows:
            array = copied(self._resources.pool.empty, array[None])[0][...]
        return Tensor(array, sample.layout()) if isinstance(sample, Tensor) else array

    def _pull(self) -> None:
        """Add to `_pulled`, unless the source has ended.

        `extend` fetches and stores in one native call, so Ctrl-C can't come between the two.
        """
        source, pulled, count = self.operator.source, self._pulled, len(self._pulled)
        if not self._iterates:
            start = self._epoch, self._iteration, self._sample_count
            arguments = [self._argument(start, count)] if self._takes_position else []
            pulled.extend(starmap(source, [arguments]))
            return
        if self._iterator is not None:
            pulled.extend(map(next, [self._iterator]))
            if len(pulled) > count or self.operator.cycle != "quiet":
                return
        self._iterator, self._first_row = iterate(source, self._first_row), 0
        pulled.extend(map(next, [self._iterator]))

    def _argument(self, start: SourcePosition, index: int) -> SampleInfo | BatchInfo | int:
        epoch, iteration, sample_count = start
        if not self.operator.batch:
            return SampleInfo(sample_count + index, index, iteration, epoch)
        return BatchInfo(iteration, epoch) if self.operator.batch_info else iteration

    def _warn(self, problem: str) -> None:
        self.operator.node.origin.warn(problem)


def external_for(operator: ExternalSource, resources: Resources) -> External:
    if operator.source is not None:
        return PulledSource(operator, resources)
    return (VideoSource if operator.node.op == "video_feed" else FedSource)(operator, resources)


def is_iterable(source: Any) -> bool:
    indexed = hasattr(source, "__getitem__") and not callable(source)
    return isinstance(source, Iterable) or indexed or _makes_generators(source)


def iterate(source: Any, first_row: int = 0) -> Iterator[Any]:
    if first_row:
        return map(source.__getitem__, range(first_row, len(source)))
    return iter(source() if _makes_generators(source) else source)


def _is_sequence(source: Any) -> bool:
    """Whether iterating is the same as indexing. A class with its own `__iter__` may shuffle."""
    if isinstance(source, Iterable):
        return isinstance(source, Sequence | np.ndarray) or hasattr(source, "__dlpack__")
    return isinstance(source, Sized) and hasattr(source, "__getitem__") and not callable(source)


def _makes_generators(source: Any) -> bool:
    call = type(source).__call__ if callable(source) else None
    return not isinstance(source, Iterable) and any(
        map(inspect.isgeneratorfunction, (source, call))
    )


def takes_an_argument(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        return False
    return True
