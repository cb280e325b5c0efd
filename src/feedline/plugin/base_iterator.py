"""Epochs over one or more pipelines, for any framework."""

import operator
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np

from feedline._data import checkpoint as stored
from feedline._data.cursor import Outputs, Phase, move, take
from feedline._data.epochs import EpochRule, LastBatchPolicy
from feedline._data.resuming import resumption
from feedline._ir.errors import ArgumentError, refusal
from feedline._ops.schema import check_hint
from feedline._passes.raggedness import ragged_outputs
from feedline._storage.tensors import TensorList
from feedline.pipeline import Pipeline

__all__ = ["LastBatchPolicy"]

_Result = TypeVar("_Result")

_AUTO_RESETS = {"yes": True, True: True, "no": False, False: False, None: False}


class _BaseIterator:
    """It keeps no position: its pipelines' cursors do.

    Subclasses in DALI scripts use the names with one underscore. The others are mangled.
    """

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
        self._pipes = self._listed(pipelines)
        if fill_last_batch is not None:
            self._check_flags(fill_last_batch=fill_last_batch)
            last_batch_policy = LastBatchPolicy.FILL if fill_last_batch else LastBatchPolicy.PARTIAL
        self.__check(size, reader_name, auto_reset, last_batch_policy)
        self._check_flags(
            last_batch_padded=last_batch_padded, prepare_first_batch=prepare_first_batch
        )
        self.__cursors = [Pipeline._cursor(pipeline) for pipeline in self._pipes]
        self.batch_size: int = self.__cursors[0].batch_size
        self._auto_reset = _AUTO_RESETS[auto_reset]
        self._reader_name, self._last_batch_policy = reader_name, last_batch_policy
        self.__prepares = prepare_first_batch
        self._size, self._last_batch_padded = int(size), last_batch_padded
        self._num_gpus, self._first_batch = len(self._pipes), None
        self.__given_size = self._size
        self.__samples_per_step = self.batch_size * (1 if reader_name else len(self._pipes))
        self.__attach()

    @property
    def size(self) -> int:
        """The samples in an epoch of one shard, or -1 if that is unknown."""
        self.__follow_rank()
        return self._size

    def __len__(self) -> int:
        self.__follow_rank()
        if (epochs := self.__cursors[0].epochs) is None:
            raise TypeError("the iterator has no length; give it a 'reader_name' or a 'size'")
        return epochs.steps

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        """Every loop gets one whole epoch, wherever the last one stopped.

        The first after a checkpoint gets the rest of the checkpoint's epoch.
        """
        _BaseIterator.reset(self)
        return _Loop(self)

    def __next__(self) -> Any:
        raise NotImplementedError

    def next(self) -> Any:
        return self.__next__()

    def reset(self) -> None:
        """Go to the start of the next epoch, unless this one has not begun."""
        self.__follow_rank()
        if self.__cursors[0].state.phase is not Phase.RESUMED:
            _BaseIterator.set_epoch(self, max(each.epoch_of_next_loop for each in self.__cursors))

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch. The first is 0. A restored epoch keeps its position."""
        if operator.index(epoch) < 0:
            raise self._mistake(f"the epoch must be at least 0, not {epoch}")
        self.__follow_rank()
        move(self.__cursors, [each.at_start_of(operator.index(epoch)) for each in self.__cursors])
        self.__prepare()

    def checkpoints(self) -> list[bytes]:
        """One for each pipeline, for `Pipeline(checkpoint=...)`."""
        return [each._internals.save() for each in self._pipes]

    def state_dict(self) -> dict[str, list[str]]:
        """The checkpoints as text in a dictionary, to be saved with a model's."""
        return {"checkpoints": [each.decode() for each in _BaseIterator.checkpoints(self)]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` gave."""
        if not isinstance(state, Mapping) or not state.get("checkpoints"):
            raise stored.refusal("it is not what an iterator's `state_dict` gives")
        saved = list(map(stored.parse, state["checkpoints"]))
        saved = (saved + saved[-1:] * len(self._pipes))[: len(self._pipes)]
        self.__require_one_step(saved)
        checked = [x._internals.resumption(y) for x, y in zip(self._pipes, saved, strict=True)]
        for restore in checked:
            restore()
        self.__describe()
        self.__prepare()

    def _get_outputs(self) -> list[Outputs]:
        """The next outputs of each pipeline."""
        return self._take_step(list)

    def _schedule_runs(self, release_outputs: bool = True) -> None:
        for cursor, pipeline in zip(self.__cursors, self._pipes, strict=True):
            cursor.prefetch(pipeline.iter_setup)

    def _advance_and_check_drop_last(self, *_: Any, **__: Any) -> bool:
        """`_get_outputs` has advanced, and never gives a batch that is to be dropped."""
        return False

    def _remove_padded(self) -> tuple[np.ndarray, list[int]]:
        """For each pipeline, whether to cut its batch, and where. `_get_outputs` has cut them."""
        return np.zeros(len(self._pipes), bool), [self.batch_size] * len(self._pipes)

    def _end_iteration(self) -> NoReturn:
        self.__end_epoch()
        raise StopIteration

    def _take_step(self, convert: Callable[[list[Outputs]], _Result]) -> _Result:
        """The next step, which counts as taken only when it is converted. Return it at once."""
        self.__follow_rank()
        for cursor, pipeline in zip(self.__cursors, self._pipes, strict=True):
            if cursor.state.must_rewind:
                cursor.settle()
            if cursor.is_at_end or not cursor.wait(pipeline.iter_setup, spare=1):
                _BaseIterator._end_iteration(self)
        self._counter = (cursor.state.position.step + 1) * self.__samples_per_step
        return take(self.__cursors, convert, by_iterator=True)

    def __end_epoch(self) -> None:
        ended = [each.ended() for each in self.__cursors]
        move(self.__cursors, ended)
        try:
            if self._auto_reset:
                self.reset()
        except KeyboardInterrupt:  # the caller has yet to learn that the epoch is over
            pairs = zip(self.__cursors, ended, strict=True)
            states = [x.state._replace(position=y.position, phase=y.phase) for x, y in pairs]
            move(self.__cursors, states)
            raise

    def __attach(self) -> None:
        """Have the pipelines cut their epochs this way, from their checkpoints if any."""
        cursors, count, name = self.__cursors, len(self._pipes), self._reader_name
        for pipeline in self._pipes:
            pipeline._internals.follow_rank()
            pipeline.reader_meta(name)  # refuses an unknown name
        rules = [
            EpochRule(self._last_batch_policy, name, self._size, x, count) for x in range(count)
        ]
        try:
            plans = [x.epochs_for(y, x.orders) for x, y in zip(cursors, rules, strict=True)]
        except ValueError as error:
            raise self._mistake(str(error)) from None
        if len({each and each.steps for each in plans}) > 1:
            raise self._mistake("the pipelines' readers differ in their size or number of shards")
        saved = [each.state.restored for each in cursors]
        self.__require_one_step(saved)
        epoch = max(each.epoch_of_next_loop for each in cursors)
        for cursor, rule, checkpoint in zip(cursors, rules, saved, strict=True):
            cursor.restart(epoch, cursor.orders, rule)
            if checkpoint:
                resumption(cursor, checkpoint, cursor.executor.readers, cursor.orders)()
        self.__describe()
        self.__prepare()

    def __require_one_step(self, saved: Sequence[stored.Checkpoint | None]) -> None:
        if len({each and (each.epoch, each.step) for each in saved}) > 1:
            raise self._mistake("the pipelines' checkpoints must all be of one step")

    def __follow_rank(self) -> None:
        """A trainer may start its processes after the iterator is made, as Lightning does."""
        for pipeline in self._pipes:
            pipeline._internals.follow_rank()
        if self.__cursors[0].executor.readers is not self.__described:
            self.__describe()

    def __prepare(self) -> None:
        self._counter = self.__cursors[0].state.position.step * self.__samples_per_step
        for cursor, pipeline in zip(self.__cursors, self._pipes, strict=True):
            cursor.settle()
            if self.__prepares:
                cursor.prefetch(pipeline.iter_setup)

    def __check(self, size: float, reader_name: str | None, auto_reset: Any, policy: Any) -> None:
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

    def _check_flags(self, **flags: Any) -> None:
        try:
            for name, value in flags.items():
                check_hint(name, value or False)
        except ValueError as error:
            raise self._mistake(str(error)) from None

    def __describe(self) -> None:
        """Set the attributes that training scripts read."""
        epochs, self.__described = self.__cursors[0].epochs, self.__cursors[0].executor.readers
        if epochs is None:
            return
        self._size, shards = self.__given_size, epochs.shards
        self._size_no_pad, self._shards_num = shards.size, shards.shard_count
        if self._size < 0 and epochs.policy is LastBatchPolicy.DROP:
            self._size = shards.size // shards.shard_count
        elif self._size < 0:
            self._size = shards.longest_shard if shards.pads else epochs.steps * self.batch_size
        if caveat := epochs.caveat():
            warnings.warn(caveat, stacklevel=1)

    def _listed(self, pipelines: Any) -> list[Pipeline]:
        listed = list(pipelines) if isinstance(pipelines, Iterable) else [pipelines]
        for each in listed:
            if not isinstance(each, Pipeline):
                hint = "; call it to make one" if callable(each) else ""
                raise self._mistake(f"needs a Pipeline, not a {type(each).__name__}{hint}")
        return listed

    def _name_outputs(
        self, pipelines: Sequence[Pipeline], output_map: Sequence[str] | None
    ) -> None:
        """An `output_map` renames a dictionary's outputs in order, unless it has their own keys."""
        keys = [Pipeline._output_names(each) for each in pipelines]
        if any(each != keys[0] for each in keys):
            raise self._mistake(f"the pipelines must name their outputs alike, not {keys}")
        own = keys[0] if keys else None
        if own and not isinstance(output_map, str):
            output_map = list(output_map or own)
            output_map = own if sorted(output_map, key=str) == sorted(own) else output_map
        if output_map is None:
            raise self._mistake("needs an 'output_map', or a pipeline that returns a dictionary")
        self.output_map = self._output_categories = list(output_map)
        if isinstance(output_map, str) or len(set(self.output_map)) != len(self.output_map):
            raise self._mistake(f"'output_map' must be a list of different names: {output_map!r}")
        for pipeline in pipelines:
            if pipeline.num_outputs != len(self.output_map):
                counts = f"{len(self.output_map)} names for {pipeline.num_outputs} outputs"
                raise self._mistake(f"'output_map' has {counts}")
        self.__is_named = bool(own)
        ragged = [ragged_outputs(Pipeline._analysed(each)) for each in pipelines]
        self.__is_ragged = {x: any(y) for x, *y in zip(self.output_map, *ragged, strict=True)}

    def _comes_as_list(self, name: str, batches: Sequence[TensorList]) -> bool:
        """Whether an output's samples are given one by one. If not, they must be of one shape."""
        is_named, is_ragged = self.__is_named, self.__is_ragged[name]
        if is_named == is_ragged:
            return is_ragged
        return not all(batch.is_dense_tensor() for batch in batches)

    def _mistake(self, problem: str) -> ArgumentError:
        return refusal(type(self).__name__, problem)


_DaliBaseIterator = _BaseIterator  # the name by which scripts derive their own iterators


class _Loop:
    """One pass. Unlike the iterator itself, it does not start over when `iter` is called on it."""

    def __init__(self, iterator: _BaseIterator) -> None:
        self._iterator = iterator

    def __iter__(self) -> "_Loop":
        return self

    def __next__(self) -> Any:
        return self._iterator.__next__()  # after a call of `next`, Ctrl-C could drop the batch

    def __len__(self) -> int:
        return len(self._iterator)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_iterator"), name)
