"""Readers and external sources: the objects that keep a place in the data."""

import inspect
import json
from collections.abc import Iterator
from typing import Any, ClassVar

from feedline._data.external import is_iterable, iterate
from feedline._data.order import Order
from feedline._frontend import eager
from feedline._frontend.calls import call, documentation
from feedline._ops.base import citing
from feedline._ops.context import Tick
from feedline._storage.tensors import TensorList
from feedline.experimental.dynamic._operators import plain_arguments
from feedline.experimental.dynamic._types import place_on
from feedline.experimental.dynamic._values import Batch, Tensor


class Reader:
    """Its position is a count of samples, so it can always be saved."""

    _op: ClassVar[str]

    def __init__(
        self,
        max_batch_size: int | None = None,
        name: str | None = None,
        device: Any = "cpu",
        num_inputs: int | None = None,
        *,
        batch_size: int | None = None,
        enable_checkpointing: bool = False,
        **arguments: Any,
    ) -> None:
        place_on(device)
        if num_inputs:
            raise ValueError("a reader takes no inputs")
        outputs = call(self._op, (), {**plain_arguments(self._op, arguments), "name": name})
        self._names = list(outputs) if isinstance(outputs, dict) else None
        self._graph, self._call_size = eager.graph_of(outputs), batch_size
        self._batch_size = batch_size or max_batch_size
        # All start from one seed, so that shuffling readers can be zipped.
        self._seed = self._epoch = self._step = self._offset = 0
        self._opened: tuple[Any, Order] | None = None

    def __call__(self, *, batch_size: int | None = None) -> Any:
        """The next sample or batch, whatever the epoch."""
        outputs = self._read(batch_size or self._call_size)
        return outputs[0] if len(outputs) == 1 and not self._names else outputs

    def next_epoch(
        self, batch_size: int | None = None, ctx: Any = None, capture: bool = False
    ) -> Iterator[Any]:
        """The rest of this epoch. `ctx` and `capture` are tuning hints."""
        batch_size = batch_size or self._batch_size
        order = self._open(batch_size)[1]
        length = order.longest_shard if order.pads else len(order.shard(self._epoch))
        is_last = False
        while not is_last:
            outputs = self._read(batch_size)
            self._step += batch_size or 1
            if is_last := self._step >= length:
                self._epoch, self._step = self._epoch + 1, 0
            yield outputs

    def get_metadata(self, batch_size: int | None = None) -> dict[str, int]:
        return self._open(batch_size or self._batch_size)[1].meta()

    def get_state(self, *, cuda_stream: Any = None) -> str:
        return json.dumps([1, self._op, self._seed, self._epoch, self._step, self._offset])

    def set_state(self, state: Any) -> None:
        match json.loads(str(state)):
            case [1, self._op, int(seed), int(epoch), int(step), int(offset)]:
                self._opened = self._opened if seed == self._seed else None
                self._seed, self._epoch, self._step, self._offset = seed, epoch, step, offset
            case _:
                raise ValueError(f"this is not the state of a {self._op}")

    def _open(self, batch_size: int | None) -> tuple[Any, Order]:
        if self._opened is None:
            program = eager.compiled(self._graph, self._seed)
            (reader,) = program.readers.values()
            with citing(reader.node):
                if reader.batch_sampler is not None:
                    raise ValueError("'batch_sampler' needs a pipeline")
                self._opened = program, Order.of(reader, batch_size or 1)
        return self._opened

    def _read(self, batch_size: int | None) -> Any:
        program, order = self._open(batch_size)
        tick = Tick(0, self._offset, batch_size or 1, self._offset)
        results = eager.drive(program, tick, {}, [order.batch(tick, tick.size)])
        self._offset += tick.size
        made = [Batch._of(x) if batch_size else Tensor(x._tensor(0)) for x in results]
        return dict(zip(self._names, made, strict=True)) if self._names else tuple(made)


def reader_for(op: str) -> type[Reader]:
    return type(op, (Reader,), {"_op": op, "__doc__": documentation(op)})


class ExternalSource:
    """Each call takes the next item of a callable, an iterable or a generator function."""

    def __init__(
        self,
        source: Any,
        num_outputs: int = 1,
        *,
        cycle: str | bool | None = None,
        device: Any = "cpu",
        layout: Any = None,
        dtype: Any = None,
    ) -> None:
        place_on(device)
        if cycle not in (None, False, True, "no", "quiet", "raise"):
            raise ValueError(f"'cycle' must be 'no', 'quiet' or 'raise', not {cycle!r}")
        self._source, self._cycle = source, "quiet" if cycle is True else cycle or "no"
        if self._cycle != "no" and (inspect.isgenerator(source) or not is_iterable(source)):
            raise ValueError("'cycle' needs a collection or a generator function")
        self._items = iterate(source) if is_iterable(source) else None
        each = [x if isinstance(x, list | tuple) else [x] * num_outputs for x in (dtype, layout)]
        self._types = list(zip(*each, strict=True))

    def __call__(self, *, batch_size: int | None = None) -> Any:
        item = self._next()
        items = [item] if len(self._types) == 1 else item
        if len(items) != len(self._types):
            raise ValueError(f"the source gave {len(items)} outputs, not {len(self._types)}")
        made = []
        for data, (dtype, layout) in zip(items, self._types, strict=True):
            kind = Batch if isinstance(data, Batch | TensorList) else Tensor
            value = kind(data, dtype, None, layout, copy=True)
            if batch_size is not None and isinstance(value, Tensor):
                value = Batch.broadcast(value, batch_size)
            if isinstance(value, Batch) and batch_size not in (None, value.batch_size):
                raise ValueError(f"the source gave {value.batch_size} samples, not {batch_size}")
            made.append(value)
        return made[0] if len(made) == 1 else tuple(made)

    def captured(self, batch_size: int, ctx: Any = None) -> Iterator[Any]:
        """The batches of one epoch."""
        while True:
            try:
                yield self(batch_size=batch_size)
            except StopIteration:
                return

    def _next(self) -> Any:
        if self._items is None:
            return self._source()
        try:
            return next(self._items)
        except StopIteration:
            if self._cycle != "no":
                self._items = iterate(self._source)
            if self._cycle != "quiet":
                raise
            return next(self._items)
