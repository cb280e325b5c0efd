import math
from dataclasses import replace

import numpy as np

from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample, SampleOperator
from feedline._operators.pasting.colours import fill_pixel
from feedline._operators.pasting.layouts import interleaved, require_interleaved
from feedline._operators.registry import register
from feedline._operators.sampling.geometric import MAX_SIDE
from feedline._operators.schema import REQUIRED, Floats, PerSample, argument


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
        image, is_fixed = interleaved(image), self.known("ratio", "min_canvas_size")
        sides = [
            self._canvas_side(side.get_length()) if is_fixed and side.is_static else None
            for side in list(image.shape)[:2]
        ]
        return replace(image, shape=PartialShape([*sides, image.shape[2]]))

    def run(self, image: Sample) -> Sample:
        self.check()
        pixels = image.array
        require_interleaved(image.layout, pixels.ndim)
        height, width, channels = pixels.shape
        colour = fill_pixel(self.fill_value, channels, pixels.dtype)
        rows, columns = self._canvas_side(height), self._canvas_side(width)
        out = self.output((rows, columns, channels), pixels.dtype)
        top, left = _scaled(rows - height, self.paste_y), _scaled(columns - width, self.paste_x)
        # Whole rows are copied far faster than single pixels are repeated.
        out[...] = colour[np.newaxis].repeat(columns, 0)
        out[top : top + height, left : left + width] = pixels
        return Sample(out, "HWC")

    def _canvas_side(self, side: int) -> int:
        if max(self.ratio * max(side, 1), self.min_canvas_size) > MAX_SIDE:
            raise ValueError(f"'ratio' and 'min_canvas_size' may make at most {MAX_SIDE} a side")
        return max(_scaled(side, self.ratio), math.floor(self.min_canvas_size))


def _scaled(count: int, factor: float) -> int:
    """The product in float32, as in DALI, so that it is floored to the same pixel."""
    return int(np.float32(factor) * np.float32(count))
