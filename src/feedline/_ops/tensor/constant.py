"""Tensors that are made from arguments."""

import math
from typing import ClassVar

import numpy as np

from feedline._ir.graph import Value
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._ops.base import Operator, Sample, SampleOperator, Stage
from feedline._ops.context import Resources
from feedline._ops.conversion import convert
from feedline._ops.registry import derive, register
from feedline._ops.schema import Floats, Ints, PerSample, argument
from feedline._ops.tensor.axes import fitting_layout, require_allowed
from feedline._ops.tensor.copying import copying, end_to_end, strides_of
from feedline._storage.batch import Batch, allocate, shapes_of

_CONTENTS = ("value", "fdata", "idata")


@register("constant")
class Constant(Operator):
    """The same tensor as every sample. `types.Constant` is the handier way to make one."""

    arity = (0, 0)

    value: np.ndarray = argument(None, "The tensor, as an array.")
    fdata: Floats | None = argument(None, "Its elements, in a row. One fills any shape.")
    idata: Ints | None = argument(None, "The same, as integers.")
    shape: Ints | None = argument(None, "The shape that they take, if not one axis.", minimum=0)
    dtype: DataType | None = argument(None, "Their type, if not FLOAT or INT32.")
    layout: str = argument("", "The axis labels.")

    def check(self) -> None:
        self.exclusive(*_CONTENTS)
        self.exclusive("value", ["shape", "dtype"])
        if not any(map(self.given, _CONTENTS)):
            raise ValueError("needs 'fdata' or 'idata'")
        is_tensor = isinstance(self.value, np.ndarray) and self.value.dtype.kind in "biuf"
        if self.given("value") and not is_tensor:
            raise ValueError("'value' must be an array of numbers")
        self.infer()

    def infer(self) -> TensorType:
        if self.given("value"):
            return TensorType.of(self.value, self.layout)
        count = len(self.fdata or self.idata or ())
        shape = Resources().allowed((count,) if self.shape is None else self.shape)
        if count not in (1, math.prod(shape)):
            raise ValueError(f"'shape' is {list(shape)}, but there are {count} elements")
        dtype = self.dtype or (DataType.FLOAT if self.given("fdata") else DataType.INT32)
        layout = fitting_layout("layout", self.layout, len(shape))
        return TensorType(dtype, PartialShape(shape), layout)

    def lower(self) -> Value | None:
        if self.given("value"):
            return None
        kind = self.infer()
        try:
            given = np.array(self.fdata) if self.idata is None else np.array(self.idata, np.int64)
        except OverflowError:
            raise ValueError("'idata' does not fit in 64 bits") from None
        elements = convert(given, np.empty(given.shape, (kind.dtype or DataType.NO_TYPE).numpy))
        shape = kind.shape.to_shape()
        value = np.full(shape, elements[0]) if len(elements) == 1 else elements.reshape(shape)
        return derive(self.node, "constant", value=value, layout=self.layout)

    def run_batch(self) -> Batch:
        # A fresh copy, as the user may write to an output.
        shape = (self.context.tick.size, *self.value.shape)
        batch = self.context.resources.pool.empty(shape, self.value.dtype)
        batch[:] = self.value
        return Batch(batch, self.layout)


class _Filled(Operator):
    level: ClassVar[int] = 0

    def filled(self, shapes: np.ndarray, dtype: DataType, layout: str) -> Batch:
        batch = allocate(self.context.resources.pool.empty, shapes, dtype.numpy)
        end_to_end(batch).fill(self.level)
        return Batch(batch, layout)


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
        table = self.column("shape")
        fitting_layout("layout", self.layout, table.shape[1])
        require_allowed(self.context, table)
        return table.astype(np.int64).repeat(self.context.tick.size // len(table), axis=0)


@register("zeros")
class Zeros(_OfShape):
    """A tensor of zeros."""

    arity = (0, 0)

    dtype: DataType = argument(DataType.INT32, "The element type.")

    def infer(self) -> TensorType:
        return self.type_of(self.dtype)

    def run_batch(self) -> Batch:
        return self.filled(self.shapes(), self.dtype, self.layout)


@register("ones")
class Ones(Zeros):
    """A tensor of ones."""

    level = 1


@register("full")
class Full(SampleOperator, _OfShape):
    """The input, broadcast to a shape."""

    def infer(self, values: TensorType) -> TensorType:
        return self.type_of(values.dtype)

    def run(self, values: Sample) -> Sample:
        layout = fitting_layout("layout", self.layout, len(self.shape))
        return Sample(_broadcast_into(self.output(self.shape, values.array.dtype), values), layout)

    def prepare(self, values: Batch) -> Stage | None:
        return _broadcasting(values, self.shapes(), self.layout)


@register("zeros_like")
class ZerosLike(_Filled):
    """Zeros in the shape and layout of the input."""

    reads_data = False

    dtype: DataType | None = argument(None, "The element type, if not the input's.")

    def infer(self, like: TensorType) -> TensorType:
        return TensorType(self.dtype or like.dtype, like.shape, like.layout)

    def run_batch(self, like: Batch) -> Batch:
        return self.filled(shapes_of(like.samples), self.dtype or like.dtype, like.layout())


@register("ones_like")
class OnesLike(ZerosLike):
    """Ones in the shape and layout of the input."""

    level = 1


@register("full_like")
class FullLike(SampleOperator):
    """The second input, broadcast to the shape of the first, with its type and layout."""

    arity = (2, 2)

    def infer(self, like: TensorType, _: TensorType) -> TensorType:
        return like

    def run(self, like: Sample, values: Sample) -> Sample:
        out = self.output(like.array.shape, like.array.dtype)
        return Sample(_broadcast_into(out, values), like.layout)

    def lower(self) -> Value | None:
        """With the values cast first, only a copy is left."""
        like, values = self.node.inputs
        if values.node.op == "cast_like" or like.type.dtype is values.type.dtype is not None:
            return None
        return derive(self.node, "full_like", like, derive(self.node, "cast_like", values, like))

    def prepare(self, like: Batch, values: Batch) -> Stage | None:
        is_copy = values.dtype == like.dtype
        return _broadcasting(values, like.shapes(), like.layout(), first=1) if is_copy else None


def _broadcasting(values: Batch, shapes: np.ndarray, layout: str, first: int = 0) -> Stage | None:
    if values.ndim() > shapes.shape[1]:
        return None
    own = np.ones_like(shapes)
    own[:, own.shape[1] - values.ndim() :] = values.shapes()
    if not ((own == shapes) | (own == 1)).all():
        return None
    return copying(values, shapes, layout, inputs=first, strides=strides_of(own) * (own > 1))


def _broadcast_into(out: np.ndarray, values: Sample) -> np.ndarray:
    array = convert(values.array, np.empty(values.array.shape, out.dtype))
    try:
        out[...] = array
    except ValueError:
        problem = f"a value of shape {list(array.shape)} can't fill the 'shape' {list(out.shape)}"
        raise ValueError(problem) from None
    return out
