"""Operators that map each level through a table."""

from typing import Any

import numpy as np

from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._native.deferred import deferred
from feedline._native.jit import Bytes, Float64Table, Int64s, Int64Table, inlined, routine
from feedline._native.memory import address_of, array_at, carve, read, write
from feedline._ops.base import Sample, SampleOperator, Stage, settled_by
from feedline._ops.conversion import convert
from feedline._ops.frames import ImageForms, plane_pairs
from feedline._ops.registry import register
from feedline._ops.schema import REQUIRED, Floats, Ints, PerSample, argument
from feedline._ops.stages import Inputs, input_of, sample_kernel
from feedline._storage.batch import Batch

cv2 = deferred("cv2")

_EQUALIZED_FORMS = ImageForms("uint8", "HW HWC CHW FHW FHWC FCHW")
_FORMS = ImageForms("uint8 int8 uint16 int16 uint32 int32 uint64 int64")
_LARGEST_KEY = 65535
_LEVELS = 256
_GREY_WEIGHTS = (0.299, 0.587, 0.114)
_CURVES = ("auto_contrast", "contrast", "solarize", "solarize_add")
_AUTO_CONTRAST, _CONTRAST, _SOLARIZE, _SOLARIZE_ADD, _EQUALIZE = range(5)
_BLOCK = 3 * _LEVELS  # whole pixels of 1 to 4 channels, and whole vectors
_CURVE_SCRATCH = 16 * _BLOCK
_NO_AMOUNTS = np.zeros((1, 1))


@register("equalize")
class Equalize(SampleOperator):
    """Flatten the histogram of each channel of a uint8 image, or of each frame."""

    def infer(self, image: TensorType) -> TensorType:
        return _EQUALIZED_FORMS.checked_type(image)

    def run(self, image: Sample) -> Sample:
        pixels, layout = _EQUALIZED_FORMS.checked(image)
        out = self.output(pixels.shape, pixels.dtype)
        for plane, result in plane_pairs(pixels, out, layout):
            for channel in range(plane.shape[2]):
                result[..., channel] = cv2.equalizeHist(plane[..., channel])
        return Sample(out, layout)

    def prepare(self, image: Batch) -> Stage | None:  # type: ignore[override]
        shapes, layout = image.shapes(), _EQUALIZED_FORMS.layout_of(image)
        call = apply_curves.with_tables(shapes, layout.index("H"), _EQUALIZE, _NO_AMOUNTS)
        scratch = _CURVE_SCRATCH * (shapes[:, -1] if layout.endswith("C") else 1)
        return Stage(call, shapes, image.dtype.numpy, layout, scratch)


@register("lookup_table")
class LookupTable(SampleOperator):
    """Replace each integer of a tensor by the value that a table has for it."""

    keys: Ints = argument((), "The integers to replace, 0 to 65535. A repeat wins.", minimum=0)
    values: Floats = argument((), "What each of the keys becomes.")
    default_value: float = argument(0.0, "What any other integer becomes.")
    dtype: DataType = argument(DataType.FLOAT, "The output's element type.")

    def check(self) -> None:
        if len(self.keys) != len(self.values):
            raise ValueError(f"there are {len(self.keys)} 'keys' but {len(self.values)} 'values'")
        if max(self.keys, default=0) > _LARGEST_KEY:
            raise ValueError(f"'keys' must be at most {_LARGEST_KEY}, not {max(self.keys)}")

    def infer(self, indices: TensorType) -> TensorType:
        return TensorType(self.dtype, _FORMS.checked_type(indices).shape, indices.layout)

    def run(self, indices: Sample) -> np.ndarray:
        array = _FORMS.checked(indices).array
        table = self.table_for(array.dtype)
        unsigned = array.view(f"u{array.itemsize}")  # so negatives are past the table
        return np.asarray(table[np.minimum(unsigned, np.uint64(len(table) - 1))])

    def prepare(self, indices: Batch) -> Stage | None:  # type: ignore[override]
        layout, table = _FORMS.layout_of(indices), self.table_for(indices.dtype.numpy)
        call = look_up.with_tables(indices.dtype.numpy.itemsize, table.view(np.uint8))
        return Stage(call, indices.shapes(), table.dtype, layout)

    @settled_by()
    def table_for(self, element: np.dtype[Any]) -> np.ndarray:
        largest = np.iinfo(element).max
        pairs = zip(self.keys, self.values, strict=True)
        entries = {key: value for key, value in pairs if key <= largest}
        table = np.full(max(entries, default=0) + 2, self.default_value)
        table[list(entries)] = list(entries.values())
        return convert(table, np.empty(len(table), self.dtype.numpy))


@register("tone_curve", public=False)
class ToneCurve(SampleOperator):
    """The automatic augmentations that map levels. Each frame has a curve of its own."""

    curve: str = argument(REQUIRED, "Which one.", choices=_CURVES)
    amount: PerSample[float] = argument(0.0, "Its factor, threshold or shift.")

    def infer(self, images: TensorType) -> TensorType:
        if images.dtype not in (None, DataType.UINT8) or images.shape.rank not in (None, 3, 4):
            raise ValueError(f"{self.curve} needs uint8 HWC or FHWC images, not {images}")
        return images

    def run(self, images: Sample) -> np.ndarray:
        pixels = images.array
        if pixels.dtype != np.uint8 or pixels.ndim not in (3, 4):
            self.infer(TensorType.of(pixels, images.layout))
        if not 1 <= pixels.shape[-1] <= 4:
            raise ValueError(f"{self.curve} needs 1 to 4 channels, not {pixels.shape[-1]}")
        out = self.output(pixels.shape, pixels.dtype)
        if pixels.size:
            shape = (-1, *pixels.shape[-3:])
            for frame, result in zip(pixels.reshape(shape), out.reshape(shape), strict=True):
                result[...] = np.clip(self._mapped(frame.astype(np.float64)) + 0.5, 0, 255)
        return out

    def prepare(self, images: Batch) -> Stage | None:  # type: ignore[override]
        shapes, amounts = images.shapes(), self.column("amount")
        self.infer(TensorType(images.dtype, PartialShape.dynamic(shapes.shape[1])))
        if not 1 <= shapes[:, -1].min() <= shapes[:, -1].max() <= 4:
            return None
        curve = _CURVES.index(self.curve)
        call = apply_curves.with_tables(shapes, shapes.shape[1] - 3, curve, amounts)
        return Stage(call, shapes, images.dtype.numpy, images.layout(), _CURVE_SCRATCH)

    def _mapped(self, frame: np.ndarray) -> np.ndarray:
        if self.curve == "solarize":
            return np.where(frame < self.amount, frame, 255 - frame)
        if self.curve == "solarize_add":
            return np.where(frame < 128, frame + self.amount, frame)
        if self.curve == "contrast":
            means = frame.mean((0, 1))
            grey = np.dot(means[:3], _GREY_WEIGHTS) if frame.shape[2] >= 3 else means[0]
            return grey + self.amount * (frame - grey)
        low, spread = frame.min((0, 1)), np.ptp(frame, (0, 1))
        return np.where(spread > 0, (frame - low) * (255 / np.maximum(spread, 1)), frame)


@inlined
def _gather(indices: Any, table: Bytes, out: Bytes, element: Any, size: int) -> None:
    entries = array_at(address_of(table), len(table) // size, element)
    results = array_at(address_of(out), len(indices), element)
    last = np.uint64(len(entries) - 1)
    for at in range(len(indices)):
        write(results, at, read(entries, min(np.uint64(read(indices, at)), last)))


@inlined
def _gather_any_size(indices: Any, table: Bytes, out: Bytes) -> None:
    if len(out) == len(indices):
        _gather(indices, table, out, np.uint8, 1)
    elif len(out) == 2 * len(indices):
        _gather(indices, table, out, np.uint16, 2)
    elif len(out) == 4 * len(indices):
        _gather(indices, table, out, np.uint32, 4)
    else:
        _gather(indices, table, out, np.uint64, 8)


@sample_kernel
def look_up(_: int, inputs: Inputs, target: Bytes, __: Bytes, size: int, table: Bytes) -> None:
    """An index has `size` bytes, and an entry as many as fill the target. The last one repeats."""
    if size == 1:
        _gather_any_size(input_of(inputs, 0, np.uint8)[0], table, target)
    elif size == 2:
        _gather_any_size(input_of(inputs, 0, np.uint16)[0], table, target)
    elif size == 4:
        _gather_any_size(input_of(inputs, 0, np.uint32)[0], table, target)
    else:
        _gather_any_size(input_of(inputs, 0, np.uint64)[0], table, target)


@inlined
def _flatten(counts: Int64s, total: int, table: Bytes) -> None:
    """The curve that equalizes a histogram."""
    darkest = 0
    while counts[darkest] == 0:
        darkest += 1
    brighter, so_far = total - counts[darkest], 0
    table[darkest] = 0 if brighter else darkest
    scale = np.float32(_LEVELS - 1) / np.float32(max(brighter, 1))
    for level in range(darkest + 1, _LEVELS):
        so_far += counts[level]
        table[level] = int(np.rint(np.float32(so_far) * scale))


@routine
def _fill_curves(
    pixels: Bytes, channels: int, curve: int, amount: float, tables: Bytes, rest: Bytes
) -> None:
    """The statistics are gathered for each place in a block, as that takes vector instructions."""
    sums, rest = carve(rest, _BLOCK, np.int64)
    lows, highs, grey = rest[:_BLOCK], rest[_BLOCK:], 0.0
    for x in range(_BLOCK):
        sums[x], lows[x], highs[x] = 0, 255, 0
    for start in range(0, len(pixels), _BLOCK):
        block = pixels[start : start + _BLOCK]
        for x in range(len(block) if curve == _CONTRAST else 0):
            sums[x] += block[x]
        for x in range(len(block) if curve == _AUTO_CONTRAST else 0):
            lows[x], highs[x] = min(lows[x], block[x]), max(highs[x], block[x])
    for x in range(_BLOCK - 1, channels - 1, -1):
        at = x - channels
        sums[at] += sums[x]
        lows[at], highs[at] = min(lows[at], lows[x]), max(highs[at], highs[x])
    for channel in range(3 if channels >= 3 else 1):
        mean = sums[channel] / (len(pixels) // channels)
        grey += mean * _GREY_WEIGHTS[channel] if channels >= 3 else mean
    for entry in range(channels * _LEVELS):
        level, low, high = float(entry % _LEVELS), lows[entry // _LEVELS], highs[entry // _LEVELS]
        if curve == _SOLARIZE:
            level = level if level < amount else 255 - level
        elif curve == _SOLARIZE_ADD:
            level += amount if level < 128 else 0
        elif curve == _CONTRAST:
            level = grey + amount * (level - grey)
        elif high > low:
            level = (level - low) * (255 / (high - low))
        tables[entry] = int(min(level + 0.5, 255) if level > 0 else 0)


@inlined
def _map_frame(
    pixels: Bytes, channels: int, curve: int, amount: float, out: Bytes, rest: Bytes
) -> None:
    tables, rest = carve(rest, channels * _LEVELS, np.uint8)
    count = len(pixels) // channels
    if curve == _EQUALIZE:
        counts, rest = carve(rest, len(tables), np.int64)
        for entry in range(len(counts)):
            counts[entry] = 0
        for pixel in range(count):
            for channel in range(channels):
                entry = channel * _LEVELS + read(pixels, pixel * channels + channel)
                write(counts, entry, read(counts, entry) + 1)
        for entry in range(0, len(tables), _LEVELS):
            _flatten(counts[entry:], count, tables[entry:])
    else:
        _fill_curves(pixels, channels, curve, amount, tables, rest)
    for pixel in range(count):
        for channel in range(channels):
            at = pixel * channels + channel
            write(out, at, read(tables, channel * _LEVELS + read(pixels, at)))


@sample_kernel
def apply_curves(
    sample: int,
    inputs: Inputs,
    target: Bytes,
    scratch: Bytes,
    shapes: Int64Table,
    rows_axis: int,
    curve: int,
    amounts: Float64Table,
) -> None:
    """With a constant count, the loops over channels are unrolled."""
    (source,), shape = input_of(inputs, 0, np.uint8), shapes[sample, rows_axis:]
    channels, amount = shape[2] if len(shape) > 2 else 1, amounts[sample % len(amounts), 0]
    size = shape[0] * shape[1] * channels
    for start in range(0, len(source), max(size, 1)):
        pixels, out = source[start : start + size], target[start:]
        if channels == 1:
            _map_frame(pixels, 1, curve, amount, out, scratch)
        elif channels == 3:
            _map_frame(pixels, 3, curve, amount, out, scratch)
        else:
            _map_frame(pixels, channels, curve, amount, out, scratch)
