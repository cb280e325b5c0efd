"""Operators that paste an image on a canvas, or blank parts of it."""

import functools
from typing import Any

import numpy as np

from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._native.jit import Bytes, Float64Table, Int64s, Int64Table
from feedline._native.memory import address_of, copy_bytes, read, write
from feedline._ops.base import Operator, Sample, SampleOperator, Stage, require, settled_by
from feedline._ops.conversion import convert
from feedline._ops.frames import ImageForms
from feedline._ops.geometry.geometric import MAX_SIDE
from feedline._ops.registry import register
from feedline._ops.schema import REQUIRED, Floats, Ints, PerSample, argument
from feedline._ops.stages import Inputs, input_of, sample_kernel
from feedline._ops.tensor.axes import labelled_axes, numbered_axes
from feedline._ops.tensor.copying import copy_box, copying, end_to_end, gathered, strides_of
from feedline._storage.batch import BYTE, Batch, Pending

_NUDGE = 1 + 2.0**-24  # the rounding of a float32, so that 0.7 of 10 pixels is 7
_MAX_TILE = 2**31 - 1
_INTERLEAVED, _IMAGES = ImageForms(layouts="HWC"), ImageForms(layouts="HW HWC")


def placing(
    data: Batch, starts: np.ndarray, shapes: np.ndarray, fill: Floats, layout: str
) -> Stage | None:
    """A stage that puts each sample in a result of its shape, and fills all around it."""
    extents, axis = data.shapes(), fill_axis(len(fill), shapes, layout)
    if extents.shape != shapes.shape or (starts + extents > shapes).any():
        return None
    fills = fill_pixel(fill, len(fill), data.dtype.numpy)
    return copying(
        data, shapes, layout, extents=extents, places=starts, fills=fills, fill_axis=axis
    )


def fill_axis(count: int, shapes: np.ndarray, layout: str) -> int:
    """The axis along which so many fill values lie, or -1 for a single one."""
    if count != 1 and not ("C" in layout and (shapes[:, layout.index("C")] == count).all()):
        raise ValueError("the fill needs one value, or one a channel")
    return layout.find("C") if count != 1 else -1


def values_of(operator: Operator, name: str, size: int) -> tuple[np.ndarray, np.ndarray]:
    """An argument's values for so many samples, end to end, and how many each sample has."""
    batch = operator._fed.get(name)
    if batch is None or batch.is_dense_tensor():
        table = operator.column(name)
        return table.repeat(size // len(table), 0).ravel(), np.full(size, table.shape[1])
    if isinstance(batch.samples, Pending):
        raise ValueError(f"{name!r} is not computed yet")
    values = operator.schema[name].convert_sample(
        end_to_end(gathered(operator.context.resources.pool, batch))
    )
    return np.array(values, np.float64), batch.shapes().prod(1)


@functools.lru_cache
def fill_pixel(values: Floats, channels: int, dtype: np.dtype[Any]) -> np.ndarray:
    """One pixel, from one value or one a channel. It is shared, so it must not be written."""
    if len(values) not in (1, channels):
        raise ValueError(f"'fill_value' has {len(values)} values for {channels} channels")
    return convert(np.resize(np.array(values, np.float64), channels), np.empty(channels, dtype))


@register("paste")
class Paste(SampleOperator):
    """Place each image on a larger canvas of one colour."""

    hints = SampleOperator.hints | {"n_channels"}

    ratio: PerSample[float] = argument(REQUIRED, "The canvas's sides over the image's.", minimum=1)
    fill_value: Floats = argument(REQUIRED, "The canvas's colour: one value, or one a channel.")
    min_canvas_size: PerSample[float] = argument(0.0, "The least side of the canvas.", minimum=0)
    paste_x: PerSample[float] = argument(0.5, "From 0 at the left to 1 at the right.", minimum=0)
    paste_y: PerSample[float] = argument(0.5, "From 0 at the top to 1 at the bottom.", minimum=0)

    def check(self) -> None:
        for name in ("paste_x", "paste_y"):
            if getattr(self, name) > 1:
                raise ValueError(f"{name!r} must be from 0 to 1, not {getattr(self, name)}")

    def infer(self, image: TensorType) -> TensorType:
        *extents, channels = _INTERLEAVED.checked_type(image).shape.merge(PartialShape.dynamic(3))
        is_fixed = self.known("ratio", "min_canvas_size")
        sides = [
            self._canvas_sides(side.get_length()).item() if is_fixed and side.is_static else None
            for side in extents
        ]
        return TensorType(image.dtype, PartialShape([*sides, channels]), "HWC")

    def run(self, image: Sample) -> Sample:
        self.check()
        pixels = _INTERLEAVED.checked(image).array
        height, width, channels = pixels.shape
        colour = fill_pixel(self.fill_value, channels, pixels.dtype)
        ((top, left, _),), ((rows, columns, _),) = self._placed(np.array([pixels.shape]))
        out = self.output((int(rows), int(columns), channels), pixels.dtype)
        # Whole rows are copied far faster than single pixels are repeated.
        out[...] = colour[np.newaxis].repeat(columns, 0)
        out[top : top + height, left : left + width] = pixels
        return Sample(out, "HWC")

    def prepare(self, image: Batch) -> Stage | None:
        layout = _INTERLEAVED.layout_of(image)
        if max(self.column("paste_x").max(), self.column("paste_y").max()) > 1:
            return None
        return placing(image, *self._placed(image.shapes()), self.fill_value, layout)

    def _placed(self, shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each image starts on its canvas, and the canvas's shape."""
        starts, canvases = np.zeros_like(shapes), shapes.copy()
        canvases[:, :2] = self._canvas_sides(shapes[:, :2])
        for axis, name in enumerate(("paste_y", "paste_x")):
            starts[:, axis] = _scaled((canvases - shapes)[:, axis], self.column(name)[:, 0])
        return starts, canvases

    def _canvas_sides(self, sides: np.ndarray | int) -> np.ndarray:
        ratios, least = self.column("ratio"), self.column("min_canvas_size")
        if ((ratios > MAX_SIDE / np.maximum(sides, 1)) | (least > MAX_SIDE)).any():
            raise ValueError(f"'ratio' and 'min_canvas_size' may make at most {MAX_SIDE} a side")
        return np.maximum(_scaled(sides, ratios), least.astype(np.int64))


def _scaled(counts: np.ndarray | int, factors: np.ndarray) -> np.ndarray:
    """The products in float32, as in DALI, so that they are floored to the same pixel."""
    return np.multiply(factors, counts, dtype=np.float32).astype(np.int64)


@sample_kernel
def erase_boxes(
    sample: int,
    inputs: Inputs,
    target: Bytes,
    scratch: Bytes,
    shapes: Int64Table,
    firsts: Int64s,
    boxes: Int64Table,
    colours: Bytes,
    steps: Int64s,
    itemsize: int,
) -> None:
    """A box is its first element, that of its colour and its extents. Colours have `steps`."""
    copy_bytes(target, input_of(inputs, 0, np.uint8)[0])
    for box in boxes[firsts[sample] : firsts[sample + 1]]:
        start = address_of(target) + box[0] * itemsize
        colour = address_of(colours) + box[1] * itemsize
        copy_box(start, shapes[sample], colour, box[2:], steps, itemsize)


@register("erase")
class Erase(SampleOperator):
    """Overwrite boxes with a value. A box spans the whole of each axis that is not listed.

    Without `axes` or `axis_names`, all axes but C are listed.
    """

    anchor: PerSample[Floats] = argument((), "Where each box starts on each listed axis, or 0.")
    shape: PerSample[Floats] = argument((), "The extent of each box on each listed axis.")
    axes: Ints | None = argument(None, "The listed axes, by number.")
    axis_names: str | None = argument(None, "The listed axes, by label. It overrides `axes`.")
    fill_value: PerSample[Floats] = argument((0.0,), "One value, or one a channel.")
    normalized_anchor: bool = argument(False, "Whether `anchor` is in fractions of the input.")
    normalized_shape: bool = argument(False, "Whether `shape` is in fractions of the input.")
    normalized: bool = argument(False, "Whether both are.")
    centered_anchor: bool = argument(False, "Whether an anchor is the middle of its box.")

    def check(self) -> None:
        self.exclusive("normalized", ["normalized_anchor", "normalized_shape"])

    def infer(self, data: TensorType) -> TensorType:
        if data.layout is not None and data.shape.rank is not None:
            self.listed_axes(data.layout, data.shape.rank)
        return data

    def run(self, data: Sample) -> np.ndarray:
        values, layout = data
        colour = self.colour(values.shape, values.dtype, layout)
        boxes, _ = self.boxes(np.array([values.shape], np.int64), layout)
        out = self.output(values.shape, values.dtype)
        out[...] = values
        for starts, extents in boxes:
            box = tuple(map(slice, starts, starts + extents))
            part = colour[box[layout.index("C")]] if colour.ndim else colour
            region = out[box]
            # Whole rows are copied far faster than single pixels are repeated.
            is_interleaved = part.ndim == 1 and region.ndim > 1
            region[...] = part[np.newaxis].repeat(region.shape[-2], 0) if is_interleaved else part
        return out

    def prepare(self, data: Batch) -> Stage:
        shapes, layout, fill = data.shapes(), data.layout(), self.column("fill_value")
        boxes, counts = self.boxes(shapes, layout)
        owners, dtype = np.arange(len(shapes)).repeat(counts), data.dtype.numpy
        steps = np.arange(shapes.shape[1]) == fill_axis(fill.shape[1], shapes, layout)
        table = np.empty((len(boxes), 2 + len(steps)), np.int64)
        table[:, 0], table[:, 2:] = (boxes[:, 0] * strides_of(shapes)[owners]).sum(1), boxes[:, 1]
        table[:, 1] = owners % len(fill) * fill.shape[1] + boxes[:, 0] @ steps
        colours = convert(fill.ravel(), np.empty(fill.size, dtype)).view(BYTE)
        tables = shapes, np.append(0, counts.cumsum()), table, colours, steps.astype(np.int64)
        return Stage(erase_boxes.with_tables(*tables, dtype.itemsize), shapes, dtype, layout)

    def colour(self, extents: tuple[int, ...], dtype: np.dtype[Any], layout: str) -> np.ndarray:
        """A scalar, or a value for each channel that broadcasts along the axes after C."""
        if len(self.fill_value) == 1 or "C" not in layout:
            return fill_pixel(self.fill_value, 1, dtype).reshape(())
        axis = layout.index("C")
        pixel = fill_pixel(self.fill_value, extents[axis], dtype)
        return pixel.reshape(len(pixel), *[1] * (len(extents) - axis - 1))

    def boxes(self, shapes: np.ndarray, layout: str) -> tuple[np.ndarray, np.ndarray]:
        """The starts and extents of the boxes in samples of these shapes, and how many each has."""
        axes = self.listed_axes(layout, shapes.shape[1])
        given, lengths = values_of(self, "anchor", len(shapes))
        sizes, counts = values_of(self, "shape", len(shapes))
        require(
            ((lengths == counts) | (lengths == 0)) & (counts % len(axes) == 0),
            lambda x: (
                f"'anchor' and 'shape' need {len(axes)} values for each box, but have "
                f"{lengths[x] or counts[x]} and {counts[x]} in all"
            ),
        )
        anchors = np.zeros_like(sizes)
        anchors[(lengths > 0).repeat(counts)] = given
        counts = counts // len(axes)
        boxes = np.zeros((counts.sum(), 2, shapes.shape[1]), np.int64)
        boxes[:, 1] = shapes.repeat(counts, 0)
        extents = boxes[:, 1, axes].ravel()
        with np.errstate(all="ignore"):
            anchors = anchors * extents if self.normalized or self.normalized_anchor else anchors
            sizes = sizes * extents if self.normalized or self.normalized_shape else sizes
            starts = anchors - sizes / 2 if self.centered_anchor else anchors
            ends = np.fmin(np.fmax(np.array([starts, starts + sizes]) * _NUDGE, 0), extents)
        low, high = ends.astype(np.int64).reshape(2, -1, len(axes))
        boxes[:, 0, axes], boxes[:, 1, axes] = low, np.maximum(high - low, 0)
        return boxes, counts

    @settled_by()
    def listed_axes(self, layout: str, rank: int) -> list[int]:
        if self.axis_names:
            return list(labelled_axes("axis_names", self.axis_names, layout))
        axes = self.axes or [axis for axis in range(rank) if layout[axis : axis + 1] != "C"]
        if not axes:
            raise ValueError("the input has no axis but channels, and 'axes' lists none")
        return list(numbered_axes("axes", axes, rank))


@sample_kernel
def blank_squares(
    sample: int,
    inputs: Inputs,
    target: Bytes,
    hidden: Bytes,
    shapes: Int64Table,
    grids: Float64Table,
) -> None:
    """Copy an image, and zero the pixels in the grid's squares."""
    height, width = shapes[sample, 0], shapes[sample, 1]
    tile, side, cosine, sine, shift_x, shift_y = grids[sample % len(grids)]
    copy_bytes(target, input_of(inputs, 0, np.uint8)[0])
    pixel = len(target) // max(height * width, 1)
    for y in range(height if pixel else 0):
        for x in range(width):
            u, v = x * cosine - y * sine - shift_x, x * sine + y * cosine - shift_y
            u, v = u - np.floor(u / tile) * tile, v - np.floor(v / tile) * tile
            write(hidden, x, (u < side) & (v < side))
        start = 0
        for x in range(width + 1):
            if x == width or not read(hidden, x):
                for byte in range((y * width + start) * pixel, (y * width + x) * pixel):
                    write(target, byte, 0)
                start = x + 1


@register("grid_mask")
class GridMask(SampleOperator):
    """Zero a regular grid of squares in each image (GridMask, arXiv:2001.04086)."""

    tile: PerSample[int] = argument(100, "The pixels from one square to the next.", minimum=1)
    ratio: PerSample[float] = argument(0.5, "A square's side over `tile`.")
    angle: PerSample[float] = argument(0.0, "The grid's turn about the first pixel, in radians.")
    shift_x: PerSample[float] = argument(0.0, "The grid's shift along its own x axis.")
    shift_y: PerSample[float] = argument(0.0, "The grid's shift along its own y axis.")

    def infer(self, image: TensorType) -> TensorType:
        _IMAGES.checked_type(image)
        return image

    def run(self, image: Sample) -> np.ndarray:
        _IMAGES.checked(image)
        tile, side, cosine, sine, shift_x, shift_y = self._grids()[0]
        out = self.output(image.array.shape, image.array.dtype)
        out[...] = image.array
        if out.size:
            y, x = np.arange(len(out))[:, np.newaxis], np.arange(out.shape[1])
            with np.errstate(all="ignore"):
                u, v = x * cosine - y * sine - shift_x, x * sine + y * cosine - shift_y
                u, v = u - np.floor(u / tile) * tile, v - np.floor(v / tile) * tile
            out[(u < side) & (v < side)] = 0
        return out

    def prepare(self, image: Batch) -> Stage:
        _IMAGES.layout_of(image)
        shapes = image.shapes()
        call = blank_squares.with_tables(shapes, self._grids())
        return Stage(call, shapes, image.dtype.numpy, image.layout(), shapes[:, 1])

    def _grids(self) -> np.ndarray:
        """For each sample or for all: the tile, a square's side, cosine, sine and the shifts."""
        tile, ratio, angle, *shifts = map(
            self.column, ["tile", "ratio", "angle", "shift_x", "shift_y"]
        )
        if tile.max() > _MAX_TILE:
            raise ValueError(f"'tile' must be at most {_MAX_TILE}")
        if np.isinf(angle).any():
            raise ValueError("'angle' must be finite")
        side = (ratio.clip(0, 1) * tile).astype(np.float32)
        columns = np.broadcast_arrays(tile, side, np.cos(angle), np.sin(angle), *shifts)
        return np.ascontiguousarray(np.hstack(columns))
