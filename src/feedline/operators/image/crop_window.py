"""The window of a given size and relative position, which several operators cut."""

from collections.abc import Mapping

import numpy as np

from feedline.ir.dimension import Dimension, DimensionLike
from feedline.ir.tensor_type import TensorType
from feedline.operators.base import require
from feedline.operators.conversion import round_half_away
from feedline.operators.sampling.geometric import Geometric
from feedline.operators.sampling.plan import HIGH, MAX_EXTENT, ORIGIN, SIZE
from feedline.operators.schema import Floats, PerSample, argument

_SIDES = {"D": "crop_d", "H": "crop_h", "W": "crop_w"}
_POSITIONS = {"D": "crop_pos_z", "H": "crop_pos_y", "W": "crop_pos_x"}
_AXIS_NAMES = {"D": "depth", "H": "height", "W": "width"}


class CropWindow(Geometric):
    assumed_layouts = Geometric.assumed_layouts | {4: "DHWC"}  # type: ignore[operator]

    crop: PerSample[Floats | None] = argument(
        None, "The window's (height, width) or (depth, height, width).", minimum=0
    )
    crop_d: PerSample[float] = argument(0.0, "The window's depth; 0 keeps all.", minimum=0)
    crop_h: PerSample[float] = argument(0.0, "The window's height; 0 keeps all.", minimum=0)
    crop_w: PerSample[float] = argument(0.0, "The window's width; 0 keeps all.", minimum=0)
    crop_pos_x: PerSample[float] = argument(0.5, "From 0 at the left to 1 at the right.")
    crop_pos_y: PerSample[float] = argument(0.5, "From 0 at the top to 1 at the bottom.")
    crop_pos_z: PerSample[float] = argument(0.5, "From 0 at the front to 1 at the back.")
    rounding: str = argument(
        "round", "How the window's corner becomes a whole pixel.", choices=["round", "truncate"]
    )

    out_of_bounds_policy = "error"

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
        layout = image.layout or ""
        if not self.known("crop"):
            return {label: self._unknown(image.extent(label)) for label in layout if label in "DHW"}
        changed: dict[str, DimensionLike] = {}
        for label, side in self._sides_in(layout).items():
            extent = image.extent(label)
            if not self.known(_SIDES[label]):
                changed[label] = self._unknown(extent)
            elif size := int(side[0]):
                changed[label] = self._fitted(size, extent, label)
        return changed

    def plan(self, plans: np.ndarray, layout: str) -> None:
        for label, side in self._sides_in(layout).items():
            row = plans[:, layout.index(label)]
            extent = row[:, HIGH]
            size = np.where(side >= 1, np.trunc(side), extent)
            position = self.column(_POSITIONS[label])[:, 0]
            if not self.known(_POSITIONS[label]):
                problem = f"{_POSITIONS[label]!r} must be from 0 to 1"
                require((position >= 0) & (position <= 1), problem)
            # Positions are float32, as in DALI, so that ties round the same way.
            corner = position.astype(np.float32) * (extent - size)
            corner = round_half_away(corner) if self.rounding == "round" else np.trunc(corner)
            if self.out_of_bounds_policy == "error":
                _require_fit(size, extent, label)
            elif self.out_of_bounds_policy == "trim_to_shape":
                corner, size = np.maximum(corner, 0), np.minimum(size, extent)
            row[:, ORIGIN], row[:, SIZE] = corner, size

    def _sides(self) -> dict[str, np.ndarray]:
        """The window's extents by label, each with one value or one for each sample."""
        if self.given("crop"):
            table = self.column("crop")
            if table.shape[1] not in (2, 3):
                raise ValueError(f"'crop' needs 2 or 3 values, not {table.shape[1]}")
            sides = dict(zip("DHW"[-table.shape[1] :], table.T, strict=True))
        else:
            sides = {x: self.column(name)[:, 0] for x, name in _SIDES.items() if self.given(name)}
        if any(side.max() > MAX_EXTENT for side in sides.values()):
            raise ValueError(f"the window is larger than the limit of {MAX_EXTENT} pixels a side")
        return sides

    def _sides_in(self, layout: str) -> dict[str, np.ndarray]:
        sides = self._sides()
        if "D" in sides and "D" not in layout:
            if "F" in layout:
                raise ValueError(f"the window has a depth, but the layout {layout!r} has none")
            del sides["D"]
        return sides

    def _unknown(self, extent: Dimension) -> Dimension:
        pads = self.out_of_bounds_policy not in ("error", "trim_to_shape")
        return Dimension() if pads else Dimension(0, extent.max_length or -1)

    def _fitted(self, size: int, extent: Dimension, label: str) -> DimensionLike:
        most = size if extent.max_length is None else min(size, extent.max_length)
        if self.out_of_bounds_policy == "trim_to_shape":
            return Dimension(min(size, extent.min_length), most)
        if self.out_of_bounds_policy == "error" and most < size:
            raise ValueError(_too_large(size, extent, label))
        return size


def _require_fit(size: np.ndarray, extent: np.ndarray, label: str) -> None:
    require(size <= extent, lambda index: _too_large(int(size[index]), int(extent[index]), label))


def _too_large(size: int, extent: object, label: str) -> str:
    return f"the crop's {_AXIS_NAMES[label]} of {size} is larger than the input's, {extent}"
