"""Epochs over one or more pipelines, for any framework."""

import operator
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from feedline.ir.errors import ArgumentError, Origin
from feedline.operators.readers.order import Order
from feedline.pipeline import Pipeline
from feedline.runtime.epochs import Epochs, LastBatchPolicy
from feedline.storage.tensor_list import TensorList

__all__ = ["LastBatchPolicy"]

_AUTO_RESETS = {"yes": True, True: True, "no": False, False: False, None: False}


class _BaseIterator:
    def __init__(
        self,
        pipelines: Pipeline | Sequence[Pipeline],
        size: float = -1,
        reader_name: str | None = None,
        auto_reset: str | bool | None = False,
        fill_last_batch: bool | None = None,
        last_batch_padded: bool = False,
        last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
        prepare_first_batch: bool = True,
    ) -> None:
        self._pipes = [pipelines] if isinstance(pipelines, Pipeline) else list(pipelines)
        if fill_last_batch is not None:
            last_batch_policy = LastBatchPolicy.FILL if fill_last_batch else LastBatchPolicy.PARTIAL
        self._check(size, reader_name, auto_reset, last_batch_policy)
        self.batch_size: int = self._pipes[0]._executor().resources.batch_size
        self._auto_reset = _AUTO_RESETS[auto_reset]
        self._reader_name, self._last_batch_policy = reader_name, last_batch_policy
        self._prepares = prepare_first_batch
        self._size = int(size)

        schedules = [self._schedule(number) for number in range(len(self._pipes))]
        if len({each and each.steps for each in schedules}) > 1:
            raise self._mistake("the pipelines' readers differ in their size or number of shards")
        self._steps = schedules[0].steps if schedules[0] else None
        if schedules[0]:
            self._describe(schedules[0])
        self._epoch = max(
            pipeline._executor().follow(schedule, last_batch_policy)
            for pipeline, schedule in zip(self._pipes, schedules, strict=True)
        )
        self.set_epoch(self._epoch)

    @property
    def size(self) -> int:
        """The samples in an epoch of one shard, or -1 if that is unknown."""
        return self._size

    def __len__(self) -> int:
        if self._steps is None:
            raise TypeError("the iterator has no length; give it a 'reader_name' or a 'size'")
        return self._steps

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        """Every loop gets one whole epoch, wherever the last one stopped."""
        _BaseIterator.reset(self)
        return _Loop(self)

    def __next__(self) -> Any:
        raise NotImplementedError

    def next(self) -> Any:
        return self.__next__()

    def reset(self) -> None:
        """Go to the start of the next epoch, unless this one has not begun."""
        if self._step or self._ended:
            _BaseIterator.set_epoch(self, self._epoch + 1)

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch. The first is 0."""
        if operator.index(epoch) < 0:
            raise self._mistake(f"the epoch must be at least 0, not {epoch}")
        self._epoch, self._step, self._counter, self._ended = operator.index(epoch), 0, 0, False
        for pipeline in self._pipes:
            pipeline._executor().seek(self._epoch)
            if self._prepares:
                pipeline.schedule_run()

    def _get_outputs(self) -> list[Sequence[TensorList]]:
        """The next outputs of each pipeline. A failed step counts, so ranks stay in step."""
        results: list[Any] = []
        if self._step != self._steps and not self._ended:
            results = [_attempt(pipeline) for pipeline in self._pipes]
        if not results or any(isinstance(each, StopIteration) for each in results):
            self._ended = True
            if self._auto_reset:
                self.reset()
            raise StopIteration
        self._step += 1
        self._counter += self.batch_size * (1 if self._reader_name else len(self._pipes))
        for pipeline in self._pipes:
            pipeline.schedule_run()
        try:
            for index in range(len(results)):
                if isinstance(results[index], Exception):
                    raise results[index]
            return results
        finally:
            del results  # an error's traceback holds this frame

    def _check(self, size: float, reader_name: str | None, auto_reset: Any, policy: Any) -> None:
        if not self._pipes or len({each.max_batch_size for each in self._pipes}) > 1:
            raise self._mistake("needs one or more pipelines, all of one batch size")
        if not isinstance(policy, LastBatchPolicy):
            raise self._mistake(f"'last_batch_policy' must be a LastBatchPolicy, not {policy!r}")
        if auto_reset not in _AUTO_RESETS:
            raise self._mistake(f"'auto_reset' must be True or False, not {auto_reset!r}")
        if reader_name is not None and size >= 0:
            raise self._mistake("'size' and 'reader_name' can't be given together")
        if 0 <= size < len(self._pipes):
            raise self._mistake("'size' must be at least 1 for each pipeline")

    def _schedule(self, number: int) -> Epochs | None:
        """The epochs of one pipeline, or None if only its sources can end one."""
        pipeline, policy, count = self._pipes[number], self._last_batch_policy, len(self._pipes)
        readers = pipeline._executor().readers
        if self._reader_name is not None:
            pipeline.reader_meta(self._reader_name)  # refuses an unknown name
            return Epochs(policy, self.batch_size, readers[self._reader_name].order, True)
        datasets = {reader.dataset: reader.order for reader in readers.values()}
        sole = next(iter(datasets.values())) if len(datasets) == 1 else None
        if self._size >= 0:
            if sole and sole.size // sole.shard_count <= self._size / count <= sole.longest_shard:
                return Epochs(policy, self.batch_size, sole, True)
            return Epochs(policy, self.batch_size, Order(self._size, number, count, False), False)
        if policy is LastBatchPolicy.FILL or not readers or pipeline._executor().sources:
            return None
        if sole is None:
            raise self._mistake(
                f"give 'reader_name', to say which of {list(readers)} ends an epoch"
            )
        return Epochs(policy, self.batch_size, sole, True)

    def _describe(self, epochs: Epochs) -> None:
        """Set the attributes that training scripts read."""
        shards = epochs.shards
        self._size_no_pad, self._shards_num = shards.size, shards.shard_count
        if self._size < 0 and epochs.policy is LastBatchPolicy.DROP:
            self._size = shards.size // shards.shard_count
        elif self._size < 0:
            self._size = shards.longest_shard if shards.pads else epochs.steps * self.batch_size
        if caveat := epochs.caveat():
            warnings.warn(caveat, stacklevel=1)

    def _mistake(self, problem: str) -> ArgumentError:
        return ArgumentError(Origin.here(type(self).__name__).cite(problem))


class _Loop:
    """One pass. Unlike the iterator itself, it does not start over when `iter` is called on it."""

    def __init__(self, iterator: _BaseIterator) -> None:
        self._iterator = iterator

    def __iter__(self) -> "_Loop":
        return self

    def __next__(self) -> Any:
        return next(self._iterator)

    def __len__(self) -> int:
        return len(self._iterator)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_iterator"), name)


def _attempt(pipeline: Pipeline) -> Sequence[TensorList] | Exception:
    try:
        return Pipeline.run(pipeline)
    except Exception as error:
        return error
