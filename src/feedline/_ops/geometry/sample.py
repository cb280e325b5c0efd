"""The primitives that carry plans out: sampling, filling around a window, and normalizing."""

from collections.abc import Sequence, Sized
from typing import Any, ClassVar

import numpy as np

from feedline._ir.graph import Value
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._native import recording
from feedline._ops.arithmetic.kernels import conversion
from feedline._ops.base import Operator, Sample, SampleOperator, Stage, settled_by
from feedline._ops.conversion import convert
from feedline._ops.geometry import axis_filter, image_kernel, plan
from feedline._ops.geometry.axis_filter import FLOAT, TERMS, filter_curve
from feedline._ops.geometry.image_kernel import SLOTS
from feedline._ops.pasting.paste import placing
from feedline._ops.registry import register
from feedline._ops.schema import Floats, PerSample, argument
from feedline._ops.tensor.copying import strides_of
from feedline._storage.batch import Batch

RENDERED_TYPES = (DataType.UINT8, DataType.FLOAT16, DataType.FLOAT)
_LEAST_STREAMED = 256 << 10  # bytes a sample; smaller outputs may still be in cache when read
IDENTITY_TERMS = np.array([[[0] * SLOTS, [1] * SLOTS, [0] * SLOTS]], np.float32)
_NO_TERMS = np.empty((1, 0, 0), np.float32)


@register("sample", public=False)
class Sampler(SampleOperator):
    arity, replays = (2, 2), True
    filters_channels: ClassVar[bool] = False

    dtype: DataType | None = argument(None, "The output's element type, if not the input's.")
    resamples: bool = argument(False, "Whether the plan can be more than a crop and flips.")

    def infer(self, image: TensorType, plans: TensorType) -> TensorType:
        rank = plans.shape[0].get_length() if plans.shape.is_static else None
        return TensorType(
            self.dtype or image.dtype, PartialShape.dynamic(rank), image.layout or None
        )

    def run(self, image: Sample, plans: Sample) -> Sample:
        rows, pixels = plans.array, image.array
        out = self.output(plan.shape_of(rows), self.dtype.numpy if self.dtype else pixels.dtype)
        if out.size:
            # Copies first, then the strongest shrinking, so that later axes have the least to do.
            growth = rows[:, plan.SIZE] / pixels.shape
            for axis in np.lexsort((growth, rows[:, plan.RADIUS] > 0)).tolist():
                pixels = self._along(pixels, axis, rows[axis])
            if not self.resamples and pixels.dtype.kind == "f" and out.dtype.kind in "iu":
                pixels = np.trunc(pixels)  # as DALI's crop does, unlike its cast and resize
            convert(pixels, out)
        return Sample(out, plan.layout_of(rows))

    def prepare(self, image: Batch, plans: Batch) -> Stage | None:
        rows = plans.as_array()
        stage = None if self.filters_channels else _rendering(image, rows, self, None)
        return stage or _any_tensor(image, rows, self, None)

    def _along(self, pixels: np.ndarray, axis: int, row: np.ndarray) -> np.ndarray:
        if row[plan.RADIUS]:
            return self._filtered(pixels, axis, row)
        if row[plan.FILTER] == plan.COPY:
            origin, step, size = int(row[plan.ORIGIN]), int(row[plan.STEP]), int(row[plan.SIZE])
            start = min(origin, origin + step * size)
            window = pixels[(slice(None),) * axis + (slice(start, start + size),)]
            return window if step > 0 else np.flip(window, axis)
        return pixels.take(_held(np.floor(_centres(row)), row), axis)

    def _filtered(self, pixels: np.ndarray, axis: int, row: np.ndarray) -> np.ndarray:
        kind, radius = int(row[plan.FILTER]), row[plan.RADIUS]
        centres = _centres(row)[:, np.newaxis]
        taps = np.floor(centres - 0.5 - radius) + 1 + np.arange(np.ceil(2 * radius))
        reach = np.abs(taps + 0.5 - centres) / radius
        curve = filter_curve(kind, reach * plan.FILTER_SUPPORT[kind])
        weights = np.where(reach < 1 - plan.EDGE_OF_SUPPORT, curve, 0)
        weights /= weights.sum(1, keepdims=True)
        lines = np.moveaxis(pixels, axis, -1)
        total = np.zeros((*lines.shape[:-1], len(centres)))
        with np.errstate(all="ignore"):
            for sources, shares in zip(_held(taps, row).T, weights.T, strict=True):
                # An infinite pixel with no weight must not turn the sum into NaN.
                np.add(total, lines[..., sources] * shares, out=total, where=shares != 0)
        return np.moveaxis(total, -1, axis)


def _centres(row: np.ndarray) -> np.ndarray:
    return row[plan.ORIGIN] + (np.arange(row[plan.SIZE]) + 0.5) * row[plan.STEP]


def _held(positions: np.ndarray, row: np.ndarray) -> np.ndarray:
    return np.clip(positions, row[plan.LOW], row[plan.HIGH] - 1).astype(np.intp)


def padded_channel_count(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def check_fill_count(values: Sized, channels: int) -> None:
    if len(values) > 1 and len(values) != channels:
        raise ValueError(f"'fill_values' has {len(values)} values for {channels} channels")


def fill_channels(out: np.ndarray, layout: str, values: np.ndarray) -> None:
    """With one value, or one a channel."""
    check_fill_count(values, out.shape[layout.index("C")] if "C" in layout else 1)
    out[...] = values.reshape([len(values) if label == "C" else 1 for label in layout])


@register("fill_around", public=False)
class FillAround(SampleOperator):
    """Place the part of a window that lay inside the image in the whole window."""

    arity = (2, 2)

    fill_values: Floats = argument((0.0,), "One value, or one for each output channel.")
    pad_channels: bool = argument(False, "Whether to add channels up to a power of two.")

    def infer(self, inside: TensorType, _: TensorType) -> TensorType:
        return TensorType(inside.dtype, PartialShape.dynamic(inside.shape.rank), inside.layout)

    def run(self, inside: Sample, window: Sample) -> np.ndarray:
        (starts,), (shape,) = self._placed(window.array[np.newaxis], inside.layout)
        out = self.output(shape.tolist(), inside.array.dtype)
        values = np.array(self.fill_values)
        fill_channels(out, inside.layout, convert(values, np.empty(len(values), out.dtype)))
        out[tuple(map(slice, starts, starts + inside.array.shape))] = inside.array
        return out

    def prepare(self, inside: Batch, windows: Batch) -> Stage | None:
        starts, shapes = self._placed(windows.as_array(), inside.layout())
        return placing(inside, starts, shapes, self.fill_values, inside.layout())

    def _placed(self, windows: np.ndarray, layout: str) -> tuple[np.ndarray, np.ndarray]:
        """Where each image starts in its window, and the window's shape."""
        rows = windows[:, list(map(plan.layout_of(windows[0]).index, layout))]
        origins, shapes = rows[..., plan.ORIGIN], rows[..., plan.SIZE].astype(np.int64, "C")
        before = np.where(rows[..., plan.STEP] > 0, -origins, origins - rows[..., plan.HIGH])
        if self.pad_channels and "C" in layout:
            channels = shapes[:, layout.index("C")]
            channels[:] = 1 << np.frexp(np.maximum(channels - 1, 0))[1].astype(np.int64)
        return np.maximum(before, 0).astype(np.int64), shapes


class NormalizeArguments(Operator):
    mean: PerSample[Floats] = argument((0.0,), "What to subtract: one value, or one a channel.")
    std: PerSample[Floats] = argument((1.0,), "What to divide by: one value, or one a channel.")
    scale: float = argument(1.0, "A factor, applied after the division.")
    shift: float = argument(0.0, "A term, added last.")
    dtype: DataType = argument(
        DataType.FLOAT,
        "The output's element type.",
        choices=[DataType.FLOAT, DataType.FLOAT16, DataType.INT8, DataType.UINT8],
    )
    output_layout: str = argument("CHW", "The order of the output's axes. Empty keeps the order.")
    pad_output: bool = argument(
        False, "Add channels up to a power of two. They hold 0, unless the crop pads too."
    )

    def axis_order(self, layout: str) -> list[int]:
        wanted = self.output_layout or layout
        if sorted(wanted) != sorted(layout):
            raise ValueError(f"'output_layout' is {wanted!r}, which is no reordering of {layout!r}")
        return [layout.index(label) for label in wanted]

    def checked_columns(self, channels: int | None) -> tuple[np.ndarray, np.ndarray]:
        """The means and deviations, if they suit an image of so many channels."""
        mean, std = self._by_channel("mean", channels), self._by_channel("std", channels)
        if channels is not None and not std.all():
            raise ValueError("'std' must not be zero")
        return mean, std

    def _by_channel(self, name: str, channels: int | None) -> np.ndarray:
        table = self.column(name)
        count = table.shape[1]
        if channels is None or count in (1, channels):
            return table
        if self.pad_output and count == padded_channel_count(channels):
            return table[:, :channels]
        raise ValueError(f"{name!r} has {count} values for {channels} channels")

    def normalized_type(self, image: TensorType) -> TensorType:
        if not image.layout:
            return TensorType(
                self.dtype, PartialShape.dynamic(image.shape.rank), self.output_layout or None
            )
        channels = image.extent("C") if "C" in image.layout else PartialShape([1])[0]
        self.checked_columns(channels.get_length() if channels.is_static else None)
        shape = PartialShape([image.shape[axis] for axis in self.axis_order(image.layout)])
        return TensorType(self.dtype, shape, self.output_layout or image.layout)


@register("normalize_channels", public=False)
class NormalizeChannels(NormalizeArguments, SampleOperator):
    absorbs, replays = "sample", True

    def prepare(self, image: Batch, plans: Batch | None = None) -> Stage | None:
        if not (plans and self.known("mean", "std")):
            recording.give_up()
        rows = plans.as_array() if plans else plan.whole_plans(image.shapes(), image.layout())
        work = image, rows, self.absorbed, self
        return _rendering(*work) or _any_tensor(*work)

    @settled_by("mean", "std")
    def coefficients(self, channels: int, level: float = 1) -> np.ndarray:
        """For each sample or for all, the terms of each channel, for pixels in units of `level`."""
        mean, std = np.broadcast_arrays(*self.checked_columns(channels))
        table = np.zeros((len(mean), TERMS, max(channels, SLOTS)), np.float32)
        for row, term in enumerate((mean / level, self.scale / std * level, self.shift)):
            table[:, row, :channels] = term
        return table

    def infer(self, image: TensorType) -> TensorType:
        return self.normalized_type(image)

    def run(self, image: Sample) -> Sample:
        pixels = image.array.transpose(self.axis_order(image.layout))
        layout = self.output_layout or image.layout
        mean, std = self.checked_columns(pixels.shape[layout.index("C")] if "C" in layout else 1)

        def by_channel(values: np.ndarray) -> np.ndarray:
            return values.astype(np.float32).reshape([-1 if x == "C" else 1 for x in layout])

        out = self.output(pixels.shape, self.dtype.numpy)
        work = out if out.dtype == np.float32 else np.empty(out.shape, np.float32)
        with np.errstate(all="ignore"):
            np.subtract(pixels, by_channel(mean), out=work, dtype=np.float32)
            work *= by_channel(self.scale / std)
            work += np.float32(self.shift)
        return Sample(out if work is out else convert(work, out), layout)


def operand_for(operands: Sequence[Any], parameter: Value) -> Any:
    return operands[parameter.node.attributes["position"]]


def _rendering(
    image: Batch, plans: np.ndarray, sampler: Sampler | None, normalizer: NormalizeChannels | None
) -> Stage | None:
    """The image kernel takes 8-bit interleaved pixels, and writes them in the common forms."""
    last = normalizer or sampler
    assert last is not None
    sampled = sampler and sampler.dtype
    element = normalizer.dtype if normalizer else sampled or DataType.UINT8
    layout = (normalizer and normalizer.output_layout) or "HWC"
    is_usual = sampled in (None, DataType.UINT8, DataType.FLOAT) and element in RENDERED_TYPES
    is_usual &= image.dtype is DataType.UINT8 and plan.layout_of(plans[0]) == "HWC"
    if not is_usual or layout not in ("HWC", "CHW"):
        return None
    streams = last.ends_chain and (last.node.types[0].max_bytes or 0) >= _LEAST_STREAMED
    rounds, sources = sampled is not DataType.FLOAT, image.shapes()
    form = np.array([element.numpy.itemsize, layout == "CHW", rounds, bool(normalizer), streams])
    shapes, scratch = np.empty_like(sources), np.empty(len(sources), np.int64)
    channels = image_kernel.measure(sources, plans, form, shapes, scratch)
    if not channels:
        return None
    terms = normalizer.coefficients(channels) if normalizer else IDENTITY_TERMS
    call = image_kernel.render_image.with_tables(sources, plans, terms, form)
    return Stage(call, shapes, element.numpy, layout, scratch, takes_bands=True)


def _any_tensor(
    image: Batch, plans: np.ndarray, sampler: Sampler | None, normalizer: NormalizeChannels | None
) -> Stage | None:
    """The general kernel copies any type, and computes with those that float32 holds exactly."""
    recording.give_up()
    source, layout, rank = image.dtype.numpy, plan.layout_of(plans[0]), image.ndim()
    sampled = sampler.dtype.numpy if sampler and sampler.dtype else source
    order, dtype, terms = list(range(rank)), sampled, _NO_TERMS
    if normalizer:
        order, layout = normalizer.axis_order(layout), normalizer.output_layout or layout
        dtype = normalizer.dtype.numpy
    if not 0 < rank == len(order) == plans.shape[1] <= axis_filter.MOST_AXES:
        return None
    plans, sources = plans.take(order, 1), image.shapes()
    shapes, filters = plans[..., plan.SIZE].astype(np.int64), plans[..., plan.RADIUS].max(0)
    changes = filters.any() or sampled != source
    if changes and not np.can_cast(source, FLOAT) and (filters.any() or sampled != FLOAT):
        return None
    computes, rounded = changes or bool(normalizer), sampled if changes else FLOAT
    chain = (source, FLOAT, rounded, FLOAT, dtype) if computes else (source,) * 3
    conversions = np.array(list(map(conversion, chain, chain[1:])))
    truncates = source.kind == "f" and sampled.kind in "iu" and not (sampler and sampler.resamples)
    by_frame = rank > 1 and layout.startswith("F") and not filters[0]
    channel_axis = layout.find("C") - by_frame if "C" in layout else -1
    form = np.array([computes, truncates, channel_axis, by_frame], np.int64)
    scratch = np.empty(len(plans), np.int64)
    if not axis_filter.measure_tensors(plans, sources.take(order, 1), form, conversions, scratch):
        return None
    if normalizer:
        counts = set(shapes[:, layout.index("C")].tolist()) if "C" in layout else {1}
        # Every count is checked, and the terms for the most channels serve for fewer.
        terms = list(map(normalizer.coefficients, sorted(counts)))[-1]
    strides = strides_of(sources).take(order, 1) * source.itemsize
    call = axis_filter.render_tensor.with_tables(plans, strides, terms, form, conversions)
    return Stage(call, shapes, dtype, layout, scratch)
