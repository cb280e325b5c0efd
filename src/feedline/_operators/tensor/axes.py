"""Axes chosen by number or by label."""

from collections.abc import Collection, Iterable, Sequence
from typing import TypeVar

from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Operator
from feedline._operators.schema import Ints, argument

_Item = TypeVar("_Item")

MAX_RANK = 31  # NumPy allows 32 axes, and the batch takes one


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
