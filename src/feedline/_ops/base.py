"""What an operator is: typed arguments, an effect, `infer` and a plain way to run."""

import enum
import functools
import math
import typing
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from feedline._ir.errors import PipelineError, SampleError
from feedline._ir.graph import Node, Value
from feedline._ir.tensor_type import TensorType
from feedline._native.jit import Bytes, Call, Float64Table, kernel
from feedline._native.memory import address_of, array_at
from feedline._ops.context import Context
from feedline._ops.schema import Argument
from feedline._storage.batch import Batch

if TYPE_CHECKING:
    from feedline._ops.step import Step

_Self = TypeVar("_Self", bound="Operator")
_Method = TypeVar("_Method", bound=Callable[..., Any])

COLUMN_TYPES = tuple(map(np.dtype, ("f4", "i4", "i8", "f8", "u1", "?")))
"""Those of an argument that a kernel reads as they are."""

Allocator = Callable[[Sequence[int], np.dtype[Any]], np.ndarray]


class Effect(enum.Enum):
    PURE = "pure"
    RANDOM = "random"
    STATEFUL = "stateful"


class Sample(NamedTuple):
    array: np.ndarray
    layout: str = ""

    def axis(self, label: str) -> int:
        return self.layout.index(label)


class Stage(NamedTuple):
    """How an operator's kernel makes a batch, a sample at a time. `stages` has the contract."""

    call: Call | None
    """None has `run` make each sample, though its shape is known beforehand."""
    shapes: np.ndarray
    dtype: np.dtype[Any]
    layout: str
    scratch: int | np.ndarray = 0
    """The bytes that it needs, for any sample or for each."""
    reads: int = 1
    """How many of the operator's inputs, from the first on, the kernel is given."""
    overruns: bool = False
    """Whether the kernel may write up to `SLACK` bytes past the end of its target."""
    frames: np.ndarray | None = None
    """If it takes a frame at a time: how many frames precede each sample, and how many in all."""
    finish: Callable[[], object] | None = None
    """Is called when all samples are made."""
    gives_bands: bool = False
    takes_bands: bool = False
    """If one that gives is followed by its only reader, both get a band as one more input."""


class Operator:
    """An operator on whole batches. An instance is a view of one node."""

    effect: ClassVar[Effect] = Effect.PURE
    arity: ClassVar[tuple[int, int]] = (1, 1)
    """The least and the most inputs."""
    devices: ClassVar[tuple[str, ...]] = ("cpu", "gpu")
    hints: ClassVar[frozenset[str]] = frozenset({"bytes_per_sample_hint"})
    """Arguments that tune DALI's speed or memory and change no result."""
    reads_data: ClassVar[bool] = True
    """False if only the shapes and the type of its first input matter."""
    takes_frames: ClassVar[bool] = False
    """Whether a per-sample argument may have a value for each frame."""
    in_order: bool = False
    """Whether it must see one iteration at a time, and in order."""
    depends_on_batch: ClassVar[bool] = False
    """Whether what it generates for one sample depends on which others are in the batch."""
    fuses: ClassVar[bool] = True
    """False to keep it out of chains, as a backend has a whole step for it."""
    takes_groups: ClassVar[bool] = False
    """Whether a list of nodes is several inputs, and not a call for each."""
    blames_data: ClassVar[bool] = False
    """Whether a sample that it refuses is a broken file, which `on_error` may replace."""
    schema: ClassVar[dict[str, Argument]] = {}

    context: Context

    def __init_subclass__(cls) -> None:
        inherited = [getattr(base, "schema", {}) for base in reversed(cls.__bases__)]
        cls.schema = {name: each for schema in inherited for name, each in schema.items()}
        declared = {name: each for name, each in vars(cls).items() if isinstance(each, Argument)}
        annotations = typing.get_type_hints(cls, include_extras=True) if declared else {}
        for name, each in declared.items():
            cls.schema[name] = each.typed(name, annotations[name])
            setattr(cls, name, each.default)

    def __init__(self, node: Node) -> None:
        self.__dict__.update(node.attributes)
        self.node = node
        self._fed: Mapping[str, Batch] = {}
        self._settled: dict[Any, Any] = {}  # shared with the copies that `bind` makes

    def check(self) -> None:
        """Raise a ValueError if the arguments contradict each other."""

    def discover(self) -> Mapping[str, Any]:
        """Further attributes, where only a look at the data tells what the outputs are."""
        return {}

    def output_count(self) -> int:
        return 1

    def output_names(self) -> Sequence[str] | None:
        """The keys, if a call returns its outputs as a dictionary."""
        return None

    def infer(self, *inputs: Any) -> TensorType | Sequence[TensorType]:
        """The output types for these input types, or a ValueError if they can't be right."""
        raise NotImplementedError

    def open(self) -> None:
        """Do what is needed once, before the first batch."""

    def close(self) -> None:
        """Let go of what `open` took. A worker may still be in its last section."""

    def run_batch(self, *inputs: Any) -> Batch | Sequence[Batch]:
        raise NotImplementedError

    def own_step(self) -> "Step | None":
        """What runs it on the CPU, if that needs more than `run_batch` or a chain."""
        return None

    def lower(self) -> Value | Sequence[Value] | None:
        """The node's outputs in terms of primitives, or None if it is one."""
        return None

    def data_inputs(self) -> Container[int]:
        """The inputs that a kernel reads on the GPU. The others steer it from the CPU."""
        return range(1)

    def class_index_outputs(self) -> Sequence[int]:
        """The outputs that it fills with class indices, which resampling must not mix."""
        return ()

    @property
    def by_sample(self) -> bool:
        """Whether workers should share the batch, and call `run` for each sample."""
        return False

    @property
    def replays(self) -> bool:
        """Whether `run_batch` or `prepare` keeps the rules of `recording`.

        It may read `column`s, and pass `key()` to a kernel, but must not compute with their values.
        """
        return False

    def given(self, name: str) -> bool:
        return name in self.node.attributes or name in self.node.arguments

    def known(self, *names: str) -> bool:
        """Whether these arguments have the same, known value for every sample."""
        return self.node.arguments.keys().isdisjoint(names)

    def exclusive(self, *groups: str | Sequence[str]) -> None:
        """Refuse arguments from more than one of the groups."""
        listed = [[group] if isinstance(group, str) else group for group in groups]
        used = [names[0] for group in listed if (names := list(filter(self.given, group)))]
        if len(used) > 1:
            raise ValueError(f"{used[0]!r} and {used[1]!r} can't be given together")

    def bind(self: _Self, context: Context, fed: Mapping[str, Batch]) -> _Self:
        """A copy for one iteration, with the batches of its per-sample arguments."""
        bound = object.__new__(type(self))
        bound.__dict__ = {**self.__dict__, "context": context, "_fed": fed}
        return bound

    def column(self, name: str) -> np.ndarray:
        """An argument as a float64 table: a row for each sample, or one row for them all."""
        if name in self._settled:
            return self._settled[name]
        if name not in self._fed:
            value = getattr(self, name)
            table = np.array(getattr(value, "value", value), np.float64, ndmin=2)
            return self._settled.setdefault(name, table) if self.known(name) else table
        values, declared = table_of(self._fed[name], repr(name)), self.schema[name]
        if values.shape[1] != 1 and not declared.is_list:
            raise ValueError(f"{name!r} needs one value for each sample, not {values.shape[1]}")
        if values.dtype not in COLUMN_TYPES or not values.flags.c_contiguous:
            values = values.astype(np.float64, "C")
        table, needs_whole = np.empty(values.shape), declared.kind is not float
        least = -np.inf if declared.minimum is None else declared.minimum
        element = COLUMN_TYPES.index(values.dtype)
        fault = _read_column(values.reshape(-1).view(np.uint8), element, least, needs_whole, table)
        if fault >= 0:
            demands = "finite", declared.expected, f"at least {declared.minimum}"
            sample, demand = divmod(fault, len(demands))
            raise SampleError(sample, f"{name!r} must be {demands[demand]}")
        return table


class SampleOperator(Operator):
    """An operator that takes each sample alone. In `run`, every argument is a plain value."""

    output: Allocator
    """`self.output(shape, dtype)` gives the memory for the result."""
    sample_index: int
    absorbs: ClassVar[str] = ""
    """An operator whose work its stage can do too, where that one makes its first input."""
    absorbed: Any = None
    """That operator, if so. `prepare` then gets that one's inputs."""
    ends_chain = True
    """Whether its results leave the cache, as no stage reads them."""

    @property
    def by_sample(self) -> bool:
        return True

    def run(self, *inputs: Any) -> np.ndarray | Sample | list[np.ndarray | Sample]:
        """The result, or a list of them for several outputs.

        A bare array keeps the first input's labels if it keeps its rank.
        """
        raise NotImplementedError

    def prepare(self, *inputs: Any) -> Stage | None:
        """The fast form: a kernel, with its tables for this batch.

        The inputs may be yet to be computed, so that only their shapes, type and layout are known.
        None, a ValueError or a SampleError leaves the batch to `run`, which words any error.
        """
        return None

    def run_sample(
        self, context: Context, index: int, operands: Sequence[Sample], output: Allocator
    ) -> Sample:
        return self._results(context, index, operands, output)[0]

    def run_outputs(
        self, context: Context, index: int, operands: Sequence[Sample], output: Allocator
    ) -> list[Sample]:
        if len(self.node.types) == 1:
            return [self.run_sample(context, index, operands, output)]
        return self._results(context, index, operands, output)

    def _results(
        self, context: Context, index: int, operands: Sequence[Sample], output: Allocator
    ) -> list[Sample]:
        one = self.bind(context, {})
        one.output = lambda shape, dtype: output(context.resources.allowed(shape), dtype)
        one.sample_index = index
        inputs = operands[: len(self.node.inputs)]
        for name, value in zip(self.node.arguments, operands[len(inputs) :], strict=True):
            setattr(one, name, self.schema[name].convert_sample(value.array))
        try:
            results = one.run(*inputs)
        except SampleError as error:  # its index counts from this sample, not from the batch
            raise ValueError(str(error)) from None
        return [_labelled(x, inputs) for x in (results if isinstance(results, list) else [results])]


@kernel()
def _read_column(
    data: Bytes, element: int, least: float, needs_whole: bool, table: Float64Table
) -> int:
    """Returns -1, or three times the first sample at fault plus the number of its failed check."""
    start, count = address_of(data), table.size
    for place in range(count):
        if element == 0:
            value = float(array_at(start, count, np.float32)[place])
        elif element == 1:
            value = float(array_at(start, count, np.int32)[place])
        elif element == 2:
            value = float(array_at(start, count, np.int64)[place])
        elif element == 3:
            value = array_at(start, count, np.float64)[place]
        else:
            value = float(data[place])
        sample = place // table.shape[1]
        is_whole = not needs_whole or value == np.floor(value)
        for check, holds in enumerate((math.isfinite(value), is_whole, value >= least)):
            if not holds:
                return 3 * sample + check
        table[sample, place % table.shape[1]] = value
    return -1


def _labelled(result: np.ndarray | Sample, inputs: Sequence[Sample]) -> Sample:
    if isinstance(result, Sample):
        return result
    keeps_labels = inputs and inputs[0].array.ndim == result.ndim
    return Sample(result, inputs[0].layout if keeps_labels else "")


def is_sequence(layout: str | None) -> bool:
    return layout is not None and layout.startswith("F")


def settled_by(*names: str) -> Callable[[_Method], _Method]:
    """Remember what a method gives for its parameters, if these arguments are not per sample.

    Work for each batch holds the GIL and finds the caches cold, so little of it should repeat.
    """

    def decorate(method: _Method) -> _Method:
        @functools.wraps(method)
        def remembered(self: Operator, *parameters: Any) -> Any:
            key = (method, parameters)
            if key in self._settled:
                return self._settled[key]
            result = method(self, *parameters)
            return self._settled.setdefault(key, result) if self.known(*names) else result

        return typing.cast(_Method, remembered)

    return decorate


def table_of(batch: Batch, name: str) -> np.ndarray:
    """A batch with the values of each sample as one row."""
    if not batch.is_dense_tensor():
        raise ValueError(f"{name} must have the same number of values for every sample")
    values = batch.as_array()
    return values.reshape(len(values), values.size // len(values))


def require(sound: np.ndarray, problem: str | Callable[[int], str]) -> None:
    """Blame the first sample whose row is not all true."""
    if not sound.all():
        index = int(np.argwhere(~sound)[0][0])
        raise SampleError(index, problem if isinstance(problem, str) else problem(index))


@contextmanager
def citing(node: Node) -> Iterator[None]:
    """Report a mistake found while building as one in the user's call of this node."""
    try:
        yield
    except (ValueError, OSError, SampleError) as error:
        if isinstance(error, PipelineError):
            raise
        raise PipelineError(node.origin.cite(error)) from None
