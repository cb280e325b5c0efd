"""The one owner of a pipeline's position: which batch comes next, and which are prefetched.

Python runs a signal handler only at a call or at a loop's back edge. So all that says where a
cursor is lies in one immutable `State`, and every move is one assignment of it. `take` makes that
assignment after all other work, and Ctrl-C therefore leaves a batch either delivered or next.
"""

import enum
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import repeat
from typing import NamedTuple, TypeVar

from feedline._data.bad_samples import BadSamples, with_stand_ins
from feedline._data.checkpoint import Checkpoint
from feedline._data.epochs import EpochRule, Epochs, LastBatchPolicy, sampled_epochs
from feedline._data.external import External, FedSource, Item, SourcePosition
from feedline._data.order import Order
from feedline._engine.executor import Executor
from feedline._engine.workers import Job, detached
from feedline._ir.errors import BadSample, PipelineError, SampleError
from feedline._ir.tensor_type import TensorType
from feedline._ops.base import citing
from feedline._ops.context import Context, Tick
from feedline._ops.evaluation import require_type
from feedline._storage.tensors import TensorList, for_users

_Result = TypeVar("_Result")

Outputs = tuple[TensorList, ...]
Setup = Callable[[], object]
"""The user's chance to feed inputs, called before each iteration is scheduled."""


class Position(NamedTuple):
    epoch: int = 0
    step: int = 0
    """How many batches of the epoch were taken, which may be all of them."""
    offset: int = 0
    """How many samples were taken, in all epochs."""
    serial: int = 0
    """How many items were taken from each external source."""


class Phase(enum.Enum):
    """How far an iterator is with the epoch, which decides what its next loop gets."""

    UNUSED = enum.auto()
    """It took no batch, so the loop gets this epoch from its start."""
    RESUMED = enum.auto()
    """A checkpoint set the position, and the loop goes on from there."""
    USED = enum.auto()
    """It took a batch, so the loop gets the next epoch."""
    ENDED = enum.auto()
    """The same, and the caller has had the `StopIteration`."""


class _Prefetched(NamedTuple):
    job: Job
    after: Position
    bad_samples: list[BadSample]


class State(NamedTuple):
    position: Position = Position()
    phase: Phase = Phase.UNUSED
    queue: tuple[_Prefetched, ...] = ()
    taken: int = 0
    """How many batches the caller has had, with those that failed."""
    previous: Position | None = None
    """That of the last batch taken, if taking it was the last move."""
    restored: Checkpoint | None = None
    """The checkpoint that gave the position, until the next move."""
    must_rewind: bool = False
    """Whether the queue and the external sources are still those of another position."""


class Cursor:
    def __init__(
        self, executor: Executor, orders: Mapping[str, Order], sources: Mapping[str, External]
    ) -> None:
        self.executor, self.orders, self.sources = executor, orders, sources
        self.batch_size = executor.resources.batch_size
        self.state = State()
        self.rule: EpochRule | None = None
        """Set when an iterator runs the pipeline."""
        self.epochs = sampled_epochs(orders, self.batch_size)
        self.bad_samples: BadSamples | None = None
        """Set it to have them replaced."""
        self.declared: Sequence[tuple[int, TensorType]] = ()
        """What outputs of these numbers must be."""
        self._set_up = self._released = 0  # serials below these have had `Setup`, and are let go
        self._sources_ended = False
        self._spent: State | None = None

    # Where it is

    @property
    def is_at_end(self) -> bool:
        """Whether an iterator has no batch left in this epoch."""
        (epoch, step, _, _), epochs = self.state.position, self.epochs
        return self.state.phase is Phase.ENDED or (
            epochs is not None and step >= epochs.steps_in(epoch)
        )

    @property
    def epoch_of_next_loop(self) -> int:
        is_spent = self.rule is not None and self.state.phase in (Phase.USED, Phase.ENDED)
        return self.state.position.epoch + is_spent

    def tick_at(self, position: Position) -> Tick:
        if self.epochs is None:
            return Tick(position.epoch, position.step, self.batch_size, position.offset)
        return self.epochs.tick(position.epoch, position.step)

    def epochs_for(self, rule: EpochRule, orders: Mapping[str, Order]) -> Epochs | None:
        return rule.epochs(orders, self.batch_size, bool(self.sources))

    # Moving

    def at_start_of(self, epoch: int) -> State:
        """The state after `set_epoch`. What is prefetched stays if the epoch starts with it."""
        self.settle()
        state, tick = self.state, self.tick_at(self.state.position)
        if state.restored and state.phase is not Phase.ENDED and epoch == state.position.epoch:
            return state._replace(phase=Phase.RESUMED)
        remainder = self.epochs.shards.remainder if self.epochs else None
        is_spent = state.phase is Phase.ENDED and tick.epoch == state.position.epoch
        if (tick.epoch, tick.step) != (epoch, 0) or is_spent:
            return self._restarted(epoch)
        return self._restarted(epoch, remainder is not None and remainder.epoch == epoch)

    def ended(self) -> State:
        """The state after a `StopIteration`."""
        return self.state._replace(phase=Phase.ENDED, previous=None, restored=None)

    def restart(self, epoch: int, orders: Mapping[str, Order], rule: EpochRule | None) -> None:
        """Go to the start of an epoch, with other orders or cut in another way."""
        self.executor.check_usable()
        epochs = sampled_epochs(orders, self.batch_size) or self.epochs
        epochs = self.epochs_for(rule, orders) if rule else epochs
        self.state, self.orders, self.rule, self.epochs = (
            self._restarted(epoch),
            orders,
            rule,
            epochs,
        )
        self.settle()

    def go_to(
        self,
        state: State,
        orders: Mapping[str, Order],
        epochs: Epochs | None,
        sources: Mapping[str, SourcePosition],
    ) -> None:
        """Take a checkpoint's position and phase, with its orders and its sources' positions."""
        tick = epochs.tick(*state.position[:2]) if epochs else state.position
        self.state = self._restarted(tick.epoch)
        self.settle()
        for name, each in sources.items():
            self.sources[name].go_to(each)
        position = state.position._replace(serial=self.state.position.serial)
        self._sources_ended = state.phase is Phase.ENDED and tick.epoch == position.epoch
        state = state._replace(position=position, taken=self.state.taken)
        self.state, self.orders, self.epochs = state, orders, epochs

    def settle(self) -> None:
        """Finish a move to another epoch. After Ctrl-C, the next call does it again."""
        self.executor.check_usable()
        if not self.state.must_rewind:
            return
        for each in self.state.queue:
            self.executor.cancel(each.job)
        for source in self.sources.values():
            source.restart(self.state.position.epoch)
        # Every epoch is whole after this, also one that was resumed on other shards.
        self.orders = {name: replace(x, remainder=None) for name, x in self.orders.items()}
        if self.epochs:
            self.epochs = replace(self.epochs, shards=replace(self.epochs.shards, remainder=None))
        self._sources_ended = False
        self.state = self.state._replace(queue=(), must_rewind=False)

    def close(self) -> None:
        self.executor.close()
        self.state, self._spent = self.state._replace(queue=()), None
        for source in self.sources.values():
            source.close()

    def _restarted(self, epoch: int, must_rewind: bool = True) -> State:
        position, _, queue, taken, *_ = self.state
        position = position._replace(epoch=epoch, step=0)
        return State(position, Phase.UNUSED, queue, taken, must_rewind=must_rewind)

    # Prefetching

    def prefetch(self, setup: Setup, spare: int = 0) -> None:
        """Schedule iterations up to the queue's depth, as far as there is data for them."""
        self.settle()
        if self.sources:
            self._release(self.state.position.serial)
        if self.epochs is None or self.epochs.steps:
            for _ in range(self.executor.depth + spare - len(self.state.queue)):
                if self._sources_ended or not self._schedule(setup):
                    return

    def wait(self, setup: Setup, spare: int = 0, tops_up: bool = True) -> bool:
        """Wait for the next batch, which stays next until it is taken. False if there is none."""
        since, self._spent = time.perf_counter_ns(), None
        if tops_up or self.state.must_rewind or not self.state.queue:
            self.prefetch(setup)
        while not (queue := self.state.queue):
            self.executor.check_usable()
            if self._sources_ended or (self.epochs and not self.epochs.steps):
                return False
            for source in self.sources.values():
                serial = self.state.position.serial
                if isinstance(source, FedSource) and not source.is_ready(serial, True):
                    source.await_data()
            self.prefetch(setup)
        if self.executor.gpu_depth:
            self._admit(queue)
        self.executor.wait(queue[0].job, since)
        if spare:
            self.prefetch(setup, spare)
        return True

    def _release(self, serial: int) -> None:
        for source in self.sources.values():
            source.release(range(self._released, serial))
        self._released = max(self._released, serial)

    def _admit(self, queue: Sequence[_Prefetched]) -> None:
        for each in queue[: self.executor.gpu_depth]:
            self.executor.workers.admit(each.job)

    def _schedule(self, setup: Setup, may_retry: bool = True) -> bool:
        """Queue one iteration, which may be one that has already failed."""
        queue = self.state.queue
        position = queue[-1].after if queue else self.state.position
        tick, serial, bad_samples = self.tick_at(position), position.serial, list[BadSample]()
        try:
            items = self._items(setup, serial, tick)
            if items is None:
                return False
            serial += 1
            if items and self.epochs and (tail := self.epochs.tail_after(tick.step)):
                with suppress(StopIteration):  # the tail must not open the next epoch
                    rest = tick._replace(step=tick.step + 1, size=tail)
                    serial += self._items(setup, serial, rest) is not None
            tick, job = self._job(tick, items, bad_samples)
        except StopIteration:
            if may_retry and self.epochs and (tick.step == 0 or self._sources_lag(tick)):
                # An earlier epoch ended before the sources did, so their end is not this one's.
                for source in self.sources.values():
                    source.run_into(tick.epoch)
                return self._schedule(setup, may_retry=False)
            self._sources_ended = True
            return False
        except Exception as error:
            job = Job(None, detached(error))
        after = Position(tick.epoch, tick.step + 1, tick.offset + tick.size, serial)
        state = self.state._replace(queue=(*self.state.queue, _Prefetched(job, after, bad_samples)))
        try:
            if not job.done:
                self.executor.workers.submit(job)
            self.state = state
        except BaseException:
            self.executor.cancel(job)
            raise
        return True

    def _sources_lag(self, tick: Tick) -> bool:
        return any(each.began_before(tick.epoch) for each in self.sources.values())

    def _items(self, setup: Setup, serial: int, tick: Tick) -> dict[str, Item | Exception] | None:
        """Every source moves on even if one fails, so that they stay in step."""
        if serial >= self._set_up or not self._has_data(serial):
            setup()
            self._set_up = serial + 1
        if not self.sources:
            return {}
        if not self._has_data(serial):
            return None
        policy = self.rule.policy if self.rule else self.epochs.policy if self.epochs else None
        if tick.step == 0 and self._sources_lag(tick):
            policy = LastBatchPolicy.DROP  # less than a batch is what `size` was to leave out
        return {x: y.item(serial, tick.size, policy) for x, y in self.sources.items()}

    def _has_data(self, serial: int) -> bool:
        return all(each.is_ready(serial, not self.state.queue) for each in self.sources.values())

    def _job(
        self, tick: Tick, items: dict[str, Item | Exception], bad_samples: list[BadSample]
    ) -> tuple[Tick, Job]:
        executor, fed, chosen = self.executor, dict[str, Item](), []
        if items:
            for name, item in items.items():
                if isinstance(item, Exception):
                    return tick, Job(None, item)
                fed[name] = item
            tick, fed = _fitted(tick, fed)
        for name, order in self.orders.items():
            try:
                chosen += [order.batch(tick, self.batch_size)]
            except (ValueError, OSError):  # from the user's sampler
                with citing(executor.readers[name].node):
                    raise
        context = Context(tick, executor.resources, fed)
        if self.bad_samples:
            readers = [(executor.readers[name], order) for name, order in self.orders.items()]
            budget = self.bad_samples.budget
            job = Job(
                with_stand_ins(executor.iteration, context, chosen, readers, budget, bad_samples)
            )
        else:
            job = Job(executor.iteration(context, chosen))
        job.may_use_gpu = not executor.gpu_depth or len(self.state.queue) < executor.gpu_depth
        return tick, job

    # Taking

    def _after_taking(self, by_iterator: bool) -> State:
        state, resources = self.state, self.executor.resources
        if not state.queue:  # another thread has closed it
            self.executor.check_usable()
        resources.pool.age()
        if resources.gpu:
            resources.gpu.age()
        if self.executor.gpu_depth:
            self._admit(state.queue[1:])
        after, phase = state.queue[0].after, state.phase
        if by_iterator:
            phase = Phase.USED
        elif after.epoch != state.position.epoch:
            # A look through `run` costs no epoch: a rank that did not look would be one behind.
            phase = Phase.UNUSED
        return State(after, phase, state.queue[1:], state.taken + 1, state.position)

    def _outputs(self) -> Outputs:
        """No variable here holds the job, or that, its error and this frame would be a cycle."""
        if self.bad_samples:
            self.bad_samples.count(self.state.queue[0].bad_samples)
        if self.state.queue[0].job.error is not None:
            raise self.state.queue[0].job.error
        outputs = tuple(map(for_users, self.state.queue[0].job.result))
        for number, declared in self.declared:
            try:
                require_type(declared, outputs[number])
            except SampleError as error:
                raise PipelineError(f"output {number}: {error}") from None
        return outputs


def take(
    cursors: Sequence[Cursor], convert: Callable[[list[Outputs]], _Result], by_iterator: bool
) -> _Result:
    """The batches that were waited for, converted. A step that fails counts, so ranks stay in step.

    Callers must return the result at once, with no call after this one.
    """
    states = [cursor._after_taking(by_iterator) for cursor in cursors]
    try:
        result = convert([cursor._outputs() for cursor in cursors])
    except Exception:
        for cursor, state in zip(cursors, states, strict=True):
            cursor._release(state.position.serial)  # a source's error now holds the caller's frames
        move(cursors, states)
        raise
    for cursor in cursors:
        # Freeing it now would take microseconds, in which Ctrl-C could strike the caller's `next`.
        cursor._spent = cursor.state
    move(cursors, states)
    return result


def move(cursors: Sequence[Cursor], states: Sequence[State]) -> None:
    """All or none: unpacking runs the assignments in native code, where Ctrl-C can't strike."""
    _ = [*map(setattr, cursors, repeat("state"), states)]


def _fitted(tick: Tick, fed: dict[str, Item]) -> tuple[Tick, dict[str, Item]]:
    """Agree on the batch's size with the external sources."""
    sizes = {len(batch) for item in fed.values() for batch in item}
    if len(sizes) > 1:
        raise PipelineError(f"external sources gave batches of different sizes: {sorted(sizes)}")
    size = sizes.pop()
    if size < tick.size and tick.dataset is not None:
        raise PipelineError(f"an external source gave {size} samples, but the reader {tick.size}")
    if size <= tick.size:
        return tick if size == tick.size else tick._replace(size=size), fed
    return tick, {
        name: [x.like(x.samples[: tick.size], x.layout(), x.sources) for x in item]
        for name, item in fed.items()
    }
