"""Operators that apply an affine map to points, whose coordinates lie along the last axis."""

from typing import Any

import numpy as np

from feedline._ir.shape import Dimension, PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._native.jit import Float32s, Float64Cube, Float64Table, Int64s, kernel
from feedline._native.memory import read, write
from feedline._ops.base import Operator, is_sequence, require, settled_by
from feedline._ops.conversion import convert
from feedline._ops.frames import FrameRows, arrays_of, frame_counts, split
from feedline._ops.registry import register
from feedline._ops.schema import Floats, PerSample, argument
from feedline._storage.batch import Batch

_FLOAT = np.dtype(np.float32)
_BLOCK = 1 << 15  # values converted at a time, so that the temporaries stay in cache
_MAX_SCALED_LENGTH = 1024  # one value of M becomes a square matrix for each sample
_FLIP_ARGUMENTS = [f"{kind}_{label}" for kind in ("flip", "center") for label in "xyz"]


@register("per_frame")
class PerFrame(Operator):
    """Label the first axis F, so that an argument has a value for each frame of a sequence.

    The other axes of unlabelled input are labelled `*`. No data moves.
    """

    replace: bool = argument(False, "Whether a first label other than F may be overwritten.")

    def infer(self, data: TensorType) -> TensorType:
        if data.layout is None or data.shape.rank is None:
            return TensorType(data.dtype, data.shape)
        return TensorType(data.dtype, data.shape, self._labels(data.layout, data.shape.rank))

    def run_batch(self, data: Batch) -> Batch:
        return Batch(data.samples, self._labels(data.layout(), data.ndim()), data.sources)

    def _labels(self, layout: str, rank: int) -> str:
        if rank == 0:
            raise ValueError("a scalar has no axis to count frames")
        if layout and not (self.replace or is_sequence(layout)):
            raise ValueError(f"the layout {layout!r} does not start with F, and 'replace' is off")
        return "F" + (layout[1:] or "*" * (rank - 1))


@kernel()
def move_points(
    points: Float32s, counts: Int64s, matrices: Float64Cube, shifts: Float64Table, out: Float32s
) -> None:
    """Each run of `counts` points has its own matrix and shift, unless there is one for all."""
    rows, columns = matrices.shape[1:]
    start = 0
    for run, count in enumerate(counts):
        matrix, shift = matrices[run % len(matrices)], shifts[run % len(shifts)]
        for point in range(start, start + count):
            for row in range(rows):
                total = read(shift, row)
                for column in range(columns):
                    factor = read(matrix, row * columns + column)
                    if factor != 0:  # an infinite coordinate must not spoil the others
                        total += factor * read(points, point * columns + column)
                write(out, point * rows + row, total)
        start += count


class _PointMap(FrameRows):
    dtype = DataType.FLOAT

    def affine_map(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Matrices and shifts for points of that many coordinates."""
        raise NotImplementedError

    def output_length(self, length: Dimension) -> Dimension:
        return length

    def infer(self, points: TensorType) -> TensorType:
        if points.shape.rank is None:
            return TensorType(self.dtype, layout=points.layout)
        _require_axis(points.shape.rank)
        *outer, length = points.shape
        shape = PartialShape([*outer, self.output_length(length)])
        return TensorType(self.dtype, shape, points.layout)

    def run_batch(self, points: Batch) -> Batch:
        _require_axis(points.ndim())
        shapes = points.shapes().copy()
        length, counts = int(shapes[0, -1]), shapes[:, :-1].prod(1)
        require(shapes[:, -1] == length, "all points of a batch need one number of coordinates")
        if length == 0:
            raise ValueError("the points have no coordinates")
        if any(is_sequence(each.layout()) for each in self._fed.values()):
            frames = frame_counts([points]) if points.ndim() > 1 else None
            if frames is None:
                raise ValueError("a value for each frame needs an input whose first axis is F")
            counts = (counts // frames).repeat(frames)
            with self.by_frame(frames) as framewise:
                matrices, shifts = framewise.affine_map(length)
        else:
            matrices, shifts = self.affine_map(length)
        shapes[:, -1] = matrices.shape[1]
        self.context.resources.allowed(shapes[shapes.prod(1).argmax()].tolist())
        count = int(counts.sum())
        given, moved = self._empty(count * length), self._empty(count * matrices.shape[1])
        with np.errstate(over="ignore"):
            np.concatenate(arrays_of(points.samples), axis=None, out=given)
        move_points(given, counts, matrices, shifts, moved)
        if self.dtype is not DataType.FLOAT:
            exact, moved = moved, self._empty(len(moved), self.dtype.numpy)
            for start in range(0, len(moved), _BLOCK):
                convert(exact[start : start + _BLOCK], moved[start : start + _BLOCK])
        return split(moved, shapes, points.layout())

    def _empty(self, count: int, dtype: np.dtype[Any] = _FLOAT) -> np.ndarray:
        return self.context.resources.pool.empty((count,), dtype)


@register("coord_transform")
class CoordTransform(_PointMap):
    """Compute `M @ point + T` for each vector along the last axis, be it a place or a colour."""

    M: PerSample[Floats | None] = argument(
        None, "The matrix, row by row, with a row for each output coordinate. One value scales."
    )
    T: PerSample[Floats | None] = argument(None, "The shift of each output coordinate, or of all.")
    MT: PerSample[Floats | None] = argument(None, "`M` with `T` as one more column.")
    dtype: DataType = argument(DataType.FLOAT, "The output's type. Integers round and saturate.")

    def check(self) -> None:
        self.exclusive("MT", ["M", "T"])

    def output_length(self, length: Dimension) -> Dimension:
        if not (self.given("M") or self.given("MT")):
            return length
        if length.is_static and length.get_length() and self.known("M", "T", "MT"):
            return Dimension(self.affine_map(length.get_length())[0].shape[1])
        return Dimension()

    @settled_by("M", "T", "MT")
    def affine_map(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        name = "MT" if self.given("MT") else "M"
        table = self.column(name) if self.given(name) else np.ones((1, 1))
        shifts = self.column("T") if self.given("T") else np.zeros((1, 1))
        width = length + (name == "MT")
        fed_shape = self._fed[name].at(0).shape if name in self._fed else ()
        if table.shape[1] == 1:
            if length > _MAX_SCALED_LENGTH:
                raise ValueError(f"points of {length} coordinates need a whole matrix {name!r}")
            matrices = table[..., np.newaxis] * np.eye(length)
        elif table.shape[1] % width or not table.size or fed_shape[1:] not in ((), (width,)):
            raise ValueError(f"{name!r} needs rows of {width} values for these points")
        else:
            matrices = table.reshape(len(table), -1, width)
            shifts = matrices[..., -1] if name == "MT" else shifts
        rows = matrices.shape[1]
        if shifts.shape[1] not in (1, rows):
            raise ValueError(f"'T' has {shifts.shape[1]} values for {rows} coordinates")
        return matrices[..., :length].copy(), shifts.repeat(rows // shifts.shape[1], 1)


@register("coord_flip")
class CoordFlip(_PointMap):
    """Mirror points, whose 1 to 3 coordinates lie along the last axis."""

    flip_x: PerSample[int] = argument(1, "Whether to mirror x.")
    flip_y: PerSample[int] = argument(0, "Whether to mirror y.")
    flip_z: PerSample[int] = argument(0, "Whether to mirror z.")
    center_x: PerSample[float] = argument(0.5, "The x that stays.")
    center_y: PerSample[float] = argument(0.5, "The y that stays.")
    center_z: PerSample[float] = argument(0.5, "The z that stays.")
    layout: str = argument("", 'The order of the coordinates, if not "x", "xy" or "xyz".')

    def check(self) -> None:
        if len(set(self.layout) & set("xyz")) != len(self.layout):
            raise ValueError(f"'layout' takes each of x, y and z at most once, not {self.layout!r}")

    @settled_by(*_FLIP_ARGUMENTS)
    def affine_map(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        labels = self.layout or "xyz"[:length]
        if len(labels) != length:
            raise ValueError(f"the points have {length} coordinates, but 'layout' is {labels!r}")
        columns = [(self.column(f"flip_{x}"), self.column(f"center_{x}")) for x in labels]
        count = max(len(column) for pair in columns for column in pair)
        matrices, shifts = np.zeros((count, length, length)), np.empty((count, length))
        for axis, (flips, centres) in enumerate(columns):
            matrices[:, axis, axis] = np.where(flips[:, 0], -1, 1)
            shifts[:, axis] = np.where(flips[:, 0], 2 * centres[:, 0], 0)
        return matrices, shifts


def _require_axis(rank: int) -> None:
    if rank == 0:
        raise ValueError("needs points along a last axis, not a scalar")
