"""Operators that give the same bytes another shape."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from feedline._ir.errors import SampleError
from feedline._ir.shape import Dimension, PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._ops.base import Operator, require, table_of
from feedline._ops.evaluation import require_one_kind
from feedline._ops.registry import register
from feedline._ops.schema import REQUIRED, Floats, Ints, PerSample, argument
from feedline._ops.tensor.axes import (
    MAX_RANK,
    OnAxes,
    each_sample,
    fitting_layout,
    inserted,
    numbered_axes,
    without,
)
from feedline._storage.batch import Batch, Packed, Samples, packed

_SHAPE_ARGUMENTS = ("shape", "rel_shape", "src_dims")
_FREE = -1  # an extent that takes what the others leave


class View(Operator):
    """Its output may lie in its first input's memory. `insert_copies` keeps outputs apart."""


class Reshaping(View):
    dtype: DataType | None = None

    def new_shapes(self, data: Batch, *others: Batch) -> np.ndarray:
        """What `viewed` makes of all samples. Any that is faulty raises, or changes its size."""
        raise NotImplementedError

    def viewed(self, sample: np.ndarray, layout: str, *others: np.ndarray) -> np.ndarray:
        """A sample's memory in its new shape."""
        raise NotImplementedError

    def labels(self, layout: str, old_rank: int, new_rank: int) -> str:
        raise NotImplementedError

    def run_batch(self, data: Batch, *others: Batch) -> Batch:
        samples, layout = data.samples, data.layout()
        views: Samples | None
        if isinstance(samples, np.ndarray) and len(self.node.operands) == 1:
            first = self.viewed(data.at(0), layout)
            views = samples.reshape(-1).view(first.dtype).reshape(len(samples), *first.shape)
        elif (views := self._viewed_together(data, *others)) is None:
            views = each_sample(
                self,
                lambda index: self.viewed(data.at(index), layout, *(x.at(index) for x in others)),
            )
            require_one_kind(views)
        return Batch(views, self.labels(layout, data.ndim(), views[0].ndim))

    def _viewed_together(self, data: Batch, *others: Batch) -> Samples | None:
        """None leaves the batch to `viewed`, which words any error and takes empty samples."""
        samples, dtype = data.samples, (self.dtype or data.dtype).numpy
        sizes = data.shapes().prod(axis=1) * data.dtype.numpy.itemsize
        try:
            shapes = self.new_shapes(data, *others)
        except (ValueError, SampleError):
            return None
        keeps_size = (shapes.prod(axis=1, dtype=float) * dtype.itemsize == sizes).all()
        if not (keeps_size and sizes.all() and (shapes > 0).all()) or shapes.shape[1] > MAX_RANK:
            return None
        shapes = np.ascontiguousarray(shapes)
        if isinstance(samples, list):
            return list(
                map(cast(Any, np.ndarray), shapes.tolist(), itertools.repeat(dtype), samples)
            )
        whole = packed(samples)
        return Packed(whole.buffer, whole.offsets, shapes, dtype)


@register("reshape")
class Reshape(Reshaping):
    """Give the same elements another shape or layout. A second input may hold the shape."""

    arity = (1, 2)

    shape: PerSample[Ints | None] = argument(None, "The extents. A negative one takes the rest.")
    rel_shape: PerSample[Floats | None] = argument(None, "The same, as multiples of the input's.")
    src_dims: PerSample[Ints | None] = argument(
        None, "The input axis whose extent each axis has, or -1 for a new one.", minimum=-1
    )
    layout: str | None = argument(None, "The new labels. The old ones stay if the rank does.")

    def check(self) -> None:
        self.exclusive("shape", ["rel_shape", "src_dims"])
        given = list(filter(self.given, _SHAPE_ARGUMENTS))
        if len(self.node.inputs) == 2 and given:
            raise ValueError(f"{given[0]!r} can't be given together with a shape input")
        if len(self.node.operands) == 1 and not self.node.attributes:
            raise ValueError("needs a 'shape' or a 'layout'")

    def infer(self, data: TensorType, *others: TensorType) -> TensorType:
        shape, old_rank = self._inferred_shape(data, others), data.shape.rank
        layout = self.layout if self.layout is not None else ("" if data.layout == "" else None)
        if layout is not None:
            fitting_layout("layout", layout, shape.rank)
        elif data.layout is not None and old_rank is not None and shape.rank is not None:
            layout = self.labels(data.layout, old_rank, shape.rank)
        return TensorType(self.dtype or data.dtype, shape, layout)

    def viewed(self, sample: np.ndarray, layout: str, *others: np.ndarray) -> np.ndarray:
        if others:
            self.shape = self.schema["shape"].convert_sample(others[0])
        dtype = self.dtype.numpy if self.dtype else sample.dtype
        shape = self._new_shape(sample.shape, sample.itemsize, dtype.itemsize)
        if not sample.size:  # an empty sample has room for any other extents
            self.context.resources.allowed(shape)
        return np.ndarray(shape, dtype, sample)

    def new_shapes(self, data: Batch, *others: Batch) -> np.ndarray:
        if self.given("rel_shape") or self.given("src_dims"):
            raise ValueError("these are left to `viewed`")
        shapes = data.shapes().astype(np.float64)
        shapes[:, -1:] *= data.dtype.numpy.itemsize / (self.dtype or data.dtype).numpy.itemsize
        if others or self.given("shape"):
            asked = table_of(others[0], "the shape") if others else self.column("shape")
            require(
                (asked % 1 == 0) & ((asked < 0).cumsum(axis=1) < 2),
                "the extents are not whole, or two are free",
            )
            fixed = np.where(asked > 0, asked, 1).prod(axis=1, dtype=np.float64)
            shapes = np.where(asked < 0, (shapes.prod(axis=1) / fixed)[:, np.newaxis], asked)
        require(shapes < 2**53, "an extent is too long")
        return shapes.astype(np.int64)

    def labels(self, layout: str, old_rank: int, new_rank: int) -> str:
        if self.layout is not None:
            return fitting_layout("layout", self.layout, new_rank)
        return layout if old_rank == new_rank else ""

    def _inferred_shape(self, data: TensorType, others: Sequence[TensorType]) -> PartialShape:
        if others or not self.known(*_SHAPE_ARGUMENTS):
            sources = [*others, *(value.type for value in self.node.arguments.values())]
            extents = sources[0].shape
            return PartialShape.dynamic(extents.max_size if extents.is_static else None)
        if data.shape.is_static and data.dtype is not None:
            widths = data.dtype.numpy.itemsize, (self.dtype or data.dtype).numpy.itemsize
            return PartialShape(self._new_shape(data.shape.to_shape(), *widths))
        if self.shape is not None:
            return PartialShape([max(extent, _FREE) for extent in self.shape])
        if self.rel_shape is not None or self.src_dims is not None:
            return PartialShape.dynamic(len(self.rel_shape or self.src_dims or ()))
        if self.dtype is None or not data.shape.rank:
            return data.shape
        return PartialShape([*list(data.shape)[:-1], None])

    def _new_shape(self, old: Ints, old_width: int, new_width: int) -> list[int]:
        shape = self._asked_shape(old, old_width, new_width)
        free = [axis for axis, extent in enumerate(shape) if extent < 0]
        byte_count = math.prod(old) * old_width
        unit = math.prod(extent for extent in shape if extent >= 0) * new_width
        if len(free) == 1 and byte_count % (unit or 1) == 0:
            shape[free[0]] = byte_count // unit if unit else 0
        fits = min(shape, default=0) >= 0 and math.prod(shape) * new_width == byte_count
        if not fits or len(shape) > MAX_RANK:
            name = next(filter(self.given, (*_SHAPE_ARGUMENTS, "dtype")), "shape")
            raise ValueError(f"{name!r} asks for the shape {shape}, but the input's is {list(old)}")
        return shape

    def _asked_shape(self, old: Ints, old_width: int, new_width: int) -> list[int]:
        if self.shape is not None:
            return list(self.shape)
        extents = list(old)
        if self.src_dims is not None:
            if max(self.src_dims, default=-1) >= len(old):
                raise ValueError(f"'src_dims' is {self.src_dims}, but there are {len(old)} axes")
            extents = [old[axis] if axis >= 0 else 1 for axis in self.src_dims]
        if self.rel_shape is not None:
            return self._scaled(extents, self.rel_shape)
        if extents and old_width != new_width:
            count, rest = divmod(extents[-1] * old_width, new_width)
            if rest:
                raise ValueError("the last axis does not hold a whole number of 'dtype'")
            extents[-1] = count
        return extents

    def _scaled(self, extents: list[int], shares: Floats) -> list[int]:
        if self.src_dims is None:
            adds_axis = len(shares) == len(extents) + 1 and shares[-1] < 0
            extents = [*extents, 1] if adds_axis else extents[: len(shares)]
        if len(shares) != len(extents):
            raise ValueError(f"'rel_shape' has {len(shares)} values for {len(extents)} axes")
        if max(shares, default=0) > 2**63:
            raise ValueError("'rel_shape' is too large")
        return [
            _FREE if share < 0 else int(share * extent + 0.5)
            for share, extent in zip(shares, extents, strict=True)
        ]


@register("reinterpret")
class Reinterpret(Reshape):
    """Read the same bytes as another element type. With no shape, the last axis adjusts."""

    dtype: DataType | None = argument(None, "The new element type.")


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

    def new_shapes(self, data: Batch, *others: Batch) -> np.ndarray:
        if not self.known("axes"):
            raise ValueError("the samples may lose different axes")
        return np.delete(data.shapes(), self.chosen_axes(data.ndim(), data.layout()), axis=1)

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
        shape = inserted(data.shape, self.places(rank), itertools.repeat(Dimension(1)))
        layout = None if data.layout is None else self.labels(data.layout, rank, len(shape))
        return TensorType(data.dtype, PartialShape(shape), layout)

    def viewed(self, sample: np.ndarray, layout: str, *_: np.ndarray) -> np.ndarray:
        return sample.reshape(inserted(sample.shape, self.places(sample.ndim), itertools.repeat(1)))

    def new_shapes(self, data: Batch, *others: Batch) -> np.ndarray:
        shapes = np.ones((len(data), data.ndim() + len(self.axes)), np.int64)
        shapes[:, without(range(shapes.shape[1]), self.places(data.ndim()))] = data.shapes()
        return shapes

    def labels(self, layout: str, old_rank: int, new_rank: int) -> str:
        if not self.new_axis_names:
            return "" if self.axes else layout
        if len(layout) != old_rank:
            raise ValueError("'new_axis_names' needs an input that has a layout")
        return "".join(inserted(layout, self.places(old_rank), self.new_axis_names))

    def places(self, rank: int) -> Ints:
        return numbered_axes("axes", self.axes, rank + len(self.axes))
