"""Warps by a matrix, which the user gives or which is a rotation."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._ir.errors import SampleError
from feedline._ir.shape import DimensionLike
from feedline._ir.tensor_type import DataType, TensorType
from feedline._ops.base import Allocator, Sample, is_sequence, require, table_of
from feedline._ops.context import Context
from feedline._ops.coordinates.transforms import rotations
from feedline._ops.frames import ImageForms
from feedline._ops.geometry.plan import (
    BORDER_MODES,
    BORDERS,
    CONSTANT,
    HIGH,
    ORIGIN,
    REPLICATE,
    SIZE,
    whole_plans,
)
from feedline._ops.registry import register
from feedline._ops.schema import REQUIRED, Floats, Interpolation, PerSample, argument
from feedline._ops.warps.warp import LINEAR, NEAREST, Placement, Warp, projected
from feedline._ops.warps.warp_kernel import BY_MATRIX, FAR
from feedline._storage.batch import Batch

# Where the values of a matrix of each size go in one of 4 x 4.
_PLACES = {6: np.array([0, 1, 3, 4, 5, 7]), 9: np.array([0, 1, 3, 4, 5, 7, 12, 13, 15])}
_PLACES[12] = np.arange(12)
_IDENTITY = np.eye(4)
_HALF_PIXEL = np.array([[0, 0, 0, 0.5], [0, 0, 0, 0.5], [0, 0, 0, 0], [0, 0, 0, 0]])
_SLACK = 0.01  # of a pixel, so that a right angle adds no row


class _MatrixWarp(Warp):
    size: PerSample[Floats] = argument(
        (), "The output's (height, width) or (depth, height, width), rounded to whole pixels."
    )

    def mapping(self, extents: np.ndarray, *given: Batch) -> tuple[np.ndarray, np.ndarray]:
        """The outputs' extents, and matrices of 4 x 4 that map them to inputs of these extents."""
        raise NotImplementedError

    def output_extents(self, extents: Sequence[DimensionLike]) -> Sequence[DimensionLike]:
        if not self.known("size"):
            return [None] * len(extents)
        return self.chosen_sizes(len(extents))[0].tolist() or extents

    def chosen_sizes(self, count: int) -> np.ndarray:
        """The extents that 'size' asks for. The table has no columns if it asks for none."""
        sizes = self.column("size")
        if not sizes.size:
            return sizes
        if sizes.shape[1] != count:
            raise ValueError(f"'size' has {sizes.shape[1]} values for {count} spatial axes")
        if not ((sizes > 0) & (sizes <= FAR)).all():
            raise ValueError(f"'size' must be above 0 and at most {FAR:.0f} a side")
        return np.maximum(sizes + 0.5, 1).astype(np.int64)

    def placement(self, extents: np.ndarray, *given: Batch) -> Placement:
        new, matrices = self.mapping(extents, *given)
        return Placement(new, BY_MATRIX, np.ascontiguousarray(matrices).reshape(-1, 16))

    def run(self, image: Sample, *given: Sample) -> Sample:
        batches = [Batch(each.array[np.newaxis]) for each in given]
        (new,), (matrix,) = self.mapping(np.array([self.extents_of(image)]), *batches)
        return self.warped(image, matrix, new.tolist(), *self.reading())


class _AffineWarp(_MatrixWarp):
    forms = ImageForms(layouts="HWC DHWC")

    interp_type: Interpolation = argument(LINEAR, "The filter.", choices=[NEAREST, LINEAR])
    fill_value: float | None = argument(
        None, "The value of everything outside the input. Without one, edge pixels repeat."
    )
    dtype: DataType | None = argument(None, "The output's element type, if not the input's.")

    def reading(self) -> tuple[Interpolation, Floats, int]:
        border = REPLICATE if self.fill_value is None else CONSTANT
        return self.interp_type, (self.fill_value or 0.0,), border


class _ByMatrix(_MatrixWarp):
    arity = (1, 2)

    matrix: PerSample[Floats] = argument((), "The matrix, row by row. A second input may give it.")
    inverse_map: bool = argument(
        True, "Whether the matrix maps the output to the input, and not the input to the output."
    )

    def check(self) -> None:
        if self.given("matrix") == (len(self.node.inputs) == 2):
            raise ValueError("needs either 'matrix' or a second input")
        if not all(map(math.isfinite, self.matrix)):
            raise ValueError("'matrix' must be finite")

    def value_count(self, dimensions: int) -> int:
        return dimensions * (dimensions + 1)

    def mapping(self, extents: np.ndarray, *given: Batch) -> tuple[np.ndarray, np.ndarray]:
        values = table_of(given[0], "'matrix'") if given else self.column("matrix")
        require(np.isfinite(values), "'matrix' must be finite")
        count, sizes = self.value_count(extents.shape[1]), self.chosen_sizes(extents.shape[1])
        if values.shape[1] != count:
            raise ValueError(f"'matrix' needs {count} values for this input, not {values.shape[1]}")
        matrices = _IDENTITY[np.newaxis].repeat(len(values), 0)
        matrices.reshape(-1, 16)[:, _PLACES[count]] = values
        try:
            backward = matrices if self.inverse_map else np.linalg.inv(matrices)
        except np.linalg.LinAlgError:
            raise ValueError("'matrix' has no inverse, which 'inverse_map' asks for") from None
        return sizes if sizes.size else extents, backward


@register("warp_affine")
class WarpAffine(_ByMatrix, _AffineWarp):
    """Warp images by a 2 x 3 matrix on (x, y), or volumes by a 3 x 4 matrix on (x, y, z).

    The origin is the outer corner of the first pixel.
    """


@register("experimental.warp_perspective")
class WarpPerspective(_ByMatrix):
    """Warp images by a 3 x 3 projective matrix on (x, y, 1)."""

    forms = ImageForms(layouts="HWC HW CHW")

    interp_type: Interpolation = argument(
        LINEAR, "The filter.", choices=[NEAREST, LINEAR, Interpolation.INTERP_CUBIC]
    )
    border_mode: str = argument("constant", "What lies outside the input.", choices=BORDER_MODES)
    fill_value: Floats = argument((), "The constant border: one value, or one a channel.")
    pixel_origin: str = argument(
        "corner", "Which point of the first pixel is (0, 0).", choices=["corner", "center"]
    )

    def value_count(self, dimensions: int) -> int:
        return 9

    def reading(self) -> tuple[Interpolation, Floats, int]:
        return self.interp_type, self.fill_value or (0.0,), BORDERS[self.border_mode]

    def mapping(self, extents: np.ndarray, *given: Batch) -> tuple[np.ndarray, np.ndarray]:
        new, matrices = super().mapping(extents, *given)
        if self.pixel_origin == "center":
            matrices = (_IDENTITY + _HALF_PIXEL) @ matrices @ (_IDENTITY - _HALF_PIXEL)
        return new, matrices


@register("rotate")
class Rotate(_AffineWarp):
    """Turn images or volumes about their centres.

    The canvas grows to hold the whole result, and all frames of a sequence share one.
    """

    angle: PerSample[float] = argument(REQUIRED, "In degrees; counter-clockwise for an image.")
    axis: PerSample[Floats] = argument((), "The (x, y, z) that a volume turns about.")
    keep_size: bool = argument(False, "Without `size`, keep the input's extents.")

    _frame_turns: np.ndarray | None = None
    """While a sequence is run a frame at a time, the rotations of them all."""

    def check(self) -> None:
        if self.known("angle") and not math.isfinite(self.angle):
            raise ValueError("'angle' must be finite")

    def output_extents(self, extents: Sequence[DimensionLike]) -> Sequence[DimensionLike]:
        is_set = self.keep_size or self.size
        return super().output_extents(extents) if is_set else [None] * len(extents)

    def run_sample(
        self, context: Context, index: int, operands: Sequence[Sample], output: Allocator
    ) -> Sample:
        if self.keep_size or not any(is_sequence(each.layout) for each in operands[1:]):
            return super().run_sample(context, index, operands, output)
        fed = dict(zip(self.node.arguments, operands[1:], strict=True))
        angles, axes = (self._by_frame(name, fed.get(name)) for name in ("angle", "axis"))
        count, one = max(len(angles), len(axes)), self.bind(context, {})
        degrees, directions = np.resize(angles, count), np.resize(axes, (count, len(axes[0])))
        try:
            one._frame_turns = _turns(degrees, directions, operands[0].array.ndim - 2)
        except SampleError as error:
            raise ValueError(str(error)) from None
        return _AffineWarp.run_sample(one, context, index, operands, output)

    def mapping(self, extents: np.ndarray, *given: Batch) -> tuple[np.ndarray, np.ndarray]:
        count, old = extents.shape[1], extents[:, ::-1]
        turns = _turns(self.column("angle")[:, 0], self.column("axis"), count)
        new = self.chosen_sizes(count)[:, ::-1]
        if not new.size and self.keep_size:
            new = old
        elif not new.size and self._frame_turns is not None:
            new = canvases(self._frame_turns, old, np.array([len(self._frame_turns)]))[:1]
        elif not new.size:
            new = canvases(turns, old, self.frame_counts)
        matrices = _IDENTITY[np.newaxis].repeat(len(old), 0)
        matrices[:, :count, :count] = turns
        matrices[:, :count, 3] = (old - (turns * new[:, np.newaxis]).sum(2)) / 2
        return new[:, ::-1], matrices

    def _by_frame(self, name: str, value: Sample | None) -> list[Any]:
        if value is None:
            return [getattr(self, name)]
        frames = value.array if is_sequence(value.layout) else [value.array]
        if not len(frames):
            raise ValueError(f"{name!r} has no frames")
        return [self.schema[name].convert_sample(np.asarray(frame)) for frame in frames]


def _turns(degrees: np.ndarray, axes: np.ndarray, dimensions: int) -> np.ndarray:
    """Rotations from the output's (x, y) or (x, y, z) to the input's."""
    return rotations(-degrees, axes) if dimensions == 3 else rotations(degrees)


def canvases(turns: np.ndarray, sides: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
    """The least widths, heights and depths that hold boxes of these sides, when they are turned.

    Each is odd or even like the side that lies most nearly along it, to keep the middle sharp.
    With `counts`, so many boxes in a row share a canvas, and the most of them decide on that.
    """
    shares, sides = np.abs(turns), sides[:, :, np.newaxis]
    least = np.ceil((shares * sides).sum(1) - _SLACK).astype(np.int64)
    axes = np.arange(least.shape[1])
    nearest = np.where(shares.diagonal(0, 1, 2) == shares.max(1), axes, shares.argmax(1))
    is_odd = (sides % 2 * (nearest[:, np.newaxis] == axes[:, np.newaxis])).sum(1) > 0
    if counts is not None:
        firsts = counts.cumsum() - counts
        least = np.maximum.reduceat(least, firsts).repeat(counts, 0)
        is_odd = (2 * np.add.reduceat(is_odd, firsts) > counts[:, np.newaxis]).repeat(counts, 0)
    return least + (least % 2 != is_odd)


# An image's warp in steps, so that the passes can narrow it to what a later crop reads.

_CORNERS = np.array([[0, 0, 1, 1], [0, 1, 0, 1]])
_MARGIN = 2  # pixels, for the filter and for rounding


class _Planning(_AffineWarp):
    """From the plan that keeps all of the image, the one that keeps all of the result."""

    by_sample = False

    def infer(self, whole: TensorType, *_: TensorType) -> TensorType:
        return whole

    def run_batch(self, whole: Batch, *given: Batch) -> Batch:
        shapes = whole.as_array()[..., SIZE].astype(np.int64)
        shapes[:, :2] = self.mapping(shapes[:, :2], *given)[0]
        return Batch(whole_plans(shapes, "HWC"))


class _Reaching(_Planning):
    """From that first plan and a window of the result, the window of the image that it reads."""

    def run_batch(self, whole: Batch, *given: Batch) -> Batch:
        shapes, windows = (
            whole.as_array()[..., SIZE].astype(np.int64),
            given[0].as_array()[:, 1::-1],
        )
        plans, matrices = whole_plans(shapes, "HWC"), self.mapping(shapes[:, :2], *given[1:])[1]
        corners = windows[..., ORIGIN, np.newaxis] + windows[..., SIZE, np.newaxis] * _CORNERS
        with np.errstate(all="ignore"):
            places = matrices[:, 1::-1, :2] @ corners + matrices[:, 1::-1, 3:]
        first = np.fmin(
            np.fmax(np.floor(places.min(2)) - _MARGIN, 0), np.maximum(shapes[:, :2] - 1, 0)
        )
        end = np.fmin(np.maximum(np.ceil(places.max(2)) + _MARGIN, first + 1), shapes[:, :2])
        plans[:, :2, ORIGIN], plans[:, :2, SIZE] = first, end - first
        return Batch(plans)


class _Windowed(_AffineWarp):
    """It takes that window of the image, then the plans of the result's window and the image's."""

    def infer(self, image: TensorType, *others: TensorType) -> TensorType:
        return self.node.types[0]

    def placement(self, extents: np.ndarray, *given: Batch) -> Placement:
        made, read = (each.as_array()[:, :2] for each in given[:2])
        placed = super().placement(read[..., HIGH].astype(np.int64), *given[2:])
        corners = np.hstack([made[..., ORIGIN], read[..., ORIGIN]])
        return placed._replace(extents=made[..., SIZE], corners=corners)

    def run(self, image: Sample, *given: Sample) -> Sample:
        batches = [Batch(each.array[np.newaxis]) for each in given]
        placed = self.placement(np.array([self.extents_of(image)]), *batches)
        top, left, *read, height, width = np.append(placed.corners, placed.extents).astype(int)
        places = projected(placed.numbers.reshape(4, 4), (top + height, left + width))
        places = places[:, top:, left:] - np.array(read[::-1], np.float32).reshape(2, 1, 1)
        return self.warped(image, places, [height, width], *self.reading())


for _name, _kind in ("warp_affine", WarpAffine), ("rotate", Rotate):
    for _step, _mixed in ("plan", _Planning), ("reach", _Reaching), ("window", _Windowed):
        register(f"{_name}.{_step}", public=False)(type(_kind.__name__, (_mixed, _kind), {}))
