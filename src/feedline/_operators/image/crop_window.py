"""The window of a given size and relative position, which several operators cut."""

import functools
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from feedline._ir.dimension import Dimension, DimensionLike
from feedline._ir.errors import SampleError
from feedline._ir.tensor_type import TensorType
from feedline._native.jit import Float64Cube, Float64s, Float64Table, kernel
from feedline._operators.base import Kernels, require, settled_by
from feedline._operators.sampling.geometric import MAX_SIDE, Geometric
from feedline._operators.sampling.plan import HIGH, ORIGIN, SIZE
from feedline._operators.schema import Floats, PerSample, argument

_SIDES = {"D": "crop_d", "H": "crop_h", "W": "crop_w"}
_SIZE_ARGUMENTS = ("crop", *_SIDES.values())
_POSITIONS = {"D": "crop_pos_z", "H": "crop_pos_y", "W": "crop_pos_x"}
_AXIS_NAMES = {"D": "depth", "H": "height", "W": "width"}
_ALL_FIT = -1


@kernel()
def place_windows(
    plans: Float64Cube, axis: int, sides: Float64s, places: Float64Table, rounds: bool, trims: bool
) -> int:
    """Cut one axis of each plan. Returns the first sample whose window is larger than it."""
    first_misfit = _ALL_FIT
    for sample in range(len(plans) - 1, -1, -1):
        row, side = plans[sample, axis], sides[sample % len(sides)]
        size = np.trunc(side) if side >= 1 else row[HIGH]
        # Positions are float32, as in DALI, so that ties round the same way.
        corner = np.float32(places[sample % len(places), 0]) * (row[HIGH] - size)
        corner = np.trunc(corner + np.copysign(0.5, corner) if rounds else corner)
        if size > row[HIGH]:
            first_misfit = sample
            corner, size = (0.0, row[HIGH]) if trims else (corner, size)
        row[ORIGIN], row[SIZE] = corner, size
    return first_misfit


class CropWindow(Geometric):
    kernels: ClassVar[Kernels] = (place_windows,)
    assumed_layouts: ClassVar[Mapping[int, str]] = {**Geometric.assumed_layouts, 4: "DHWC"}

    crop: PerSample[Floats | None] = argument(
        None, "The window's (height, width) or (depth, height, width). Below 1 keeps all."
    )
    crop_d: PerSample[float] = argument(0.0, "The window's depth, or its number of frames.")
    crop_h: PerSample[float] = argument(0.0, "The window's height. Below 1 keeps all.")
    crop_w: PerSample[float] = argument(0.0, "The window's width. Below 1 keeps all.")
    crop_pos_x: PerSample[float] = argument(0.5, "From 0 at the left to 1 at the right.")
    crop_pos_y: PerSample[float] = argument(0.5, "From 0 at the top to 1 at the bottom.")
    crop_pos_z: PerSample[float] = argument(0.5, "From 0 at the front to 1 at the back.")
    rounding: str = argument(
        "round", "How the window's corner becomes a whole pixel.", choices=["round", "truncate"]
    )

    out_of_bounds_policy = "error"

    @property
    def pads(self) -> bool:
        return self.out_of_bounds_policy in ("pad", "constant")

    def check(self) -> None:
        self.exclusive("crop", list(_SIDES.values()))
        if self.given("crop_h") != self.given("crop_w"):
            raise ValueError("'crop_h' and 'crop_w' must be given together")
        for name in _POSITIONS.values():
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name!r} must be from 0 to 1, not {getattr(self, name)}")
        if self.known("crop"):
            self._sides()

    def extents(self, image: TensorType) -> Mapping[str, DimensionLike]:
        axes = _axes_in(image.layout or "")
        if not self.known("crop"):
            return {label: self._unknown(image.extent(label)) for label in axes.values()}
        changed: dict[str, DimensionLike] = {}
        for name, side in self._sides().items():
            if label := axes.get(name):
                if not self.known(_SIDES[name]):
                    changed[label] = self._unknown(image.extent(label))
                elif side[0] >= 1:
                    changed[label] = self._fitted(int(side[0]), image.extent(label), name)
        return changed

    def plan(self, plans: np.ndarray, layout: str) -> None:
        axes, rounds = _axes_in(layout), self.rounding == "round"
        trims = self.out_of_bounds_policy == "trim_to_shape"
        for label, side in self._sides().items():
            if label not in axes:
                continue
            axis, position = layout.index(axes[label]), self.column(_POSITIONS[label])
            if not self.known(_POSITIONS[label]):
                problem = f"{_POSITIONS[label]!r} must be from 0 to 1"
                require((position >= 0) & (position <= 1), problem)
            sample = place_windows(plans, axis, side, position, rounds, trims)
            if sample != _ALL_FIT and self.out_of_bounds_policy == "error":
                size, extent = map(int, plans[sample, axis, [SIZE, HIGH]])
                raise SampleError(sample, self._too_large(size, extent, label))
        if self.pads:
            sizes = plans[:, [layout.index(label) for label in axes.values()], SIZE]
            fits = sizes.prod(1) <= self.max_pixels
            require(fits, lambda index: self.too_many_pixels(sizes[index], _SIZE_ARGUMENTS))

    @settled_by(*_SIZE_ARGUMENTS)
    def _sides(self) -> dict[str, np.ndarray]:
        """The window's extents by label, each with one value or one for each sample."""
        if self.given("crop"):
            table = self.column("crop")
            if table.shape[1] not in (2, 3):
                raise ValueError(f"'crop' needs 2 or 3 values, not {table.shape[1]}")
            sides = dict(zip("DHW"[-table.shape[1] :], table.T.copy(), strict=True))
        else:
            sides = {x: self.column(name)[:, 0] for x, name in _SIDES.items() if self.given(name)}
        for label, side in sides.items():
            if side.max() > MAX_SIDE:
                raise ValueError(f"{self._name_of(label)!r} is past the limit of {MAX_SIDE} a side")
        return sides

    def _name_of(self, label: str) -> str:
        return "crop" if self.given("crop") else _SIDES[label]

    def _unknown(self, extent: Dimension) -> Dimension:
        return Dimension() if self.pads else Dimension(0, extent.max_length or -1)

    def _fitted(self, size: int, extent: Dimension, label: str) -> DimensionLike:
        most = size if extent.max_length is None else min(size, extent.max_length)
        if self.out_of_bounds_policy == "trim_to_shape":
            return Dimension(min(size, extent.min_length), most)
        if self.out_of_bounds_policy == "error" and most < size:
            raise ValueError(self._too_large(size, extent, label))
        return size

    def _too_large(self, size: int, extent: object, label: str) -> str:
        side = f"{_AXIS_NAMES[label]} of {size} in {self._name_of(label)!r}"
        return f"the {side} is larger than the input's, {extent}"


@functools.lru_cache
def _axes_in(layout: str) -> dict[str, str]:
    """The label of the axis that each side cuts. Where there is no depth, frames stand in."""
    depth = "D" if "D" in layout else "F"
    return {side: label for side, label in zip("DHW", f"{depth}HW", strict=True) if label in layout}
