from typing import Any

import numpy as np

from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample, SampleOperator, settled_by
from feedline._operators.pasting.colours import fill_pixel
from feedline._operators.registry import register
from feedline._operators.schema import Floats, Ints, PerSample, argument

_NUDGE = 1 + 2.0**-24  # the rounding of a float32, so that 0.7 of 10 pixels is 7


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
            self._listed_axes(data.layout, data.shape.rank)
        return data

    def run(self, data: Sample) -> np.ndarray:
        values, layout = data
        colour = self.colour(values.shape, values.dtype, layout)
        boxes = self.boxes(values.shape, layout)
        out = self.output(values.shape, values.dtype)
        out[...] = values
        for box in boxes:
            part = colour[box[layout.index("C")]] if colour.ndim else colour
            region = out[box]
            # Whole rows are copied far faster than single pixels are repeated.
            is_interleaved = part.ndim == 1 and region.ndim > 1
            region[...] = part[np.newaxis].repeat(region.shape[-2], 0) if is_interleaved else part
        return out

    def colour(self, extents: tuple[int, ...], dtype: np.dtype[Any], layout: str) -> np.ndarray:
        """A scalar, or a value for each channel that broadcasts along the axes after C."""
        if len(self.fill_value) == 1 or "C" not in layout:
            return fill_pixel(self.fill_value, 1, dtype).reshape(())
        axis = layout.index("C")
        pixel = fill_pixel(self.fill_value, extents[axis], dtype)
        return pixel.reshape(len(pixel), *[1] * (len(extents) - axis - 1))

    def boxes(self, extents: tuple[int, ...], layout: str) -> list[tuple[slice, ...]]:
        anchor = self.anchor or (0.0,) * len(self.shape)
        axes, count = self._listed_axes(layout, len(extents)), len(anchor)
        if count != len(self.shape) or count % len(axes):
            raise ValueError(
                f"'anchor' and 'shape' need {len(axes)} values for each box, but have {count} and "
                f"{len(self.shape)} in all"
            )
        boxes = []
        for first in range(0, count, len(axes)):
            box = [slice(None)] * len(extents)
            for number, axis in enumerate(axes, first):
                box[axis] = self._span(anchor[number], self.shape[number], extents[axis])
            boxes.append(tuple(box))
        return boxes

    def _span(self, anchor: float, size: float, extent: int) -> slice:
        anchor *= extent if self.normalized or self.normalized_anchor else 1
        size *= extent if self.normalized or self.normalized_shape else 1
        start = anchor - size / 2 if self.centered_anchor else anchor
        return slice(_pixel(start, extent), _pixel(start + size, extent))

    @settled_by()
    def _listed_axes(self, layout: str, rank: int) -> list[int]:
        if self.axis_names:
            name, axes = "axis_names", [layout.find(label) for label in self.axis_names]
        elif self.axes:
            name, axes = "axes", [axis + rank if axis < 0 else axis for axis in self.axes]
        else:
            name, axes = "axes", [axis for axis in range(rank) if layout[axis : axis + 1] != "C"]
        if not axes or len(set(axes) & set(range(rank))) != len(axes):
            found = f"the layout {layout!r}" if layout else f"{rank} unlabelled axes"
            raise ValueError(f"{name!r} must list different axes of the input, which has {found}")
        return axes


def _pixel(place: float, extent: int) -> int:
    return extent if place >= extent else int(place * _NUDGE) if place > 0 else 0
