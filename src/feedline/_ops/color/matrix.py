"""Colour as affine matrices: their coefficients, and the primitive that applies several in turn.

The kernel takes 16 pixels at a time, which stay in registers through every matrix.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._native import vector
from feedline._native.jit import (
    Bytes,
    Float32s,
    Float64s,
    Float64Table,
    Int64Table,
    inlined,
    kernel,
)
from feedline._native.memory import ALIGNMENT, address_of, array_at, carve, read
from feedline._native.vector import Vector
from feedline._ops.arithmetic.kernels import conversion, convert_at, keeps_type, sizes_of
from feedline._ops.base import Operator, Sample, Stage, is_sequence, settled_by
from feedline._ops.conversion import convert, rounded_levels
from feedline._ops.frames import (
    FrameOperator,
    FrameRows,
    ImageForms,
    frame_counts,
    require_channels,
    split,
)
from feedline._ops.registry import register
from feedline._ops.schema import REQUIRED, PerSample, argument
from feedline._ops.stages import Inputs, input_of, sample_kernel
from feedline._storage.batch import BYTE, Batch

# A row of coefficients holds a 3 x 4 affine matrix, then two terms that every channel gets. Those
# are in units that depend on element types, which may be unknown until the pixels arrive.
MATRIX_SIZE = 12
MID_GREYS = 12  # in units of the input's middle level
FULL_RANGES = 13  # in units of the output's largest level
ROW_SIZE = 14

ELEMENTS = (DataType.UINT8, DataType.INT16, DataType.INT32, DataType.FLOAT16, DataType.FLOAT)

_LAYOUTS = "HWC FHWC DHWC FDHWC"
_ANY_LEVELS = ImageForms("uint8 int16 int32 float16 float32", _LAYOUTS)
_BYTE_LEVELS = ImageForms("uint8", _LAYOUTS)

_FACTORS = "brightness brightness_shift contrast contrast_center hue saturation value"
_MID_GREY, _FULL_RANGE, _MIXES, _ROUNDS = range(4)  # the columns of a stage's settings
_FLOAT = np.dtype(np.float32)
_LANES = 16
_TRIPLES = 3 * _LANES

_first = vector.shuffler(lambda _: range(0, _TRIPLES, 3))
_second = vector.shuffler(lambda _: range(1, _TRIPLES, 3))
_third = vector.shuffler(lambda _: range(2, _TRIPLES, 3))
_interleave = vector.shuffler(lambda _: [n % 3 * _LANES + n // 3 for n in range(_TRIPLES)])

_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])


def _in_rgb(yiq_matrix: list[list[int]] | np.ndarray) -> np.ndarray:
    """Rounded, as the last bits follow the CPU, and a kernel's digest covers its constants."""
    matrix = (np.linalg.inv(_TO_YIQ) @ yiq_matrix @ _TO_YIQ).round(12)
    return np.pad(matrix, [(0, 0), (0, 1)]).ravel()


IDENTITY = np.eye(3, 4).ravel()
CHROMA = _in_rgb(np.diag([0, 1, 1]))
TURNED_CHROMA = _in_rgb([[0, 0, 0], [0, 0, 1], [0, -1, 0]])


class BrightnessArgument(Operator):
    brightness: PerSample[float] = argument(1.0, "A factor for every level; 0 gives black.")


class ShiftArgument(Operator):
    brightness_shift: PerSample[float] = argument(
        0.0, "A term added last. 1 is the output type's largest value, or 1.0 for floats."
    )


class ContrastArgument(Operator):
    contrast: PerSample[float] = argument(
        1.0, "A factor for the distance from mid grey; 0 gives a flat image."
    )


class CenterArgument(Operator):
    contrast_center: PerSample[float | None] = argument(
        None, "The level that stays put. By default half the input type's range; 0.5 for floats."
    )


class HueArgument(Operator):
    hue: PerSample[float] = argument(0.0, "How far to turn the hue, in degrees.")


class SaturationArgument(Operator):
    saturation: PerSample[float] = argument(1.0, "A factor for the chroma; 0 gives grey.")


class ValueArgument(Operator):
    value: PerSample[float] = argument(1.0, "A factor for all three channels.")


@register("color_coefficients", public=False)
class ColorCoefficients(
    BrightnessArgument,
    ShiftArgument,
    ContrastArgument,
    CenterArgument,
    HueArgument,
    SaturationArgument,
    ValueArgument,
    FrameRows,
):
    arity = (0, 0)

    def infer(self) -> TensorType:
        layouts = [value.type.layout for value in self.node.arguments.values()]
        if any(map(is_sequence, layouts)):
            return TensorType(DataType.FLOAT64, PartialShape([None, ROW_SIZE]), "F*")
        if None in layouts:
            return TensorType(DataType.FLOAT64)
        return TensorType(DataType.FLOAT64, PartialShape([ROW_SIZE]), "")

    @property
    def replays(self) -> bool:
        return self.node.types[0].shape.is_static

    def run_batch(self) -> Batch:
        counts = frame_counts(list(self._fed.values()))
        if counts is None:
            return Batch(self._rows(self.context.tick.size), "")
        with self.by_frame(counts) as framewise:
            rows = framewise._rows(int(counts.sum()))
        return split(rows, np.column_stack([counts, np.full_like(counts, ROW_SIZE)]), "F*")

    def _rows(self, count: int) -> np.ndarray:
        factors, rows = self._fixed_factors().repeat(count, 0), np.empty((count, ROW_SIZE))
        for name in self._fed:
            set_factor(self.column(name), _FACTORS.split().index(name), factors)
        fill_coefficients(factors, self.given("contrast_center"), rows)
        return rows

    @settled_by()
    def _fixed_factors(self) -> np.ndarray:
        return np.array([[getattr(self, name) or 0.0 for name in _FACTORS.split()]])


@kernel()
def set_factor(column: Float64Table, factor: int, factors: Float64Table) -> None:
    for sample in range(len(factors)):
        factors[sample, factor] = column[sample, 0]


@kernel()
def fill_coefficients(factors: Float64Table, has_centre: bool, rows: Float64Table) -> None:
    for sample in range(len(rows)):
        row = rows[sample]
        brightness, shift, contrast, centre, hue, saturation, value = factors[sample]
        angle, grey_share = math.radians(hue), brightness * (1 - contrast)
        kept, turned = saturation * math.cos(angle) - 1, saturation * math.sin(angle)
        for entry in range(MATRIX_SIZE):
            mixed = IDENTITY[entry] + kept * CHROMA[entry] + turned * TURNED_CHROMA[entry]
            is_centre = has_centre and entry % 4 == 3
            row[entry] = grey_share * centre if is_centre else brightness * contrast * value * mixed
        row[MID_GREYS], row[FULL_RANGES] = 0 if has_centre else grey_share, shift


class ColorStage(NamedTuple):
    """What is fixed about one matrix. Its result is rounded and clamped to its type."""

    dtype: DataType | None = None
    """The result's element type, if it is not the input's."""
    channels: tuple[int, int] | None = None
    """How many it reads and writes, or None if it scales any number of them alike."""
    needs_bytes: bool = False

    @property
    def forms(self) -> ImageForms:
        return _BYTE_LEVELS if self.needs_bytes else _ANY_LEVELS

    def infer(self, image: TensorType) -> TensorType:
        image = self.forms.checked_type(image)
        shape = image.shape
        if self.channels and shape.rank:
            require_channels(image, self.channels[0])
            shape = PartialShape([*list(shape)[:-1], self.channels[1]])
        return TensorType(self.dtype or image.dtype, shape, image.layout)

    def units(self, source: np.dtype[Any]) -> tuple[float, float]:
        """The input's mid grey and the output's full range."""
        target = self.dtype.numpy if self.dtype else source
        full_range = 1 if target.kind == "f" else np.iinfo(target).max
        if source.kind == "f":
            return 0.5, full_range
        # The operators that mix channels take integers of any width to hold 8-bit levels.
        return 128 if self.channels else np.iinfo(source).max // 2 + 1, full_range

    @np.errstate(all="ignore")
    def matrices(self, rows: np.ndarray, source: np.dtype[Any]) -> np.ndarray:
        """A float32 matrix of 3 x 4 for each row of coefficients, for pixels of this type."""
        mid_grey, full_range = self.units(source)
        matrices = rows[..., :MATRIX_SIZE].reshape(*rows.shape[:-1], 3, 4).copy()
        shift = rows[..., MID_GREYS] * mid_grey + rows[..., FULL_RANGES] * full_range
        matrices[..., 3] += shift[..., np.newaxis]
        return matrices.astype(np.float32)


def infer_stages(stages: Sequence[ColorStage], image: TensorType) -> TensorType:
    return functools.reduce(lambda kind, stage: stage.infer(kind), stages, image)


@register("color_matrix", public=False)
class ColorMatrix(FrameOperator):
    """Takes an image, then a row of coefficients for each stage."""

    stages: Any = argument(REQUIRED, "A tuple of stages, in the order that they apply.")

    def infer(self, image: TensorType, *_: TensorType) -> TensorType:
        return infer_stages(self.stages, image)

    def run(self, image: Sample, *rows: Sample) -> Sample:
        kind = infer_stages(self.stages, TensorType.of(*image))
        pixels = image.array
        for stage, row in zip(self.stages, rows, strict=True):
            values = _transformed(pixels, stage, row.array)
            element = stage.dtype.numpy if stage.dtype else pixels.dtype
            pixels = convert(values, np.empty(values.shape, element))
        return Sample(pixels, kind.layout or "")

    def prepare_frames(self, image: Batch, *rows: Batch) -> Stage | None:  # type: ignore[override]
        shapes, source = image.shapes(), image.dtype.numpy
        layout, target, settings, mixed = self.setup(source, shapes.shape[1], image.layout())
        if mixed and (shapes[:, -1] != mixed[0]).any():
            return None
        if mixed and mixed[0] != mixed[1]:
            shapes = shapes.copy()
            shapes[:, -1] = mixed[1]
        table = np.concatenate([each.as_array() for each in rows], axis=1)
        conversions = np.array([conversion(source, _FLOAT), conversion(_FLOAT, target)])
        scratch: Any = 4 * (2 * _TRIPLES + len(settings) * MATRIX_SIZE) + 3 * ALIGNMENT
        if not {source, target} <= {BYTE, _FLOAT}:
            scratch += 4 * (image.shapes().prod(axis=1) + shapes.prod(axis=1))
        call = apply_matrices.with_tables(table, settings, conversions, *(mixed or (3, 3)))
        return Stage(call, shapes, target, layout, scratch)

    @settled_by()
    def setup(self, element: np.dtype[Any], rank: int, layout: str) -> tuple[Any, ...]:
        """The result's layout and type, each stage's settings, and the channels in and out."""
        image = TensorType(DataType.of(element), PartialShape.dynamic(rank), layout)
        layout, settings = infer_stages(self.stages, image).layout or "", []
        for number, stage in enumerate(self.stages, start=1):
            units, element = stage.units(element), stage.dtype.numpy if stage.dtype else element
            rounds = element == np.uint8 and number < len(self.stages)  # storing rounds the last
            settings.append([*units, stage.channels is not None, rounds])
        mixing = [stage.channels for stage in self.stages if stage.channels]
        mixed = (mixing[0][0], mixing[-1][1]) if mixing else None
        return layout, element, np.array(settings, np.float64), mixed


@np.errstate(all="ignore")
def _transformed(pixels: np.ndarray, stage: ColorStage, row: np.ndarray) -> np.ndarray:
    matrix, values = stage.matrices(row, pixels.dtype), pixels.astype(np.float32)
    if stage.channels is None:
        return values * matrix[0, 0] + matrix[0, 3]
    taken, written = stage.channels
    terms = (values[..., channel, None] * matrix[:written, channel] for channel in range(taken))
    return sum(terms, matrix[:written, 3])


@inlined
def _load(source: Bytes, is_float: bool, at: int, channels: int) -> tuple[Vector, ...]:
    floats = array_at(address_of(source), len(source) // 4, np.float32)
    if channels == 1:
        if is_float:
            grey = vector.load(floats, at, _LANES)
        else:
            grey = vector.convert(vector.load(source, at, _LANES), np.float32)
        return grey, grey, grey
    if is_float:
        values = vector.load(floats, at, _TRIPLES)
        return _first(values, values), _second(values, values), _third(values, values)
    levels = vector.load(source, at, _TRIPLES)
    return (
        vector.convert(_first(levels, levels), np.float32),
        vector.convert(_second(levels, levels), np.float32),
        vector.convert(_third(levels, levels), np.float32),
    )


@inlined
def _as_bytes(values: Vector) -> Vector:
    return vector.convert(rounded_levels(values), np.uint8)


@inlined
def _store_channels(
    target: Bytes, at: int, channels: int, red: Vector, green: Vector, blue: Vector
) -> None:
    if channels == 1:
        vector.store(target, at, red)
    else:
        vector.store(target, at, _interleave(vector.join(red, green), vector.join(blue, blue)))


@inlined
def _mixed(matrices: Float32s, at: int, red: Vector, green: Vector, blue: Vector) -> Vector:
    total = vector.multiply_add(red, read(matrices, at), read(matrices, at + 3))
    total = vector.multiply_add(green, read(matrices, at + 1), total)
    return vector.multiply_add(blue, read(matrices, at + 2), total)


@inlined
def _fill_matrices(rows: Float64s, settings: Float64Table, matrices: Float32s) -> None:
    """Add the two extra terms to the last column of each matrix."""
    for stage in range(len(settings)):
        row = rows[stage * ROW_SIZE :]
        extra = row[MID_GREYS] * settings[stage, _MID_GREY]
        extra += row[FULL_RANGES] * settings[stage, _FULL_RANGE]
        for entry in range(MATRIX_SIZE):
            matrices[stage * MATRIX_SIZE + entry] = row[entry] + (extra if entry % 4 == 3 else 0.0)


@inlined
def _map_pixels(
    source: Bytes,
    reads_floats: bool,
    target: Bytes,
    writes_floats: bool,
    settings: Float64Table,
    matrices: Float32s,
    channels: tuple[int, int],
    stages: int,
) -> None:
    """Needs at least one vector of pixels, as the last vector overlaps the one before."""
    source_channels, target_channels = channels
    source_step, target_step = _LANES * source_channels, _LANES * target_channels
    last_source = len(source) // (4 if reads_floats else 1) - source_step
    last_target = len(target) // (4 if writes_floats else 1) - target_step
    for block in range((last_source + source_step - 1) // source_step + 1):
        at = min(block * source_step, last_source)
        red, green, blue = _load(source, reads_floats, at, source_channels)
        for stage in range(stages):
            at = stage * MATRIX_SIZE
            if settings[stage, _MIXES]:
                red, green, blue = (
                    _mixed(matrices, at, red, green, blue),
                    _mixed(matrices, at + 4, red, green, blue),
                    _mixed(matrices, at + 8, red, green, blue),
                )
            else:
                factor, term = read(matrices, at), read(matrices, at + 3)
                red = vector.multiply_add(red, factor, term)
                green = vector.multiply_add(green, factor, term)
                blue = vector.multiply_add(blue, factor, term)
            if settings[stage, _ROUNDS]:
                red = vector.convert(rounded_levels(red), np.float32)
                green = vector.convert(rounded_levels(green), np.float32)
                blue = vector.convert(rounded_levels(blue), np.float32)
        at = min(block * target_step, last_target)
        if writes_floats:
            _store_channels(target, 4 * at, target_channels, red, green, blue)
        else:
            levels = _as_bytes(red), _as_bytes(green), _as_bytes(blue)
            _store_channels(target, at, target_channels, levels[0], levels[1], levels[2])


@sample_kernel
def apply_matrices(
    sample: int,
    inputs: Inputs,
    target: Bytes,
    scratch: Bytes,
    rows: Float64Table,
    settings: Float64Table,
    conversions: Int64Table,
    source_channels: int,
    target_channels: int,
) -> None:
    """Other types than uint8 and float32, and less than a vector of pixels, go through scratch."""
    (source,) = input_of(inputs, 0, np.uint8)
    matrices, rest = carve(scratch, len(settings) * MATRIX_SIZE, np.float32)
    _fill_matrices(rows[sample], settings, matrices)
    loading, storing = conversions[0], conversions[1]
    source_size, target_size = sizes_of(loading)[0], sizes_of(storing)[1]
    count, size = len(source) // source_size, len(target) // target_size
    is_short = count < _LANES * source_channels
    reads_bytes, writes_bytes = source_size == 1 and not is_short, target_size == 1 and not is_short
    if is_short or not (reads_bytes or keeps_type(loading)):
        floats, rest = carve(rest, 4 * max(count, _LANES * source_channels), np.uint8)
        convert_at(loading, address_of(source), address_of(floats), count)
        source = floats
    results, is_staged = target, is_short or not (writes_bytes or keeps_type(storing))
    if is_staged:
        results, rest = carve(rest, 4 * max(size, _LANES * target_channels), np.uint8)
    channels, stages = (source_channels, target_channels), len(settings)
    if reads_bytes and writes_bytes and stages == 1 and channels == (3, 1):
        # With these as constants, the compiler drops the two channels that are not stored.
        _map_pixels(source, False, results, False, settings, matrices, (3, 1), 1)
    else:
        _map_pixels(
            source, not reads_bytes, results, not writes_bytes, settings, matrices, channels, stages
        )
    if is_staged:
        convert_at(storing, address_of(results), address_of(target), size)
