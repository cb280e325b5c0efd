"""Adding and removing axes of extent 1."""

import itertools
import math

import numpy as np

from feedline._ir.dimension import Dimension
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.registry import register
from feedline._operators.schema import REQUIRED, Ints, PerSample, argument
from feedline._operators.tensor.axes import OnAxes, inserted, numbered_axes, without
from feedline._operators.tensor.view import Reshaping


@register("squeeze")
class Squeeze(Reshaping, OnAxes):
    """Remove axes of extent 1. An empty sample may lose any axis while it stays empty."""

    axes: PerSample[Ints | None] = argument(None, "The axes to remove.")

    def check(self) -> None:
        super().check()
        if not (self.given("axes") or self.given("axis_names")):
            raise ValueError("needs 'axes' or 'axis_names'")

    def infer(self, data: TensorType) -> TensorType:
        axes = self.known_axes(data)
        if axes is None:
            return TensorType(data.dtype)
        layout = data.layout and "".join(without(data.layout, axes))
        return TensorType(data.dtype, PartialShape(without(data.shape, axes)), layout)

    def viewed(self, sample: np.ndarray, layout: str, *_: np.ndarray) -> np.ndarray:
        shape = without(sample.shape, self.chosen_axes(sample.ndim, layout))
        if math.prod(shape) != sample.size:
            name = "axes" if self.given("axes") else "axis_names"
            raise ValueError(f"{name!r} has an axis of {list(sample.shape)} that is not 1 long")
        return sample.reshape(shape)

    def labels(self, layout: str, old_rank: int, new_rank: int) -> str:
        return "".join(without(layout, self.chosen_axes(old_rank, layout)))


@register("expand_dims")
class ExpandDims(Reshaping):
    """Insert axes of extent 1."""

    axes: Ints = argument(REQUIRED, "Where the new axes are in the output.")
    new_axis_names: str = argument("", "Their labels. Without them, the output has no layout.")

    def check(self) -> None:
        if self.new_axis_names and len(self.new_axis_names) != len(self.axes):
            raise ValueError("'new_axis_names' needs one label for each of 'axes'")

    def infer(self, data: TensorType) -> TensorType:
        rank = data.shape.rank
        if rank is None:
            return TensorType(data.dtype)
        shape = inserted(data.shape, self._places(rank), itertools.repeat(Dimension(1)))
        layout = None if data.layout is None else self.labels(data.layout, rank, len(shape))
        return TensorType(data.dtype, PartialShape(shape), layout)

    def viewed(self, sample: np.ndarray, layout: str, *_: np.ndarray) -> np.ndarray:
        return sample.reshape(
            inserted(sample.shape, self._places(sample.ndim), itertools.repeat(1))
        )

    def labels(self, layout: str, old_rank: int, new_rank: int) -> str:
        if not self.new_axis_names:
            return "" if self.axes else layout
        if len(layout) != old_rank:
            raise ValueError("'new_axis_names' needs an input that has a layout")
        return "".join(inserted(layout, self._places(old_rank), self.new_axis_names))

    def _places(self, rank: int) -> Ints:
        return numbered_axes("axes", self.axes, rank + len(self.axes))
