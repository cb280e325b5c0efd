"""Sums, extremes and moments along chosen axes."""

from typing import Any, ClassVar

import numpy as np

from feedline._ir.dimension import Dimension
from feedline._ir.element_type import DataType
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample
from feedline._operators.conversion import convert
from feedline._operators.registry import register
from feedline._operators.schema import Ints, argument
from feedline._operators.statistics.folding import Totalling, count_along, fold
from feedline._operators.tensor.axes import OnAxes, without
from feedline._operators.tensor.batchwise import Stackable
from feedline._operators.tensor.truncation import truncate

_WIDEST = {"b": DataType.UINT64, "u": DataType.UINT64, "i": DataType.INT64}


class Reduction(Stackable, OnAxes, Totalling):
    keep_dims: bool = argument(False, "Whether the reduced axes stay, with extent 1.")

    def result_type(self, element: DataType | None) -> DataType | None:
        return element

    def reduced(self, values: np.ndarray, axes: Ints, *others: Any) -> np.ndarray:
        """The result, in any element type and any shape of the right size."""
        raise NotImplementedError

    def infer(self, data: TensorType, *_: TensorType) -> TensorType:
        dtype, axes = self.result_type(data.dtype), self.known_axes(data)
        if axes is None:
            if self.keep_dims or self.given("axes") or self.given("axis_names"):
                return TensorType(dtype)
            return TensorType(dtype, PartialShape([]), "")
        shape = PartialShape(self._remaining(data.shape, axes, Dimension(1)))
        layout = data.layout and self._labels(data.layout, axes)
        return TensorType(dtype, shape, layout if shape.rank else "")

    def run(self, data: Sample, *others: Sample) -> Sample:
        shape, values = self.shape_of(data), data.array
        axes = self.chosen_axes(len(shape), data.layout)
        out = self.output(self._remaining(shape, axes, 1), self.element_for(values))
        with np.errstate(all="ignore"):
            result = self.reduced(values, tuple(x + self.batch_axes for x in axes), *others)
        return Sample(truncate(np.reshape(result, out.shape), out), self._labels(data.layout, axes))

    def element_for(self, values: np.ndarray) -> np.dtype[Any]:
        return (self.result_type(DataType.of(values.dtype)) or DataType.NO_TYPE).numpy

    def _remaining(self, extents: Any, axes: Ints, one: Any) -> list[Any]:
        if self.keep_dims:
            return [one if axis in axes else extent for axis, extent in enumerate(extents)]
        return without(extents, axes)

    def _labels(self, layout: str, axes: Ints) -> str:
        return layout if self.keep_dims else "".join(without(layout, axes))


class _Extreme(Reduction):
    function: ClassVar[np.ufunc]
    start: ClassVar[float]

    def reduced(self, values: np.ndarray, axes: Ints, *_: Any) -> np.ndarray:
        if count_along(values, axes):
            return fold(self.function, values, axes, values.dtype)
        farthest = np.nan_to_num(convert(np.array([self.start]), np.empty(1, values.dtype)))
        return np.full(without(values.shape, axes), farthest[0])


@register("reductions.min")
class Min(_Extreme):
    """The least element along the axes. Of none, it is the greatest that the type holds."""

    function, start = np.minimum, np.inf


@register("reductions.max")
class Max(_Extreme):
    """The greatest element along the axes. Of none, it is the least that the type holds."""

    function, start = np.maximum, -np.inf


@register("reductions.sum")
class Sum(Reduction):
    """The sum along the axes."""

    dtype: DataType | None = argument(None, "The type to add in. Integers widen to 64 bits.")

    def result_type(self, element: DataType | None) -> DataType | None:
        return self.dtype or (element and _WIDEST.get(element.numpy.kind, element))

    def reduced(self, values: np.ndarray, axes: Ints, *_: Any) -> np.ndarray:
        element = self.element_for(values)
        if element.kind == "f" or (values.dtype == np.uint8 and element == np.uint64):
            return self.total(values, axes)  # exact, for bytes
        return fold(np.add, values, axes, element)


@register("reductions.mean")
class Mean(Reduction):
    """The mean along the axes."""

    dtype: DataType = argument(DataType.FLOAT, "The output's type. Integers lose the fraction.")

    def result_type(self, element: DataType | None) -> DataType:
        return self.dtype

    def reduced(self, values: np.ndarray, axes: Ints, *_: Any) -> np.ndarray:
        return self.total(values, axes) / count_along(values, axes)


@register("reductions.mean_square")
class MeanSquare(Mean):
    """The mean of the squares along the axes."""

    def reduced(self, values: np.ndarray, axes: Ints, *_: Any) -> np.ndarray:
        return self.total(values, axes, np.zeros(())) / count_along(values, axes)


@register("reductions.rms")
class RootMeanSquare(MeanSquare):
    """The root of the mean of the squares along the axes."""

    def reduced(self, values: np.ndarray, axes: Ints, *_: Any) -> np.ndarray:
        return np.sqrt(super().reduced(values, axes))


@register("reductions.variance")
class Variance(Reduction):
    """The variance along the axes, about the mean that the second input has."""

    arity = (2, 2)

    ddof: int = argument(0, "How much less than the number of elements the divisor is.", minimum=0)

    def result_type(self, element: DataType | None) -> DataType:
        return DataType.FLOAT

    def reduced(self, values: np.ndarray, axes: Ints, *others: Any) -> np.ndarray:
        (mean,) = others
        kept = [1 if axis in axes else extent for axis, extent in enumerate(values.shape)]
        found, needed = self.shape_of(mean), kept[self.batch_axes :]
        extents = [x for x in found if x != 1]
        if not extents:
            kept[self.batch_axes :] = [1] * len(needed)
        elif extents != [x for x in needed if x != 1]:
            raise ValueError(f"the mean has the shape {list(found)}, but 'axes' leaves {needed}")
        squares = self.total(values, axes, mean.array.reshape(kept))
        divisor = count_along(values, axes) - self.ddof
        return squares / divisor if divisor > 0 else np.zeros_like(squares)


@register("reductions.std_dev")
class StandardDeviation(Variance):
    """The standard deviation along the axes, about the mean that the second input has."""

    def reduced(self, values: np.ndarray, axes: Ints, *others: Any) -> np.ndarray:
        return np.sqrt(super().reduced(values, axes, *others))
