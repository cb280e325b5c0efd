import math

import numpy as np

from feedline._ir.tensor_type import TensorType
from feedline._native.jit import Bytes, kernel
from feedline._native.memory import read, write
from feedline._operators.base import Sample, SampleOperator
from feedline._operators.pasting.layouts import require_interleaved
from feedline._operators.registry import register
from feedline._operators.schema import PerSample, argument

_MAX_TILE = 2**31 - 1


@kernel(nogil=True)
def blank_squares(
    image: Bytes,
    height: int,
    tile: float,
    side: float,
    angle: float,
    shift_x: float,
    shift_y: float,
    hidden: Bytes,
) -> None:
    """Zero the pixels in the grid's squares. `hidden` has room for a flag for each column."""
    width, cosine, sine = len(hidden), math.cos(angle), math.sin(angle)
    pixel = len(image) // (height * width)
    for y in range(height):
        for x in range(width):
            u, v = x * cosine - y * sine - shift_x, x * sine + y * cosine - shift_y
            u, v = u - np.floor(u / tile) * tile, v - np.floor(v / tile) * tile
            write(hidden, x, (u < side) & (v < side))
        start = 0
        for x in range(width + 1):
            if x == width or not read(hidden, x):
                for byte in range((y * width + start) * pixel, (y * width + x) * pixel):
                    write(image, byte, 0)
                start = x + 1


@register("grid_mask")
class GridMask(SampleOperator):
    """Zero a regular grid of squares in each image (GridMask, arXiv:2001.04086)."""

    kernels = (blank_squares,)

    tile: PerSample[int] = argument(100, "The pixels from one square to the next.", minimum=1)
    ratio: PerSample[float] = argument(0.5, "A square's side over `tile`.")
    angle: PerSample[float] = argument(0.0, "The grid's turn about the first pixel, in radians.")
    shift_x: PerSample[float] = argument(0.0, "The grid's shift along its own x axis.")
    shift_y: PerSample[float] = argument(0.0, "The grid's shift along its own y axis.")

    def infer(self, image: TensorType) -> TensorType:
        _require_image(image.layout, image.shape.rank)
        return image

    def run(self, image: Sample) -> np.ndarray:
        _require_image(image.layout, image.array.ndim)
        if self.tile > _MAX_TILE:
            raise ValueError(f"'tile' must be at most {_MAX_TILE}")
        out = self.output(image.array.shape, image.array.dtype)
        out[...] = image.array
        if out.size:
            tile, hidden = float(self.tile), np.empty(out.shape[1], np.uint8)
            side = float(np.float32(min(max(self.ratio, 0), 1) * tile))
            memory, shifts = out.reshape(-1).view(np.uint8), (self.shift_x, self.shift_y)
            blank_squares(memory, len(out), tile, side, self.angle, *shifts, hidden)
        return out


def _require_image(layout: str | None, rank: int | None) -> None:
    if layout not in (None, "", "HW") or rank not in (None, 2):
        require_interleaved(layout, rank)
