"""An iterator that can show its next batch, as the training loops of Google's CLU expect."""

import importlib.util
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.sharding import Sharding

from feedline._ir.errors import PipelineError
from feedline.pipeline import Pipeline
from feedline.plugin.base_iterator import LastBatchPolicy
from feedline.plugin.jax.iterator import DALIGenericIterator, _decorator

__all__ = ["DALIGenericPeekableIterator", "get_spec_for_array", "peekable_data_iterator"]

if not TYPE_CHECKING and importlib.util.find_spec("clu"):
    from clu.data.dataset_iterator import ArraySpec
else:

    @dataclass(frozen=True)
    class ArraySpec:
        """Stands in for CLU's class where that is not installed."""

        dtype: np.dtype
        shape: tuple[int, ...]


def get_spec_for_array(jax_array: jax.Array) -> ArraySpec:
    """Its element type and shape."""
    return ArraySpec(dtype=jax_array.dtype, shape=jax_array.shape)


class DALIGenericPeekableIterator(DALIGenericIterator):
    """A `DALIGenericIterator` with `peek`, whose outputs each keep one type and shape.

    A peek moves nothing, so epochs and checkpoints are as they would be without it. Only under
    `auto_reset` does the `StopIteration` of a peek start the next epoch, as that of `next` does.
    """

    __spec: dict[str, ArraySpec] | None = None
    __peeked: tuple[Sequence[Any], dict[str, Any]] | None = None

    def peek(self) -> dict[str, Any]:
        """What `next` will give. At the end of an epoch it raises `StopIteration`."""
        with self._peek_lock:
            cursors = list(map(Pipeline._cursor, self._pipes))
            for cursor, pipeline in zip(cursors, self._pipes, strict=True):
                cursor.settle()
                if cursor.is_at_end or not cursor.wait(pipeline.iter_setup):
                    if self._auto_reset:
                        self._end_iteration()
                    raise StopIteration
            return self._arrays([cursor._outputs() for cursor in cursors])

    def peek_async(self) -> Future[dict[str, Any]]:
        """`peek` on another thread. Wait for it before `next`, or it may see the batch after."""
        thread = ThreadPoolExecutor(1)
        future = thread.submit(self.peek)
        thread.shutdown(wait=False)
        return future

    @property
    def element_spec(self) -> dict[str, ArraySpec]:
        """The type and shape of each output."""
        if self.__spec is None:
            self.peek()
        return dict(self.__spec or {})

    @property
    def is_nonpadding(self) -> jax.Array | np.ndarray:
        """For each sample that `next` or `peek` last gave, whether it is no filling."""
        masks, is_taken = [], self.__peeked is None or self.__peeked[0] != self.__next_jobs()
        for cursor in map(Pipeline._cursor, self._pipes):
            if cursor.epochs is None:
                raise self._mistake("'is_nonpadding' needs a 'reader_name' or a 'size'")
            epoch, step, *_ = cursor.state.position
            tick = cursor.epochs.tick(epoch, max(step - is_taken, 0))
            masks.append(tick.start + np.arange(tick.size) < len(cursor.epochs.shards.shard(epoch)))
        return self._array(masks, None, is_flat=True)

    def __iter__(self) -> Any:
        with self._peek_lock:
            return super().__iter__()

    def __next__(self) -> dict[str, Any]:
        with self._peek_lock:
            return super().__next__()

    def reset(self) -> None:
        with self._peek_lock:
            super().reset()

    def set_epoch(self, epoch: int) -> None:
        with self._peek_lock:
            super().set_epoch(epoch)

    def checkpoints(self) -> list[bytes]:
        with self._peek_lock:
            return super().checkpoints()

    def _arrays(self, step: Sequence[Sequence[Any]]) -> dict[str, Any]:
        """A batch goes to the devices once, however often it is peeked at."""
        jobs = self.__next_jobs()
        if self.__peeked is None or self.__peeked[0] != jobs:
            self.__peeked = jobs, self.__checked(super()._arrays(step))
        return dict(self.__peeked[1])

    def __next_jobs(self) -> list[Any]:
        return [x.job for each in self._pipes for x in Pipeline._cursor(each).state.queue[:1]]

    def __checked(self, arrays: dict[str, Any]) -> dict[str, Any]:
        for name, array in arrays.items():
            if isinstance(array, list):
                raise PipelineError(f"the output {name!r} is text or ragged, so it has no spec")
            if self.__spec and (found := get_spec_for_array(array)) != self.__spec[name]:
                raise PipelineError(f"the output {name!r} was {self.__spec[name]}, and is {found}")
        self.__spec = {name: get_spec_for_array(array) for name, array in arrays.items()}
        return arrays


def peekable_data_iterator(
    pipeline_fn: Callable[..., Any] | None = None,
    output_map: Sequence[str] | None = None,
    size: float = -1,
    reader_name: str | None = None,
    auto_reset: str | bool | None = False,
    last_batch_padded: bool = False,
    last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
    prepare_first_batch: bool = True,
    sharding: Sharding | None = None,
    devices: Sequence[Any] | None = None,
    pmap_compatible: bool | None = None,
) -> Any:
    """`data_iterator`, for a `DALIGenericPeekableIterator`."""
    epochs = size, reader_name, auto_reset, last_batch_padded, last_batch_policy
    arguments = output_map, *epochs, prepare_first_batch
    kind = DALIGenericPeekableIterator
    decorate = _decorator(kind, arguments, sharding, devices, pmap_compatible)
    return decorate if pipeline_fn is None else decorate(pipeline_fn)
