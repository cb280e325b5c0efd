"""What the translation of one node is given, and the register of translations."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from feedline._backends.onnx.draft import Array, Draft, Term, cast
from feedline._ir.shape import PartialShape
from feedline._operators.context import Resources

_Translator = TypeVar("_Translator", bound=Callable[..., Any])

TRANSLATORS: dict[str, Callable[["Call"], Any]] = {}


class Untranslatable(ValueError):
    """Says why a node has no form in ONNX."""


class Batch(NamedTuple):
    """Samples of one shape. A constant has a first axis of extent 1."""

    values: Array
    shape: PartialShape
    layout: str

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def extents(self) -> list[Array]:
        return [
            each.get_length() if each.is_static else self.values.extent(axis + 1)
            for axis, each in enumerate(self.shape)
        ]

    def known_extent(self, axis: int, what: str) -> int:
        if not self.shape[axis].is_static:
            raise Untranslatable(f"the number of {what} is not known before the data is")
        return self.shape[axis].get_length()


@dataclass(frozen=True)
class Call:
    draft: Draft
    operator: Any
    inputs: Sequence[Any]
    """Batches and plans."""
    arguments: Mapping[str, Batch]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The result's element type."""
        return self.operator.node.types[0].dtype.numpy

    @property
    def data(self) -> Batch:
        return self.full(self.inputs[0])

    def full(self, batch: Batch) -> Batch:
        """The batch with a row for every sample, even if it is a constant."""
        if isinstance(batch.values, Term):
            return batch
        return batch._replace(values=self.draft.spread(batch.values, batch.extents))

    def fixed(self, *names: str) -> None:
        for name in filter(self.arguments.__contains__, names):
            raise Untranslatable(f"{name!r} comes from another node")

    def number(self, name: str) -> Array:
        return self.numbers(name, 1)[0]

    def numbers(self, name: str, count: int) -> list[Array]:
        """An argument's values as float64: each a number, or a column with a row a sample."""
        if name in self.arguments:
            return self.columns(self.arguments[name], repr(name), count)
        table = self.operator.column(name)
        return self.columns(Batch(table, PartialShape(table.shape[1:]), ""), repr(name), count)

    def columns(self, batch: Batch, name: str, count: int) -> list[Array]:
        table = cast(batch.values, np.float64).reshape([-1, self.size_of(batch)])
        if batch.shape.is_static and batch.shape.max_size not in (1, count):
            raise ValueError(f"{name} has {batch.shape.max_size} values, but needs {count}")
        if not isinstance(table, Term):
            return list(np.broadcast_to(table[0], count))
        if not batch.shape.is_static:
            size = self.size_of(batch)
            sound = (size == 1) | (size == count)
            table = self.draft.required(table, sound, f"{name} needs {count} values a sample")
        table = self.draft.spread(table, [count])
        return [table.then("Gather", np.array([place]), axis=1) for place in range(count)]

    def by_sample(self, value: Array, rank: int) -> Array:
        """A number or a column, made to broadcast against samples of this rank."""
        return value.reshape([-1, *[1] * rank]) if isinstance(value, Term) else value

    def within_limit(self, value: Array, extents: Sequence[Array]) -> Array:
        """The value, which is not there for a result that would be too large."""
        size: Array = 1.0
        for extent in extents:
            size = cast(extent, np.float64) * size
        return self.draft.required(value, size <= Resources().max_values, "the result is too large")

    @staticmethod
    def size_of(batch: Batch) -> Array:
        size: Array = 1
        for extent in batch.extents:
            size = extent * size
        return size


def translates(*ops: str) -> Callable[[_Translator], _Translator]:
    """Register a function that gives a node's result: its values, a `Batch` or a plan."""

    def add(translator: _Translator) -> _Translator:
        TRANSLATORS.update(dict.fromkeys(ops, translator))
        return translator

    return add
