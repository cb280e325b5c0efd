"""Joining tensors along an old axis or a new one."""

import functools
from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np

from feedline._ir.dimension import Dimension
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample
from feedline._operators.registry import register
from feedline._operators.schema import argument
from feedline._operators.tensor.axes import inserted, labelled_axes, numbered_axes, without
from feedline._operators.tensor.batchwise import Stackable
from feedline._operators.tensor.strided import copy_into

_Part = TypeVar("_Part")


class _Join(Stackable):
    arity = (1, 999)

    axis: int = argument(0, "The output axis along which the inputs follow each other.")
    axis_name: str | None = argument(None, "That axis's label.")

    def check(self) -> None:
        if self.axis_name is not None and len(self.axis_name) != 1:
            raise ValueError(f"'axis_name' must be one label, not {self.axis_name!r}")

    def joined_type(self, shapes: Sequence[PartialShape], layout: str | None) -> TensorType:
        """The output's shape and layout, for inputs of one known rank."""
        raise NotImplementedError

    def infer(self, *inputs: TensorType) -> TensorType:
        dtype = _shared("element types", (x.dtype for x in inputs if x.dtype is not None))
        rank = _shared("ranks", (x.shape.rank for x in inputs if x.shape.rank is not None))
        if rank is None:
            return TensorType(dtype)
        layout = _shared("layouts", (x.layout for x in inputs if x.layout))
        if layout is None and all(x.layout == "" for x in inputs):
            layout = ""
        shapes = [x.shape.merge(PartialShape.dynamic(rank)) for x in inputs]
        return self.joined_type(shapes, layout).merge(TensorType(dtype))

    def agreed_layout(self, inputs: Sequence[Sample]) -> str:
        _shared("element types", (x.array.dtype for x in inputs))
        _shared("ranks", (len(self.shape_of(x)) for x in inputs))
        return _shared("layouts", (x.layout for x in inputs if x.layout)) or ""

    def join(self, parts: Sequence[np.ndarray], axis: int) -> np.ndarray:
        shapes = [part.shape[self.batch_axes :] for part in parts]
        rest = without(shapes[0], [axis])
        for shape in shapes:
            if without(shape, [axis]) != rest:
                shown = f"{list(shapes[0])} and {list(shape)}"
                raise ValueError(f"the shapes {shown} may differ only along 'axis', {axis}")
        total = sum(shape[axis] for shape in shapes)
        out = self.output(inserted(rest, (axis,), [total]), parts[0].dtype)
        before, start = (slice(None),) * (self.batch_axes + axis), 0
        for part, shape in zip(parts, shapes, strict=True):
            copy_into(out[(*before, slice(start, start + shape[axis]))], part)
            start += shape[axis]
        return out


@register("cat")
class Cat(_Join):
    """Join tensors along an axis that they have. Their other extents must be equal."""

    def check(self) -> None:
        super().check()
        self.exclusive("axis", "axis_name")

    def joined_type(self, shapes: Sequence[PartialShape], layout: str | None) -> TensorType:
        rank = len(shapes[0])
        if layout is None and self.axis_name:
            return TensorType(shape=PartialShape.dynamic(rank))
        axis = self._axis(rank, layout or "")
        rest = functools.reduce(
            PartialShape.merge, (PartialShape(without(x, [axis])) for x in shapes)
        )
        bounds = [shape[axis].max_length for shape in shapes]
        most = -1 if None in bounds else sum(filter(None, bounds))
        total = Dimension(sum(shape[axis].min_length for shape in shapes), most)
        return TensorType(None, PartialShape(inserted(rest, (axis,), [total])), layout)

    def run(self, *inputs: Sample) -> Sample:
        layout = self.agreed_layout(inputs)
        axis = self._axis(len(self.shape_of(inputs[0])), layout)
        return Sample(self.join([each.array for each in inputs], axis), layout)

    def _axis(self, rank: int, layout: str) -> int:
        if self.axis_name:
            return labelled_axes("axis_name", self.axis_name, layout)[0]
        return numbered_axes("axis", [self.axis], rank)[0]


@register("stack")
class Stack(_Join):
    """Join tensors of one shape along a new axis. The layout is kept if that axis has a label."""

    def joined_type(self, shapes: Sequence[PartialShape], layout: str | None) -> TensorType:
        shape = functools.reduce(PartialShape.merge, shapes)
        stacked = inserted(shape, (self._axis(len(shape)),), [Dimension(len(shapes))])
        if layout is not None or not self.axis_name:
            layout = self._labels(layout or "", len(shape))
        return TensorType(None, PartialShape(stacked), layout)

    def run(self, *inputs: Sample) -> Sample:
        layout, rank = self.agreed_layout(inputs), len(self.shape_of(inputs[0]))
        axis = self._axis(rank)
        widened = (*(slice(None),) * (self.batch_axes + axis), None)
        out = self.join([each.array[widened] for each in inputs], axis)
        return Sample(out, self._labels(layout, rank))

    def _axis(self, rank: int) -> int:
        return numbered_axes("axis", [self.axis], rank + 1)[0]

    def _labels(self, layout: str, rank: int) -> str:
        if not self.axis_name:
            return ""
        if len(layout) != rank:
            raise ValueError("'axis_name' needs inputs that have a layout")
        return "".join(inserted(layout, (self._axis(rank),), self.axis_name))


def _shared(what: str, parts: Iterable[_Part]) -> _Part | None:
    found = list(dict.fromkeys(parts))
    if len(found) > 1:
        raise ValueError(f"the inputs have different {what}, {found[0]} and {found[1]}")
    return found[0] if found else None
