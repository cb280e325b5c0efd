"""Several readers as one, each with its share of every epoch."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from feedline._ir.errors import SampleError
from feedline._ir.graph import Node, Value
from feedline._ir.tensor_type import DataType, TensorType
from feedline._ops.base import citing
from feedline._ops.context import Context, Dataset, Tick
from feedline._ops.readers.blocks import Windowed
from feedline._ops.readers.reader import ORDER_ARGUMENTS, Indices, Reader, ReaderStep, Visit
from feedline._ops.registry import operator_class, operator_of, register
from feedline._ops.schema import REQUIRED, Floats, argument
from feedline._ops.step import Step, Work
from feedline._ops.structure.branches import common_type, merged
from feedline._storage.batch import Batch

_MOST_INPUTS = 4096
_MOST_SAMPLES = 1 << 60


@register("readers.blend")
class Blend(Windowed):
    """Mix readers by weight: `images, labels = blend(first, second, weights=[3, 1])`.

    Each input is a reader's output, or a list of them. In every epoch each reader gives exactly its
    share, and over the epochs it gives all its samples equally often. The order is always mixed.
    """

    arity = (1, _MOST_INPUTS)
    takes_groups = True

    weights: Floats = argument(REQUIRED, "Each reader's share, in any unit.", minimum=0)
    epoch_size: int | None = argument(
        None, "The samples in an epoch. The default is the sum of the readers' sizes.", minimum=1
    )

    def check(self) -> None:
        super().check()
        if not 0 < sum(self.weights) < np.inf:
            raise ValueError("'weights' must be finite, and not all 0")
        if len(self.node.inputs) % len(self.weights) or (self.epoch_size or 0) > _MOST_SAMPLES:
            raise ValueError("needs a weight, and the same number of outputs, for each reader")
        for name in filter(self.given, ("sampler", "batch_sampler")):
            raise ValueError(f"'weights' choose the samples, so there can be no {name!r}")
        for group in self.groups:
            _check_part(group)

    @property
    def groups(self) -> list[Sequence[Value]]:
        inputs, count = self.node.inputs, self.output_count()
        return [inputs[start : start + count] for start in range(0, len(inputs), count)]

    def output_count(self) -> int:
        return len(self.node.inputs) // len(self.weights)

    def infer(self, *inputs: TensorType) -> Sequence[TensorType]:
        count = self.output_count()
        return [common_type(_agreeing(inputs[port::count]), "readers") for port in range(count)]


def _agreeing(types: Sequence[TensorType]) -> Sequence[TensorType]:
    """Formats store a label as they like: in any width, and with or without an axis."""
    if not all(x.dtype and x.shape.is_static and x.shape.max_size == 1 for x in types):
        return types
    dtypes = [cast(DataType, each.dtype).numpy for each in types]
    widest = np.result_type(*dtypes)
    if not {widest.kind, *(x.kind for x in dtypes)} <= (
        {"f"} if widest.kind == "f" else {"i", "u"}
    ):
        return types
    return [replace(types[0], dtype=DataType.of(widest))]


def _check_part(group: Sequence[Value]) -> None:
    node = group[0].node
    kind = operator_class(node.op)
    if not issubclass(kind, Reader) or kind is Blend or any(x.node is not node for x in group):
        raise ValueError("each input must be outputs of one reader, and there is a weight for each")
    for name in node.attributes.keys() & set(ORDER_ARGUMENTS):
        if name == "shuffle_window" and not node.attributes[name]:  # as version 1 has it
            continue
        if node.attributes[name] is not None and node.attributes[name] != kind.schema[name].default:
            raise ValueError(f"give {name!r} to the blend, and not to {node.op}")
    if node.arguments or node.device != "cpu":
        raise ValueError(f"{node.op} must be on the CPU, with no node as an argument")


class Share(NamedTuple):
    """One reader's part of a batch."""

    number: int
    chosen: Indices
    slots: np.ndarray

    @contextmanager
    def blaming_the_batch(self) -> Iterator[None]:
        try:
            yield
        except SampleError as error:
            error.index = int(self.slots[error.index])
            raise


@register("readers.blended", public=False)
class Blended(Blend):
    """A blend that holds its readers. Its samples are theirs, one reader after another."""

    parts: Any = argument(REQUIRED, "For each reader, the outputs that are blended.")

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.readers = [cast(Reader, operator_of(group[0].node)) for group in self.parts]

    def infer(self, *_: TensorType) -> Sequence[TensorType]:
        return self.node.types

    def load_index(self) -> int:
        for reader in self.readers:
            if isinstance(reader, Windowed):
                reader.shuffle_window_bytes = self.shuffle_window_bytes
            with citing(reader.node):
                reader.open()
        self.prefers_blocks = any(getattr(reader, "window", None) for reader in self.readers)
        self.starts = starts_of(reader.sample_count for reader in self.readers)
        return int(self.starts[-1])

    def close(self) -> None:
        for reader in self.readers:
            reader.close()

    def own_step(self) -> Step:
        self.open()
        return _BlendStep(self)

    def name_of(self, index: int, port: int) -> str:
        number, own = self._owner(index)
        return self.readers[number].name_of(own, self.parts[number][port].port)

    def path_of(self, index: int) -> str | None:
        number, own = self._owner(index)
        return self.readers[number].path_of(own)

    def place_of(self, index: int) -> str:
        number, own = self._owner(index)
        return self.readers[number].place_of(own)

    def identity(self) -> Iterable[bytes | np.ndarray]:
        return [reader.fingerprint.encode() for reader in self.readers]

    def read(self, chosen: Indices) -> Sequence[Batch]:
        results = []
        for share in self.shares(chosen, self.context):
            with share.blaming_the_batch():
                reader = self.readers[share.number].bind(self.context, {})
                results.append((share, reader.read(share.chosen)))
        return self.joined(chosen.samples, results)

    def shares(self, chosen: Indices, context: Context) -> Iterator[Share]:
        owners = parts_of(self.starts, chosen.samples)
        for number in np.unique(owners).tolist():
            slots, reader = np.flatnonzero(owners == number), self.readers[number]
            upcoming = chosen.upcoming and functools.partial(
                self._upcoming, chosen.upcoming, number
            )
            visits = _visits(reader, context.tick, len(slots)) if reader.draws else []
            own = Indices(
                chosen.samples[slots] - self.starts[number], upcoming, visits, chosen.window
            )
            yield Share(number, own, slots)

    def joined(
        self, indices: np.ndarray, results: Sequence[tuple[Share, Sequence[Batch]]]
    ) -> Sequence[Batch]:
        batches = []
        for port, declared in enumerate(self.node.types):
            chosen = [(made[self.parts[x.number][port].port], x.slots) for x, made in results]
            for batch, _ in chosen:
                batch.sources = None  # or merging would spell out every name
                if declared.dtype and declared.shape.is_static and declared.shape.max_size == 1:
                    values = batch.as_array().astype(declared.dtype.numpy)
                    batch.samples = values.reshape(len(values), *declared.shape.to_shape())
            batches.append(merged(chosen, declared, "readers"))
        return self.named(indices, batches)

    def _upcoming(self, of_all: Callable[[int], np.ndarray], number: int, count: int) -> np.ndarray:
        indices = of_all(count)
        return indices[parts_of(self.starts, indices) == number] - self.starts[number]

    def _owner(self, index: int) -> tuple[int, int]:
        number = int(parts_of(self.starts, index))
        return number, index - int(self.starts[number])


class _BlendStep(Step):
    def __init__(self, blend: Blended) -> None:
        self.node = blend.node
        self.operator = self._blend = blend
        self._steps = [ReaderStep(reader) for reader in blend.readers]
        self.method = ", ".join(dict.fromkeys(step.method for step in self._steps))
        self.waits = any(step.waits for step in self._steps)

    def run(self, context: Context, operands: Sequence[Any]) -> Work[Sequence[Batch]]:
        results = []
        for share in self._blend.shares(operands[0], context):
            with share.blaming_the_batch():
                made = yield from self._steps[share.number].run(context, [share.chosen])
            results.append((share, made))
        return self._blend.joined(operands[0].samples, results)

    def close(self) -> None:
        for step in self._steps:
            step.close()


def _visits(reader: Reader, tick: Tick, count: int) -> list[Visit]:
    """A reader in a blend has no order, so its visits count as if it were read straight through."""
    if tick.dataset == Dataset(reader.sample_count, 1):
        return [Visit(reader.seed, tick.epoch, tick.start + x) for x in range(count)]
    return [Visit(reader.seed, *divmod(tick.offset + x, reader.sample_count)) for x in range(count)]


def starts_of(sizes: Iterable[int]) -> np.ndarray:
    return np.array([0, *itertools.accumulate(sizes)], np.int64)


def parts_of(starts: np.ndarray, values: Any) -> Any:
    """Which of the parts with these starts each value lies in."""
    return np.searchsorted(starts, values, side="right") - 1
