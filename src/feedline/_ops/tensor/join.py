"""Operators that make a tensor larger: joining, padding and `one_hot`."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np

from feedline._ir.graph import Value
from feedline._ir.shape import Dimension, PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._native.jit import Bytes, Float64s, Int64s, kernel
from feedline._native.memory import address_of, read
from feedline._ops.base import Operator, Sample, SampleOperator, Stage
from feedline._ops.registry import derive, register
from feedline._ops.schema import REQUIRED, Ints, PerSample, argument
from feedline._ops.tensor.axes import (
    OnAxes,
    Stackable,
    agreed_form,
    as_elements,
    each_sample,
    inserted,
    labelled_axes,
    numbered_axes,
    per_axis,
    require_allowed,
    without,
)
from feedline._ops.tensor.copying import copying, end_to_end, gathered, move_bytes, move_runs
from feedline._storage.batch import BYTE, Batch, allocate

_LARGEST_IN_BATCH = -1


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
        forms = [(x.dtype, x.shape.rank, x.layout) for x in inputs]
        dtype, rank, layout = agreed_form("inputs", forms)
        if rank is None:
            return TensorType(dtype)
        shapes = [x.shape.merge(PartialShape.dynamic(rank)) for x in inputs]
        return self.joined_type(shapes, layout).merge(TensorType(dtype))

    def run(self, *inputs: Sample) -> Sample:
        forms = [(x.array.dtype, x.array.ndim - self.batch_axes, x.layout) for x in inputs]
        dtype, rank, layout = agreed_form("inputs", forms)
        axis, parts = self.joined_axis(rank, layout), [each.array for each in inputs]
        if isinstance(self, Stack):
            widened = (*(slice(None),) * (self.batch_axes + axis), None)
            parts = [part[widened] for part in parts]
        shapes = [part.shape[self.batch_axes :] for part in parts]
        rest = without(shapes[0], [axis])
        for shape in shapes:
            if without(shape, [axis]) != rest:
                shown = f"{list(shapes[0])} and {list(shape)}"
                raise ValueError(f"the shapes {shown} may differ only along 'axis', {axis}")
        total = sum(shape[axis] for shape in shapes)
        out = self.output(inserted(rest, (axis,), [total]), dtype)
        np.concatenate(parts, self.batch_axes + axis, out)
        return Sample(out, self._labels(layout, rank))

    def prepare(self, *inputs: Batch) -> Stage | None:
        _, rank, layout = agreed_form("inputs", [(x.dtype, x.ndim(), x.layout()) for x in inputs])
        axis, extents = self.joined_axis(rank, layout), np.array([x.shapes() for x in inputs])
        if isinstance(self, Stack):
            extents = np.insert(extents, axis, 1, axis=2)
        shapes, places, lengths = extents[0].copy(), np.zeros_like(extents), extents[..., axis]
        if not ((extents == shapes) | (np.arange(shapes.shape[1]) == axis)).all():
            return None
        shapes[:, axis], places[..., axis] = lengths.sum(axis=0), lengths.cumsum(axis=0) - lengths
        layout, numbers = self._labels(layout, rank), np.arange(len(inputs))[:, np.newaxis]
        return copying(
            inputs[0],
            shapes,
            layout,
            count=len(inputs),
            inputs=numbers,
            extents=extents,
            places=places,
        )

    def joined_axis(self, rank: int, layout: str = "") -> int:
        raise NotImplementedError

    def _labels(self, layout: str, rank: int) -> str:
        return layout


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
        axis = self.joined_axis(rank, layout or "")
        rest = functools.reduce(
            PartialShape.merge, (PartialShape(without(x, [axis])) for x in shapes)
        )
        bounds = [shape[axis].max_length for shape in shapes]
        most = -1 if None in bounds else sum(filter(None, bounds))
        total = Dimension(sum(shape[axis].min_length for shape in shapes), most)
        return TensorType(None, PartialShape(inserted(rest, (axis,), [total])), layout)

    def joined_axis(self, rank: int, layout: str = "") -> int:
        if self.axis_name:
            return labelled_axes("axis_name", self.axis_name, layout)[0]
        return numbered_axes("axis", [self.axis], rank)[0]


@register("stack")
class Stack(_Join):
    """Join tensors of one shape along a new axis. The layout is kept if that axis has a label."""

    def joined_type(self, shapes: Sequence[PartialShape], layout: str | None) -> TensorType:
        shape = functools.reduce(PartialShape.merge, shapes)
        stacked = inserted(shape, (self.joined_axis(len(shape)),), [Dimension(len(shapes))])
        if layout is not None or not self.axis_name:
            layout = self._labels(layout or "", len(shape))
        return TensorType(None, PartialShape(stacked), layout)

    def joined_axis(self, rank: int, layout: str = "") -> int:
        return numbered_axes("axis", [self.axis], rank + 1)[0]

    def _labels(self, layout: str, rank: int) -> str:
        if not self.axis_name:
            return ""
        if len(layout) != rank:
            raise ValueError("'axis_name' needs inputs that have a layout")
        return "".join(inserted(layout, (self.joined_axis(rank),), self.axis_name))


class _Padding(OnAxes):
    axes: PerSample[Ints | None] = argument(None, "The axes to pad. All, if none are chosen.")
    shape: PerSample[Ints] = argument(
        (), "The least extent on each of them. -1 is the largest in the batch.", minimum=-1
    )
    align: PerSample[Ints] = argument(
        (), "What each extent becomes a multiple of: one value, or one an axis.", minimum=1
    )

    def targets(self, rank: int, layout: str) -> list[tuple[int, int, int]]:
        """Each padded axis, with its least extent and its alignment."""
        axes = self.chosen_axes(rank, layout) or range(rank)
        least = per_axis("shape", self.shape or (_LARGEST_IN_BATCH,), len(axes), "padded")
        align = per_axis("align", self.align or (1,), len(axes), "padded")
        return list(zip(axes, least, align, strict=True))


@register("pad")
class Pad(_Padding):
    """Add fill values after the data, up to a least shape or the largest in the batch."""

    fill_value: PerSample[float] = argument(0.0, "What to pad with.")

    def infer(self, data: TensorType) -> TensorType:
        if self.known_axes(data) is None or not self.known("shape", "align"):
            return TensorType(data.dtype, PartialShape.dynamic(data.shape.rank), data.layout)
        shape = list(data.shape)
        for axis, least, align in self.targets(len(shape), data.layout or ""):
            low, high = shape[axis].min_length, shape[axis].max_length
            most = -1 if high is None else _padded(high, least, align)
            shape[axis] = Dimension(_padded(low, least, align), most)
        return TensorType(data.dtype, PartialShape(shape), data.layout)

    def lower(self) -> Value:
        node, (data,) = self.node, self.node.inputs
        attributes, arguments = dict(node.attributes), dict(node.arguments)
        fill = {"fill_value": arguments.pop("fill_value")} if "fill_value" in arguments else {}
        value = attributes.pop("fill_value", None)
        shapes = derive(node, "padded_shape", data, device="cpu", arguments=arguments, **attributes)
        return derive(node, "pad_to", data, shapes, arguments=fill, fill_value=value)


@register("padded_shape", public=False)
class PaddedShape(_Padding):
    """The part of padding that has to see the whole batch."""

    reads_data = False

    def infer(self, data: TensorType) -> TensorType:
        return TensorType(DataType.INT64, PartialShape([data.shape.rank]), "")

    def run_batch(self, data: Batch) -> Batch:
        shapes = data.shapes().astype(np.float64)  # so that no wish overflows
        largest = shapes.max(axis=0)

        def pad(rows: int | slice, targets: Iterable[tuple[int, Any, Any]]) -> None:
            for axis, least, align in targets:
                least = np.where(least == _LARGEST_IN_BATCH, largest[axis], least)
                shapes[rows, axis] = np.ceil(np.maximum(shapes[rows, axis], least) / align) * align

        rank, layout = data.ndim(), data.layout()
        if self.known("axes", "align") and all(x.is_dense_tensor() for x in self._fed.values()):
            if self._fed:  # a column of extents stands where one extent would
                self.shape = cast(Ints, tuple(self.column("shape").T))
            pad(slice(None), self.targets(rank, layout))
        else:
            each_sample(self, lambda index: pad(index, self.targets(rank, layout)))
        require_allowed(self.context, shapes)
        return Batch(shapes.astype(np.int64, "C"))


@register("pad_to", public=False)
class PadTo(SampleOperator):
    """Pad each sample to the shape that the second input has."""

    arity = (2, 2)

    fill_value: PerSample[float] = argument(0.0, "What to pad with.")

    def infer(self, data: TensorType, _: TensorType) -> TensorType:
        return TensorType(data.dtype, PartialShape.dynamic(data.shape.rank), data.layout)

    def run(self, data: Sample, shape: Sample) -> np.ndarray:
        values = data.array
        out = self.output(shape.array.tolist(), values.dtype)
        inside = tuple(map(slice, values.shape))
        out[inside] = values
        if out.size > values.size:
            fill = as_elements((self.fill_value,), out.dtype)[0]
            for axis, extent in enumerate(values.shape):
                out[(*inside[:axis], slice(extent, None))] = fill
        return out

    def prepare(self, data: Batch, shapes: Batch) -> Stage | None:
        table, extents = shapes.as_array(), data.shapes()
        if not self.known("fill_value") or (table < extents).any():
            return None
        fills = as_elements((self.fill_value,), data.dtype.numpy)
        return copying(data, table, data.layout(), extents=extents, fills=fills)


def _padded(extent: int, least: int, align: int) -> int:
    return -(-max(extent, least) // align) * align


@register("one_hot")
class OneHot(Operator):
    """Add an axis of classes, and mark on it the class that each element names.

    If every sample has one element and 'axis' is not given, that axis is the only one.
    """

    num_classes: int = argument(REQUIRED, "The extent of the new axis.", minimum=1)
    axis: int = argument(-1, "Where the new axis goes. -1 puts it last.", minimum=-1)
    axis_name: str | None = argument(None, "Its label. Without one, the output has no layout.")
    on_value: float = argument(1.0, "The value of the named class.")
    off_value: float = argument(0.0, "The value of the others.")
    dtype: DataType = argument(DataType.FLOAT, "The output's element type.")

    def check(self) -> None:
        if self.axis_name is not None and len(self.axis_name) != 1:
            raise ValueError(f"'axis_name' must be one label, not {self.axis_name!r}")

    def infer(self, classes: TensorType) -> TensorType:
        shape = classes.shape
        may_be_scalar = not self.given("axis") and all(
            1 in x for x in (shape if shape.rank else ())
        )
        if shape.rank is None or (may_be_scalar and shape.is_dynamic):
            return TensorType(self.dtype, layout=None if self.axis_name else "")
        extents = [] if may_be_scalar else list(shape)
        rank = len(extents)
        is_known = classes.layout is not None or not self.axis_name
        layout = self._labels(classes.layout or "", rank) if is_known else None
        widened = inserted(extents, (self._place(rank),), [Dimension(self.num_classes)])
        return TensorType(self.dtype, PartialShape(widened), layout)

    def run_batch(self, classes: Batch) -> Batch:
        shapes, pool, dtype = classes.shapes(), self.context.resources.pool, self.dtype.numpy
        if not self.given("axis") and (shapes == 1).all():
            shapes = shapes[:, :0]
        axis, layout = self._place(shapes.shape[1]), self._labels(classes.layout(), shapes.shape[1])
        table = np.insert(shapes.astype(np.float64), axis, self.num_classes, axis=1)
        require_allowed(self.context, table)
        batch = allocate(pool.empty, table.astype(np.int64, "C"), dtype)
        mark_classes(
            end_to_end(gathered(pool, classes)).astype(np.float64),
            shapes[:, :axis].prod(axis=1),
            shapes[:, axis:].prod(axis=1),
            self.num_classes,
            as_elements((self.off_value, self.on_value), dtype).view(BYTE),
            end_to_end(batch).view(BYTE),
        )
        return Batch(batch, layout)

    def _place(self, rank: int) -> int:
        if self.axis > rank:
            raise ValueError(f"'axis' is {self.axis}, but the output has {rank + 1} axes")
        return rank if self.axis == -1 else self.axis

    def _labels(self, layout: str, rank: int) -> str:
        if not self.axis_name:
            return ""
        if len(layout) < rank:
            raise ValueError("'axis_name' needs an input that has a layout")
        return "".join(inserted(layout[:rank], (self._place(rank),), self.axis_name))


@kernel(nogil=True)
def mark_classes(
    classes: Float64s, outers: Int64s, inners: Int64s, count: int, levels: Bytes, target: Bytes
) -> None:
    """Samples lie end to end, as (outer, count, inner). A class out of range marks nothing."""
    out, off, size, first = address_of(target), address_of(levels), len(levels) // 2, 0
    for sample in range(len(outers)):
        inner, total = inners[sample], outers[sample] * inners[sample] * count
        if total:
            move_runs(out, size, off, 0, total, size)
        for _ in range(outers[sample]):
            for at in range(inner):
                named = read(classes, first + at)
                if -1 < named < count:
                    move_bytes(out + (int(named) * inner + at) * size, off + size, size)
            out, first = out + count * inner * size, first + inner
