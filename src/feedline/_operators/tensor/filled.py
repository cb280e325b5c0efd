"""Tensors of zeros, of ones or of a given value."""

from typing import ClassVar

import numpy as np

from feedline._ir.element_type import DataType
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.conversion import convert
from feedline._operators.registry import register
from feedline._operators.schema import Ints, PerSample, argument
from feedline._operators.tensor.axes import fitting_layout
from feedline._operators.tensor.batchwise import BatchOperator
from feedline._operators.tensor.strided import copy_into
from feedline._storage.batch import allocate, shapes_of
from feedline._storage.tensor_list import TensorList


class _Filled(BatchOperator):
    level: ClassVar[int] = 0

    def filled(self, shapes: np.ndarray, dtype: DataType, layout: str) -> TensorList:
        batch = allocate(self.context.resources.pool.empty, shapes, dtype.numpy)
        for samples in [batch] if isinstance(batch, np.ndarray) else batch:
            samples.fill(self.level)
        return TensorList._of(batch, layout)

    def repeated(
        self, values: TensorList, shapes: np.ndarray, dtype: DataType, layout: str
    ) -> TensorList:
        empty = self.context.resources.pool.empty
        batch = TensorList._of(allocate(empty, shapes, dtype.numpy), layout)
        self.each_sample(lambda index: _broadcast_into(batch.at(index), values.at(index)))
        return batch


class _OfShape(_Filled):
    shape: PerSample[Ints] = argument((), "The extents. None gives a scalar.", minimum=0)
    layout: str = argument("", "The axis labels.")

    def type_of(self, dtype: DataType | None) -> TensorType:
        shape = PartialShape(self.shape)
        if not self.known("shape"):
            extents = self.node.arguments["shape"].type.shape
            shape = PartialShape.dynamic(extents.max_size if extents.is_static else None)
        return TensorType(dtype, shape, fitting_layout("layout", self.layout, shape.rank))

    def shapes(self) -> np.ndarray:
        table = self.shape_table(self.each_sample(lambda _: self.shape))
        fitting_layout("layout", self.layout, table.shape[1])
        return table


@register("zeros")
class Zeros(_OfShape):
    """A tensor of zeros."""

    arity = (0, 0)

    dtype: DataType = argument(DataType.INT32, "The element type.")

    def infer(self) -> TensorType:
        return self.type_of(self.dtype)

    def run_batch(self) -> TensorList:
        return self.filled(self.shapes(), self.dtype, self.layout)


@register("ones")
class Ones(Zeros):
    """A tensor of ones."""

    level = 1


@register("full")
class Full(_OfShape):
    """The input, broadcast to a shape."""

    def infer(self, values: TensorType) -> TensorType:
        return self.type_of(values.dtype)

    def run_batch(self, values: TensorList) -> TensorList:
        return self.repeated(values, self.shapes(), values.dtype, self.layout)


@register("zeros_like")
class ZerosLike(_Filled):
    """Zeros in the shape and layout of the input."""

    reads_data = False

    dtype: DataType | None = argument(None, "The element type, if not the input's.")

    def infer(self, like: TensorType) -> TensorType:
        return TensorType(self.dtype or like.dtype, like.shape, like.layout)

    def run_batch(self, like: TensorList) -> TensorList:
        return self.filled(shapes_of(like._samples), self.dtype or like.dtype, like.layout())


@register("ones_like")
class OnesLike(ZerosLike):
    """Ones in the shape and layout of the input."""

    level = 1


@register("full_like")
class FullLike(_Filled):
    """The second input, broadcast to the shape of the first, with its type and layout."""

    arity = (2, 2)

    def infer(self, like: TensorType, _: TensorType) -> TensorType:
        return like

    def run_batch(self, like: TensorList, values: TensorList) -> TensorList:
        return self.repeated(values, shapes_of(like._samples), like.dtype, like.layout())


def _broadcast_into(out: np.ndarray, values: np.ndarray) -> None:
    if values.dtype != out.dtype:
        values = convert(values, np.empty(values.shape, out.dtype))
    if values.size == 1:
        out.fill(values.item())
        return
    try:
        out = out[(None,) * (values.ndim - out.ndim)]
        copy_into(out, np.broadcast_to(values, out.shape))
    except ValueError:
        problem = f"a value of shape {list(values.shape)} can't fill the 'shape' {list(out.shape)}"
        raise ValueError(problem) from None
