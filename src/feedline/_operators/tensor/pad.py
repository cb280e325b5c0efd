"""Padding at the far end of axes, by default to the largest sample of the batch."""

import numpy as np

from feedline._ir.dimension import Dimension
from feedline._ir.element_type import DataType
from feedline._ir.graph import Value
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample, SampleOperator
from feedline._operators.registry import derive, register
from feedline._operators.schema import Ints, PerSample, argument
from feedline._operators.tensor.axes import OnAxes
from feedline._operators.tensor.batchwise import BatchOperator
from feedline._operators.tensor.truncation import as_elements
from feedline._storage.tensor_list import TensorList

_LARGEST_IN_BATCH = -1


class _Padding(OnAxes, BatchOperator):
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
        least = _for_each_axis("shape", self.shape or (_LARGEST_IN_BATCH,), len(axes))
        align = _for_each_axis("align", self.align or (1,), len(axes))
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

    def run_batch(self, data: TensorList) -> TensorList:
        shapes = data.shape()
        largest = list(map(max, zip(*shapes, strict=True)))
        shared = None if self.node.arguments else self.targets(len(largest), data.layout())

        def padded(index: int) -> list[int]:
            shape = list(shapes[index])
            for axis, least, align in shared or self.targets(len(shape), data.layout()):
                least = largest[axis] if least == _LARGEST_IN_BATCH else least
                shape[axis] = _padded(shape[axis], least, align)
            return shape

        return TensorList._of(self.shape_table(self.each_sample(padded)))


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


def _for_each_axis(name: str, values: Ints, count: int) -> Ints:
    if len(values) not in (1, count):
        raise ValueError(f"{name!r} has {len(values)} values for {count} axes")
    return values * count if len(values) == 1 else values


def _padded(extent: int, least: int, align: int) -> int:
    return -(-max(extent, least) // align) * align
