"""Operators that make and combine affine matrices, each of n rows and n + 1 columns."""

import functools
import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._ops.base import is_sequence, require
from feedline._ops.frames import FrameRows, frame_counts, frames_as_samples, split
from feedline._ops.registry import register
from feedline._ops.schema import REQUIRED, Floats, PerSample, argument
from feedline._storage.batch import Batch

_MAX_DIMENSIONS = 6
_MATRIX, _SEQUENCE = "**", "F**"
_SHEAR_DIMENSIONS = {2: 2, 6: 3}
_OFF_DIAGONAL = {count: np.flatnonzero(1 - np.eye(count)) for count in (2, 3)}
_NO_OFFSET = np.zeros((1, 1))


def rotations(degrees: np.ndarray, axes: np.ndarray | None = None) -> np.ndarray:
    """A matrix for each angle: in the plane, or right-handed about each row of `axes`."""
    radians = np.radians(degrees)
    cosine, sine = np.cos(radians), np.sin(radians)
    if axes is None:
        return np.array([cosine, -sine, sine, cosine]).T.reshape(-1, 2, 2)
    if axes.shape[1] != 3:
        raise ValueError(f"'axis' needs 3 values, not {axes.shape[1]}")
    lengths = np.hypot.reduce(axes, axis=1, keepdims=True)
    require((lengths > 0) & (lengths < np.inf), "'axis' must be finite and not zero")
    units = axes / lengths
    along = units[:, :, np.newaxis] * units[:, np.newaxis]
    across = np.cross(np.eye(3), units[:, np.newaxis])
    return along + cosine.reshape(-1, 1, 1) * (np.eye(3) - along) + sine.reshape(-1, 1, 1) * across


class _Transform(FrameRows):
    arity = (0, 1)
    devices = ("cpu",)
    vectors: ClassVar[tuple[str, ...]] = ()
    """The arguments that have a value for each dimension."""

    reverse_order: bool = argument(False, "Apply the transforms from last to first.")

    def own_matrices(self, dimensions: int | None) -> list[np.ndarray]:
        """What follows the inputs, which have that many dimensions if there are any."""
        raise NotImplementedError

    def dimensions(self) -> int | None:
        """The number of dimensions, if the arguments tell it before any data is read."""
        return max((self.length_of(name) or 0 for name in self.vectors), default=0) or None

    def length_of(self, name: str) -> int | None:
        if self.known(name):
            return len(getattr(self, name) or ())
        kind = self.node.arguments[name].type
        is_plain = kind.layout is not None and not is_sequence(kind.layout)
        return kind.shape.max_size if is_plain and kind.shape.is_static else None

    def infer(self, *inputs: TensorType) -> TensorType:
        count = None if inputs else self.dimensions()
        for each in inputs:
            if each.layout is not None and each.shape.is_static:
                count = _dimensions_of(each.shape.to_shape()[is_sequence(each.layout) :])
        shape = [count, count and count + 1]
        layouts = [value.type.layout for value in self.node.operands]
        if any(map(is_sequence, layouts)):
            return TensorType(DataType.FLOAT, PartialShape([None, *shape]), _SEQUENCE)
        if None in layouts:
            return TensorType(DataType.FLOAT)
        return TensorType(DataType.FLOAT, PartialShape(shape), _MATRIX)

    def run_batch(self, *inputs: Batch) -> Batch:
        counts = frame_counts([*inputs, *self._fed.values()])
        if counts is None:
            return Batch(self._product(inputs, self.context.tick.size), _MATRIX)
        frames = [frames_as_samples(each, counts) for each in inputs]
        with self.by_frame(counts) as framewise:
            matrices = framewise._product(frames, int(counts.sum()))
        shapes = np.column_stack([counts, np.tile(matrices.shape[1:], (len(counts), 1))])
        return split(matrices, shapes, _SEQUENCE)

    def _product(self, inputs: Sequence[Batch], count: int) -> np.ndarray:
        if not all(each.is_dense_tensor() for each in inputs):
            raise ValueError("the matrices of a batch must have one shape")
        factors = [each.as_array() for each in inputs]
        given = [_dimensions_of(each.shape[1:]) for each in factors]
        with np.errstate(all="ignore"):
            factors += self.own_matrices(given[0] if given else None)
            if len(sizes := {each.shape[1] for each in factors}) > 1:
                raise ValueError(f"can't combine transforms of {sorted(sizes)} dimensions")
            product = functools.reduce(_then, factors[::-1] if self.reverse_order else factors)
            out = np.empty((count, *product.shape[1:]), np.float32)
            out[...] = product
        return out


class _Centred(_Transform):
    center: PerSample[Floats | None] = argument(None, "The point that stays, if not the origin.")

    def about_centre(self, linear: np.ndarray) -> list[np.ndarray]:
        if not self.given("center"):
            return [_affine(linear, _NO_OFFSET)]
        centre = self.column("center")
        if centre.shape[1] != linear.shape[1]:
            raise ValueError(f"'center' needs {linear.shape[1]} values, not {centre.shape[1]}")
        return [_affine(linear, centre - (linear @ centre[..., np.newaxis])[..., 0])]


@register("transforms.translation")
class Translation(_Transform):
    """Make a matrix that shifts points, after the input matrix if there is one."""

    vectors = ("offset",)

    offset: PerSample[Floats] = argument(REQUIRED, "The shift along each dimension.")

    def own_matrices(self, dimensions: int | None) -> list[np.ndarray]:
        offset = self.column("offset")
        return [_affine(_identity(offset.shape[1], "offset"), offset)]


@register("transforms.scale")
class Scale(_Centred):
    """Make a matrix that scales points, after the input matrix if there is one."""

    vectors = ("scale",)

    scale: PerSample[Floats] = argument(REQUIRED, "The factor of each dimension, or one for all.")
    ndim: int | None = argument(
        None, "The number of dimensions, for one factor.", choices=range(1, _MAX_DIMENSIONS + 1)
    )

    def dimensions(self) -> int | None:
        return self.ndim or super().dimensions()

    def own_matrices(self, dimensions: int | None) -> list[np.ndarray]:
        factors = self.column("scale")
        count = self.ndim or dimensions or factors.shape[1]
        if factors.shape[1] not in (1, count):
            raise ValueError(f"'scale' has {factors.shape[1]} values for {count} dimensions")
        return self.about_centre(_identity(count, "scale") * factors[:, np.newaxis])


@register("transforms.rotation")
class Rotation(_Centred):
    """Make a matrix that turns points, after the input matrix if there is one."""

    angle: PerSample[float] = argument(REQUIRED, "In degrees, from the x axis towards the y axis.")
    axis: PerSample[Floats | None] = argument(None, "The (x, y, z) to turn about, in 3D.")

    def dimensions(self) -> int:
        return 3 if self.given("axis") else 2

    def own_matrices(self, dimensions: int | None) -> list[np.ndarray]:
        axes = self.column("axis") if self.given("axis") else None
        return self.about_centre(rotations(self.column("angle")[:, 0], axes))


@register("transforms.shear")
class Shear(_Centred):
    """Make a matrix that shears points, after the input matrix if there is one."""

    shear: PerSample[Floats | None] = argument(
        None, "How far one coordinate moves with another: (xy, yx), or (xy, xz, yx, yz, zx, zy)."
    )
    angles: PerSample[Floats | None] = argument(None, "The same as angles, from -90 to 90 degrees.")

    @property
    def _name(self) -> str:
        return "shear" if self.given("shear") else "angles"

    def check(self) -> None:
        self.exclusive("shear", "angles")
        if not self.given(self._name):
            raise ValueError("needs 'shear' or 'angles'")

    def dimensions(self) -> int | None:
        return _SHEAR_DIMENSIONS.get(self.length_of(self._name) or 0)

    def own_matrices(self, dimensions: int | None) -> list[np.ndarray]:
        factors = self.column(self._name)
        count = _SHEAR_DIMENSIONS.get(factors.shape[1])
        if count is None:
            raise ValueError(f"{self._name!r} needs 2 or 6 values, not {factors.shape[1]}")
        if self.given("angles"):
            require(np.abs(factors) <= 90, "'angles' must be from -90 to 90")
            factors = np.tan(np.radians(factors))
        linear = _identity(count, self._name).repeat(len(factors), 0)
        linear.reshape(len(factors), -1)[:, _OFF_DIAGONAL[count]] = factors
        return self.about_centre(linear)


@register("transforms.crop")
class Crop(_Transform):
    """Make a matrix that maps one box onto another, after the input matrix if there is one.

    A corner that has one value has it in every dimension.
    """

    vectors = ("from_start", "from_end", "to_start", "to_end")

    from_start: PerSample[Floats] = argument((0.0,), "The point that goes to `to_start`.")
    from_end: PerSample[Floats] = argument((1.0,), "The point that goes to `to_end`.")
    to_start: PerSample[Floats] = argument((0.0,), "Where `from_start` goes.")
    to_end: PerSample[Floats] = argument((1.0,), "Where `from_end` goes.")
    absolute: bool = argument(False, "Swap a start and an end that are out of order.")

    def dimensions(self) -> int | None:
        return None if None in map(self.length_of, self.vectors) else super().dimensions()

    def own_matrices(self, dimensions: int | None) -> list[np.ndarray]:
        corners = [self._corner(name) for name in self.vectors]
        count = dimensions or max(corner.shape[1] for corner in corners)
        for name, corner in zip(self.vectors, corners, strict=True):
            if corner.shape[1] not in (1, count):
                raise ValueError(f"{name!r} has {corner.shape[1]} values for {count} dimensions")
        start, end, new_start, new_end = corners
        if self.absolute:
            start, end = np.minimum(start, end), np.maximum(start, end)
            new_start, new_end = np.minimum(new_start, new_end), np.maximum(new_start, new_end)
        require(start != end, "'from_start' and 'from_end' must differ in every dimension")
        factors = (new_end - new_start) / (end - start)
        linear = _identity(count, "from_start") * factors[:, np.newaxis]
        return [_affine(linear, new_start - factors * start)]

    def _corner(self, name: str) -> np.ndarray:
        corner = self.column(name)
        return corner if corner.size else np.array([self.schema[name].default])


@register("transforms.combine")
class Combine(_Transform):
    """Make one matrix that does what the input matrices do in turn."""

    arity = (2, 99)

    def own_matrices(self, dimensions: int | None) -> list[np.ndarray]:
        return []


def _dimensions_of(shape: Sequence[int]) -> int:
    if len(shape) != 2 or shape[1] != shape[0] + 1 or not math.prod(shape):
        raise ValueError(f"a matrix needs n rows and n + 1 columns, not the shape {list(shape)}")
    return shape[0]


@functools.cache
def _identity(count: int, name: str) -> np.ndarray:
    if not 1 <= count <= _MAX_DIMENSIONS:
        raise ValueError(f"{name!r} needs 1 to {_MAX_DIMENSIONS} dimensions, not {count}")
    return np.eye(count)[np.newaxis]


def _affine(linear: np.ndarray, offset: np.ndarray) -> np.ndarray:
    count = linear.shape[1]
    matrices = np.empty((max(len(linear), len(offset)), count, count + 1))
    matrices[..., :-1], matrices[..., -1] = linear, offset
    return matrices


def _then(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    both = np.matmul(second[..., :-1], first, dtype=np.float64)
    both[..., -1] += second[..., -1]
    return both
