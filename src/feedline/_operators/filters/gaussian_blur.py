import functools
import math

import numpy as np

from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample
from feedline._operators.filters.correlation import UNIT, LinearFilter, data_axes, per_axis
from feedline._operators.registry import register
from feedline._operators.schema import Floats, Ints, PerSample, argument

_LARGEST_WINDOW = 2047
# How many sigmas out a tap still counts. Further ones weigh under 1e-4 or 1e-14 of the centre.
_REACH_FOR_BYTES, _REACH = 4.3, 8.1


@register("gaussian_blur")
class GaussianBlur(LinearFilter):
    """Blur along every axis but the frames and channels. Borders are reflected."""

    sigma: PerSample[Floats] = argument(
        (0.0,),
        "The standard deviation: one, or one for each data axis. 0 takes it from the window, as "
        "0.3 * (radius - 1) + 0.8.",
        minimum=0,
    )
    window_size: PerSample[Ints] = argument(
        (0,),
        "The odd number of taps, at most 2047: one, or one for each data axis. 0 gives a radius "
        "of 3 sigmas, rounded up.",
        minimum=0,
    )

    def check(self) -> None:
        if self.known("sigma", "window_size"):
            self._windows(max(len(self.sigma), len(self.window_size), 1), _REACH)

    def infer(self, image: TensorType, *_: TensorType) -> TensorType:
        if image.layout:
            count = len(data_axes(image.layout, len(image.layout)))
            per_axis("sigma", self.sigma, count)
            per_axis("window_size", self.window_size, count)
        return self.same_shape_type(image)

    def run(self, image: Sample) -> np.ndarray:
        pixels = image.array
        axes, out = data_axes(image.layout, pixels.ndim), self.result_for(pixels, pixels.shape)
        windows = self._windows(len(axes), _REACH_FOR_BYTES if out.itemsize == 1 else _REACH)
        if out.size:
            self.correlate_axes(pixels, axes, windows, out)
        return out

    def _windows(self, count: int, reach: float) -> list[np.ndarray]:
        sigmas = per_axis("sigma", self.sigma, count)
        sizes = per_axis("window_size", self.window_size, count)
        return [_window(sigma, size, reach) for sigma, size in zip(sigmas, sizes, strict=True)]


@functools.lru_cache(maxsize=256)
def _window(sigma: float, size: int, reach: float) -> np.ndarray:
    if not (sigma or size):
        raise ValueError("'sigma' or 'window_size' must be above 0 for every axis")
    if size and size % 2 == 0:
        raise ValueError(f"'window_size' must be odd, not {size}")
    if (size // 2 if size else 3 * sigma) > _LARGEST_WINDOW // 2:
        name = "window_size" if size else "sigma"
        raise ValueError(f"{name!r} asks for a window of more than {_LARGEST_WINDOW} taps")
    radius = size // 2 if size else math.ceil(3 * sigma)
    sigma = sigma or 0.3 * (radius - 1) + 0.8
    radius = int(min(radius, reach * sigma))
    if radius == 0:
        return UNIT
    weights = [math.exp(-0.5 * (step / sigma) ** 2) for step in range(-radius, radius + 1)]
    total = sum(weights)
    return np.array([weight / total for weight in weights], np.float32)
