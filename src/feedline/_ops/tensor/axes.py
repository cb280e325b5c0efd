"""What operators on tensors share: naming axes, truncating numbers, and base classes."""

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from feedline._ir.errors import SampleError
from feedline._ir.tensor_type import TensorType
from feedline._ops.base import Operator, Sample, SampleOperator
from feedline._ops.context import Context
from feedline._ops.conversion import convert
from feedline._ops.schema import Floats, Ints, argument
from feedline._storage.batch import Batch

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

MAX_RANK = 31  # NumPy allows 32 axes, and the batch takes one
_TINY_SIZE = 64  # up to here, one NumPy call for the batch beats a chain of kernels


def numbered_axes(name: str, axes: Sequence[int], rank: int) -> Ints:
    """Distinct axes counted from the front, for ones that may count from the back."""
    for axis in axes:
        if not -rank <= axis < rank:
            raise ValueError(f"{name!r} has {axis}, but there are {rank} axes")
    return _distinct(name, tuple(axis % rank for axis in axes))


def labelled_axes(name: str, labels: str, layout: str) -> Ints:
    if not set(labels) <= set(layout):
        raise ValueError(f"{name!r} is {labels!r}, but the input's layout is {layout!r}")
    return _distinct(name, tuple(map(layout.index, labels)))


def per_axis(name: str, values: Sequence[_Item], count: int, kind: str = "data") -> Sequence[_Item]:
    """A value for each of so many axes, from those or from one for them all."""
    if len(values) not in (1, count):
        raise ValueError(f"{name!r} has {len(values)} values for {count} {kind} axes")
    return values if len(values) == count else [values[0]] * count


def axis_columns(operator: Operator, name: str, count: int, kind: str = "data") -> np.ndarray:
    """The same for an argument's `column`. The table may be shared, so it must not be written."""
    table = operator.column(name)
    if table.shape[1] not in (1, count):
        raise ValueError(f"{name!r} has {table.shape[1]} values for {count} {kind} axes")
    return table if table.shape[1] == count else table.repeat(count, 1)


def without(items: Iterable[_Item], axes: Collection[int]) -> list[_Item]:
    return [item for axis, item in enumerate(items) if axis not in axes]


def inserted(items: Iterable[_Item], axes: Ints, new: Iterable[_Item]) -> list[_Item]:
    """The items with new ones among them, at these axes of the result."""
    result = list(items)
    for axis, item in sorted(zip(axes, new, strict=False), key=lambda pair: pair[0]):
        result.insert(axis, item)
    return result


def fitting_layout(name: str, layout: str, rank: int | None) -> str:
    if layout and rank not in (None, len(layout)):
        raise ValueError(f"{name!r} is {layout!r}, but the output has {rank} axes")
    return layout


def agreed_form(
    makers: str, forms: Iterable[tuple[Any, int | None, str | None]]
) -> tuple[Any, ...]:
    """The element type, rank and layout that all have. None is unknown, and "" suits any labels."""
    dtypes, ranks, layouts = zip(*forms, strict=True)
    dtype, rank = (
        _agreed(makers, "element types", dtypes),
        _agreed(makers, "numbers of axes", ranks),
    )
    layout = _agreed(makers, "layouts", filter(None, layouts))
    return dtype, rank, layout or (None if None in layouts else "")


def _agreed(makers: str, what: str, parts: Iterable[_Item | None]) -> _Item | None:
    known = [each for each in dict.fromkeys(parts) if each is not None]
    if len(known) > 1:
        first, second = (getattr(each, "name", each) for each in known[:2])
        raise ValueError(f"the {makers} give different {what}: {first} and {second}")
    return known[0] if known else None


class OnAxes(Operator):
    axes: Ints | None = argument(None, "The axes to work along. All, if none are chosen.")
    axis_names: str | None = argument(None, "The same by label.")

    def check(self) -> None:
        self.exclusive("axes", "axis_names")

    def chosen_axes(self, rank: int, layout: str) -> Ints:
        if self.axis_names is not None:
            return labelled_axes("axis_names", self.axis_names, layout)
        return tuple(range(rank)) if self.axes is None else numbered_axes("axes", self.axes, rank)

    def known_axes(self, data: TensorType) -> Ints | None:
        """The axes, if the type settles them."""
        lacks_labels = self.axis_names is not None and data.layout is None
        if data.shape.rank is None or lacks_labels or not self.known("axes"):
            return None
        return self.chosen_axes(data.shape.rank, data.layout or "")


def _distinct(name: str, axes: Ints) -> Ints:
    if len(set(axes)) < len(axes):
        raise ValueError(f"{name!r} has an axis twice")
    return axes


def truncate(values: np.ndarray, out: np.ndarray) -> np.ndarray:
    is_cut = values.dtype.kind == "f" and out.dtype.kind in "iu"
    return convert(np.asarray(np.trunc(values)) if is_cut else values, out)


@functools.lru_cache
def as_elements(numbers: Floats, dtype: np.dtype[Any]) -> np.ndarray:
    """The array is shared between callers."""
    return truncate(np.array(numbers), np.empty(len(numbers), dtype))


def is_tiny(kind: TensorType) -> bool:
    return kind.shape.is_static and (kind.shape.max_size or 0) <= _TINY_SIZE


class Stackable(SampleOperator):
    """Its `run` also takes a whole batch of tiny samples, stacked along one more axis in front."""

    batch_axes = 0

    @property
    def by_sample(self) -> bool:
        return bool(self.node.arguments) or not all(is_tiny(x.type) for x in self.node.inputs)

    def shape_of(self, sample: Sample) -> tuple[int, ...]:
        return sample.array.shape[self.batch_axes :]

    def run(self, *inputs: Any) -> Sample:
        raise NotImplementedError

    def run_batch(self, *inputs: Batch) -> Batch:
        resources, size = self.context.resources, self.context.tick.size
        self.output = lambda shape, dtype: np.empty((size, *resources.allowed(shape)), dtype)
        self.batch_axes = 1
        return Batch(*self.run(*(Sample(x.as_array(), x.layout()) for x in inputs)))


def each_sample(operator: Operator, function: Callable[[int], _Result]) -> list[_Result]:
    """Call a function with each sample's index, while the arguments are that sample's."""
    results = []
    for index in range(operator.context.tick.size):
        try:
            for name, batch in operator._fed.items():
                setattr(operator, name, operator.schema[name].convert_sample(batch.at(index)))
            results.append(function(index))
        except ValueError as error:
            raise SampleError(index, str(error)) from None
    return results


def check_suspects(suspects: np.ndarray, check: Callable[[int], object]) -> None:
    """Have an operator's own check word the error, for the samples that a quick test marked."""
    for index in np.flatnonzero(suspects).tolist():
        try:
            check(index)
        except ValueError as error:
            raise SampleError(index, str(error)) from None


def require_allowed(context: Context, shapes: np.ndarray) -> None:
    """For samples that are about to be allocated. The extents may be whole floats."""
    allowed, most = context.resources.allowed, context.resources.max_values
    counts = np.maximum(shapes, 1).prod(axis=1, dtype=np.float64)  # an int64 could overflow
    check_suspects(counts > most, lambda index: allowed(list(map(int, shapes[index]))))
