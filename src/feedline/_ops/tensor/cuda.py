"""Padding, slicing and reordering on a GPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._ir.errors import SampleError
from feedline._ops.base import require
from feedline._ops.context import Context
from feedline._ops.conversion import convert
from feedline._ops.cuda import GpuStep, gpu_step, outline
from feedline._ops.evaluation import evaluate
from feedline._ops.geometry import plan
from feedline._ops.geometry.sample import FillAround, check_fill_count, padded_channel_count
from feedline._ops.geometry.slice import TakeWindow
from feedline._ops.schema import Floats, Ints
from feedline._ops.structure.cuda import move
from feedline._ops.tensor.axes import (
    as_elements,
    check_suspects,
    each_sample,
    require_allowed,
    truncate,
)
from feedline._ops.tensor.copying import strides_of
from feedline._ops.tensor.cuda_gather import Fill, bound, gather, reaches_outside, window, window_on
from feedline._ops.tensor.join import PadTo
from feedline._ops.tensor.subscript import (
    ElementExtract,
    SequenceRearrange,
    Subscript,
    Transpose,
    require_frames,
)
from feedline._storage.device_batch import DeviceSamples, DeviceWork
from feedline._storage.device_tensors import TensorListGPU


@gpu_step("element_extract")
class ExtractStep(GpuStep):
    kind = "gather"
    _operator: ElementExtract

    def launch(self, context: Context, work: DeviceWork, operands: Sequence[Any]) -> Sequence[Any]:
        (data,) = operands
        numbers, shapes, layout = self._operator.element_map, data.shape(), data.layout()
        each_sample(
            self._operator.bind(context, {}),
            lambda index: require_frames("element_map", numbers, shapes[index], layout),
        )
        owners = np.tile(np.arange(len(data)), len(numbers))
        frames = _copied_frames(work, data.samples, owners, np.repeat(numbers, len(data)))
        firsts = range(0, len(frames), len(data))
        return [TensorListGPU.owning(frames[x : x + len(data)], layout[1:]) for x in firsts]


@gpu_step("sequence_rearrange")
class RearrangeStep(GpuStep):
    kind = "gather"
    _operator: SequenceRearrange

    def launch(self, context: Context, work: DeviceWork, operands: Sequence[Any]) -> Sequence[Any]:
        operator, data = bound(self._operator, context, operands), operands[0]
        extents, layout = data.shape(), data.layout()

        def checked_order(index: int) -> Ints:
            require_frames("new_order", operator.new_order, extents[index], layout)
            return operator.new_order

        orders = each_sample(operator, checked_order)
        shapes = data.samples.shapes.copy()
        shapes[:, 0] = counts = np.array([len(order) for order in orders])
        require_allowed(context, shapes)
        owners = np.arange(len(data)).repeat(counts)
        frames = _copied_frames(work, data.samples, owners, np.concatenate(orders))
        offsets = frames.offsets[counts.cumsum() - counts]
        sequences = DeviceSamples(frames.buffer, offsets, shapes, frames.dtype)
        return [TensorListGPU.owning(sequences, layout)]


def _copied_frames(
    work: DeviceWork, sequences: DeviceSamples, owners: np.ndarray, numbers: np.ndarray
) -> DeviceSamples:
    """These frames of these samples, end to end."""
    shapes, dtype = sequences.shapes[owners, 1:], sequences.dtype
    offsets = sequences.offsets[owners] + numbers * shapes.prod(axis=1) * dtype.itemsize
    frames = work.allocate(shapes, dtype)
    move(work, DeviceSamples(sequences.buffer, offsets, shapes, dtype), frames)
    return frames


@gpu_step("pad_to")
class PadStep(GpuStep):
    kind = "gather"
    _operator: PadTo

    def launch(self, context: Context, work: DeviceWork, operands: Sequence[Any]) -> Sequence[Any]:
        data, sizes = operands[0], operands[1].as_array()
        samples = data.samples
        numbers = bound(self._operator, context, operands).column("fill_value")[:, 0]
        values = truncate(numbers, np.empty(len(numbers), samples.dtype))
        axes = window_on(samples.shapes, np.zeros_like(sizes), sizes)
        fill = Fill(values, firsts=np.arange(len(values)))
        return [gather(context, samples, axes, data.layout(), fill=fill)]


@gpu_step("take_window")
class WindowStep(GpuStep):
    kind = "gather"
    _operator: TakeWindow

    def launch(self, context: Context, work: DeviceWork, operands: Sequence[Any]) -> Sequence[Any]:
        operator, plans = self._operator, operands[1].as_array()
        samples, layout = operands[0].samples, operands[0].layout()
        origins, sizes = (plans[..., x].astype(np.int64) for x in (plan.ORIGIN, plan.SIZE))
        axes = window_on(samples.shapes, origins, sizes)
        has_border = reaches_outside(axes).any(axis=1) & sizes.all(axis=1)
        numbers = operator.fill_values or (0.0,)
        border = plan.BORDERS.get(operator.out_of_bounds_policy, plan.CONSTANT)
        if border == plan.CONSTANT:
            _require_fill_count(numbers, sizes, layout, has_border)
        else:
            require(~has_border | samples.shapes.all(axis=1), operator.nothing_to_repeat())
        dtype = operator.dtype.numpy if operator.dtype else samples.dtype
        fill = Fill(as_elements(numbers, dtype), counts=len(numbers))
        return [gather(context, samples, axes, layout, border=border, fill=fill, dtype=dtype)]


@gpu_step("fill_around")
class FillAroundStep(GpuStep):
    kind = "gather"
    _operator: FillAround

    def launch(self, context: Context, work: DeviceWork, operands: Sequence[Any]) -> Sequence[Any]:
        samples, layout = operands[0].samples, operands[0].layout()
        plans, numbers = operands[1].as_array(), self._operator.fill_values
        labels = plan.layout_of(plans[0])
        rows = plans[:, [labels.index(label) for label in layout]]
        origin, high, step = (rows[..., x] for x in (plan.ORIGIN, plan.HIGH, plan.STEP))
        before = np.where(step > 0, -origin, origin - high).clip(0).astype(np.int64)
        sizes = rows[..., plan.SIZE].astype(np.int64)
        if self._operator.pad_channels and "C" in layout:
            channels = sizes[:, layout.index("C")]
            channels[:] = list(map(padded_channel_count, channels.tolist()))
        _require_fill_count(numbers, sizes, layout, np.ones(len(sizes), np.bool_))
        values = convert(np.array(numbers), np.empty(len(numbers), samples.dtype))
        axes, fill = window_on(samples.shapes, -before, sizes), Fill(values, counts=len(values))
        return [gather(context, samples, axes, layout, fill=fill)]


def _require_fill_count(numbers: Floats, sizes: np.ndarray, layout: str, fills: np.ndarray) -> None:
    if len(numbers) > 1:
        channels = sizes[:, layout.index("C")] if "C" in layout else np.ones(len(sizes), np.int64)
        suspects = fills & (channels != len(numbers))
        check_suspects(suspects, lambda index: check_fill_count(numbers, int(channels[index])))


@gpu_step("transpose")
class TransposeStep(GpuStep):
    kind = "gather"
    _operator: Transpose

    def launch(self, context: Context, work: DeviceWork, operands: Sequence[Any]) -> Sequence[Any]:
        (data,) = operands
        shapes = data.samples.shapes
        try:
            order = self._operator.order(shapes.shape[1])
            layout = self._operator.labels(data.layout(), order)
        except ValueError as error:
            raise SampleError(0, str(error)) from None
        axes = window(shapes, strides_of(shapes))[:, list(order)]
        return [gather(context, data.samples, axes, layout)]


@gpu_step("subscript")
class SubscriptStep(GpuStep):
    kind = "gather"
    _operator: Subscript

    def launch(self, context: Context, work: DeviceWork, operands: Sequence[Any]) -> Sequence[Any]:
        try:
            shapes, layout, offsets, strides = self._operator.located(*operands)
        except (ValueError, SampleError):
            evaluate(self._operator, context, list(map(outline, operands)))  # `run` words the error
            raise
        axes = window(shapes, strides)
        return [gather(context, operands[0].samples, axes, layout, shifts=offsets)]
