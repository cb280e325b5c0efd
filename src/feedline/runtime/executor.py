"""Schedules iterations ahead of the consumer, and hands over their results in order."""

import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from feedline.backends.program import Program
from feedline.ir.errors import PipelineError
from feedline.operators.context import Context, Resources, Tick
from feedline.operators.readers.external_source import ExternalSource
from feedline.operators.readers.reader import Reader
from feedline.runtime.epochs import Epochs, LastBatchPolicy
from feedline.runtime.explanation import step_names
from feedline.runtime.meter import Meter
from feedline.runtime.sources import FedSource, Item, PulledSource, Source
from feedline.runtime.workers import Job, Workers
from feedline.storage.tensor_list import TensorList

Setup = Callable[[], object]
"""The user's chance to feed inputs, called before each iteration is scheduled."""


class _Scheduled(NamedTuple):
    tick: Tick
    job: Job
    taken: dict[str, Item]


class Executor:
    def __init__(self, program: Program, resources: Resources, threads: int, depth: int) -> None:
        self.program, self.resources, self._depth = program, resources, depth
        operators = {str(step.node.name): step.operator for step in program.steps}
        self.readers = {name: each for name, each in operators.items() if isinstance(each, Reader)}
        self.sources: dict[str, Source] = {
            name: (FedSource if each.source is None else PulledSource)(each, resources)
            for name, each in operators.items()
            if isinstance(each, ExternalSource)
        }
        self.meter = Meter(step_names(program))
        self._epochs: Epochs | None = None
        self._policy: LastBatchPolicy | None = None
        self._next = Tick(size=resources.batch_size)
        self._scheduled: deque[_Scheduled] = deque()
        self._sources_ended = False
        self._reported_end = False
        self._closed = False
        self.workers = Workers(threads)
        self._release = weakref.finalize(self, _release, self.workers, resources)

    @property
    def is_idle(self) -> bool:
        return not self._scheduled

    @property
    def position(self) -> Tick:
        """The batch that the consumer gets next."""
        return self._scheduled[0].tick if self._scheduled else self._next

    def prefetch(self, setup: Setup) -> None:
        """Schedule iterations up to the queue's depth, as far as there is data for them."""
        self.check_usable()
        has_steps = self._epochs is None or self._epochs.steps > 0
        while has_steps and len(self._scheduled) < self._depth and not self._sources_ended:
            if not self._schedule(setup):
                return

    def take(self, setup: Setup) -> Sequence[TensorList]:
        """The next batch's outputs. Its error, if it has one, costs no other batch."""
        began = time.perf_counter_ns()
        self.prefetch(setup)
        while not self._scheduled:
            if self._sources_ended:
                self._reported_end = True
                raise StopIteration
            for source in self.sources.values():
                if isinstance(source, FedSource) and not source.is_ready(True):
                    source.await_data()
            self.prefetch(setup)
        job = self._scheduled[0].job
        job.wait()  # after Ctrl-C here, the batch is still the next one
        self.check_usable()
        self._scheduled.popleft()
        self.meter.record_wait(began, time.perf_counter_ns())
        self.resources.pool.age()
        if job.error is not None:
            try:
                raise job.error
            finally:
                job.error = None  # or this frame, the traceback and the error would be a cycle
        return job.result

    def reset(self) -> None:
        """Start the next epoch, if the consumer has been told that this one is over."""
        if self._reported_end:
            self.seek(self._next.epoch + 1)

    def follow(self, epochs: Epochs | None, policy: LastBatchPolicy) -> int:
        """Cut batches as an iterator needs them. Returns the epoch that it starts with."""
        epoch = self.position.epoch + (self.position.step > 0)
        self._cancel()
        self._epochs, self._policy = epochs, policy
        self._restart(epoch)
        return epoch

    def seek(self, epoch: int) -> None:
        """Go to the start of an epoch. What is prefetched stays if it starts there."""
        self.check_usable()
        if (self.position.epoch, self.position.step) != (epoch, 0) or self._reported_end:
            self._cancel()
            self._restart(epoch)

    def close(self) -> None:
        self._closed = True
        self._release()
        self.workers.join()
        self._scheduled.clear()

    def check_usable(self) -> None:
        if self._closed:
            raise PipelineError("the pipeline is closed")
        if self.workers.forked:
            raise PipelineError(
                "this pipeline was built before a fork, and its threads stayed in the parent; "
                "build a new pipeline in this process"
            )

    def _cancel(self) -> None:
        self._next = self.position
        while self._scheduled:
            _, job, taken = self._scheduled.pop()
            job.cancelled = True
            for name, item in taken.items():
                self.sources[name].put_back(item)

    def _restart(self, epoch: int) -> None:
        for source in self.sources.values():
            source.restart(epoch)
        self._sources_ended = self._reported_end = False
        if self._epochs is None:
            self._next = Tick(epoch, 0, self.resources.batch_size, self._next.offset)
        else:
            self._next = self._epochs.tick(epoch, 0)

    def _schedule(self, setup: Setup, may_retry: bool = True) -> bool:
        """Queue one iteration, which may be one that has already failed."""
        tick, taken = self._next, dict[str, Item]()
        try:
            setup()
            if not all(source.is_ready(self.is_idle) for source in self.sources.values()):
                return False
            self._take_from_sources(tick.size, taken)
            tick, fed = self._fit(tick, taken)
            context = Context(tick, self.resources, fed)
            job = Job(self.program.run(context, (), self.meter.record))
            self.workers.submit(job)
        except StopIteration:
            for name, item in taken.items():
                self.sources[name].put_back(item)
            if self._epochs is not None and tick.step == 0 and may_retry:
                # The last epoch took exactly what the sources had, and never saw them end.
                self._restart(tick.epoch)
                return self._schedule(setup, may_retry=False)
            self._sources_ended = True
            return False
        except Exception as error:
            job = Job(None, error)
        self._scheduled.append(_Scheduled(tick, job, taken))
        self._next = self._after(tick)
        return True

    def _take_from_sources(self, size: int, taken: dict[str, Item]) -> None:
        """Every source moves on even if one fails, so that they stay in step."""
        errors = []
        for name, source in self.sources.items():
            try:
                taken[name] = source.take(size, self._policy)
            except StopIteration:
                raise
            except Exception as error:
                errors.append(error)
        if errors:
            taken.clear()
            raise errors.pop(0)

    def _fit(self, tick: Tick, taken: dict[str, Item]) -> tuple[Tick, dict[str, Item]]:
        """Agree on the batch's size with the sources."""
        sizes = {len(batch) for item in taken.values() for batch in item}
        if len(sizes) > 1:
            raise PipelineError(
                f"external sources gave batches of different sizes: {sorted(sizes)}"
            )
        size = sizes.pop() if sizes else tick.size
        if size < tick.size and tick.dataset is not None:
            raise PipelineError(
                f"an external source gave {size} samples, but the reader {tick.size}"
            )
        if size <= tick.size:
            return tick._replace(size=size), taken
        return tick, {
            name: [TensorList._of(x._samples[: tick.size], x.layout(), x._sources) for x in item]
            for name, item in taken.items()
        }

    def _after(self, tick: Tick) -> Tick:
        if self._epochs is None:
            return Tick(
                tick.epoch, tick.step + 1, self.resources.batch_size, tick.offset + tick.size
            )
        if tick.step + 1 < self._epochs.steps:
            return self._epochs.tick(tick.epoch, tick.step + 1)
        return self._epochs.tick(tick.epoch + 1, 0)


def _release(workers: Workers, resources: Resources) -> None:
    workers.stop()
    resources.pool.close()
