"""A window given by its ends or extents along chosen axes."""

from collections.abc import Mapping

import numpy as np

from feedline.ir.dimension import Dimension, DimensionLike
from feedline.ir.tensor_type import TensorType
from feedline.operators.base import require
from feedline.operators.conversion import round_half_away
from feedline.operators.sampling.geometric import Geometric
from feedline.operators.sampling.plan import HIGH, ORIGIN, SIZE
from feedline.operators.schema import Floats, Ints, PerSample, argument
from feedline.storage.tensor_list import TensorList

_STARTS = ("start", "rel_start")
_ENDS = ("end", "rel_end", "shape", "rel_shape")


class SliceWindow(Geometric):
    arity = (1, 3)

    axes: PerSample[Ints] = argument((1, 0), "The axes that the coordinates are for.")
    axis_names: str = argument("WH", "The same by label. It takes precedence over `axes`.")
    start: PerSample[Ints | None] = argument(None, "Where the window begins.")
    rel_start: PerSample[Floats | None] = argument(None, "The same, as a share of the extent.")
    end: PerSample[Ints | None] = argument(None, "Where the window ends.")
    rel_end: PerSample[Floats | None] = argument(None, "The same, as a share of the extent.")
    shape: PerSample[Ints | None] = argument(None, "The window's extents.", minimum=0)
    rel_shape: PerSample[Floats | None] = argument(None, "The same, as shares.", minimum=0)
    normalized_anchor: bool = argument(True, "Whether a float start input holds shares.")
    normalized_shape: bool = argument(True, "Whether a float shape input holds shares.")

    def check(self) -> None:
        self.exclusive(*_STARTS)
        self.exclusive(*_ENDS)
        if len(self.node.inputs) == 2:
            raise ValueError("takes the start and shape inputs together, or neither")
        named = list(filter(self.given, _STARTS + _ENDS))
        if len(self.node.inputs) == 3 and named:
            raise ValueError(f"{named[0]!r} can't be given together with start and shape inputs")

    def extents(self, image: TensorType) -> Mapping[str, DimensionLike]:
        layout = image.layout or ""
        axes = self._axes(layout)[0].tolist() if self.known("axes") else range(len(layout))
        changed: dict[str, DimensionLike] = {
            layout[axis]: Dimension(0, image.shape[axis].max_length or -1) for axis in axes
        }
        if self.known("axes", "shape") and self.shape is not None and not self.given("rel_start"):
            sizes = _per_axis("shape", self.column("shape"), len(axes))[0]
            changed |= {layout[axis]: int(size) for axis, size in zip(axes, sizes, strict=True)}
        return changed

    def plan(self, plans: np.ndarray, layout: str, *inputs: TensorList) -> None:
        chosen = np.arange(len(plans))[:, np.newaxis], self._axes(layout)
        extent = plans[..., HIGH][chosen]
        if inputs:
            start = self._input("the start input", inputs[0], self.normalized_anchor, extent)
            end = start + self._input("the shape input", inputs[1], self.normalized_shape, extent)
        else:
            start, end = self._named_ends(extent)
        start, end = round_half_away(start), round_half_away(end)

        def outside(index: int) -> str:
            first, last, whole = (each[index].tolist() for each in (start, end, extent))
            spans = ", ".join(
                f"{a:.0f}:{b:.0f} of {c:.0f}" for a, b, c in zip(first, last, whole, strict=True)
            )
            return f"the slice ({spans}) is outside the bounds of the input"

        require((start >= 0) & (start <= end) & (end <= extent), outside)
        plans[..., ORIGIN][chosen], plans[..., SIZE][chosen] = start, end - start

    def _axes(self, layout: str) -> np.ndarray:
        rank = len(layout)
        if self.given("axes") and not self.given("axis_names"):
            axes = self.column("axes").astype(np.intp)
            require((axes >= -rank) & (axes < rank), f"'axes' must be from {-rank} to {rank - 1}")
        elif set(self.axis_names) <= set(layout):
            axes = np.array([[layout.index(label) for label in self.axis_names]], np.intp)
        else:
            raise ValueError(f"'axis_names' is {self.axis_names!r}, but the layout is {layout!r}")
        require(np.diff(np.sort(axes % rank)) > 0, "an axis is named twice")
        return axes % rank

    def _named_ends(self, extent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        start, end = np.zeros_like(extent), extent
        for name in filter(self.given, _STARTS + _ENDS):
            values = _per_axis(name, self.column(name), extent.shape[1])
            relative = name.startswith("rel_")
            # Shares are float32, as in DALI, so that ties round the same way.
            values = values.astype(np.float32) * extent if relative else values + 0 * extent
            if name in _STARTS:
                start = values
            else:
                end = start + values if name.endswith("shape") else values
        return start, end

    def _input(self, name: str, batch: TensorList, shares: bool, extent: np.ndarray) -> np.ndarray:
        values = _per_axis(name, batch.as_array().reshape(len(batch), -1), extent.shape[1])
        return values * (extent if shares and values.dtype.kind == "f" else np.ones_like(extent))


def _per_axis(name: str, table: np.ndarray, count: int) -> np.ndarray:
    if table.shape[1] != count:
        raise ValueError(f"{name!r} has {table.shape[1]} values for {count} axes")
    return table
