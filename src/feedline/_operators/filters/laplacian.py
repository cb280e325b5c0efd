import functools
import math
from collections.abc import Sequence

import numpy as np

from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample
from feedline._operators.filters.correlation import LinearFilter, data_axes, per_axis
from feedline._operators.registry import register
from feedline._operators.schema import Floats, Ints, PerSample, argument

_LARGEST_WINDOW = 23


@register("laplacian")
class Laplacian(LinearFilter):
    """Sum the second derivatives along all axes but the frames and channels.

    Each derivative is smoothed along the other axes. Borders are reflected.
    """

    window_size: PerSample[Ints] = argument(
        (3,), "The derivative's taps, odd and at most 23: one, or one an axis.", minimum=3
    )
    smoothing_size: PerSample[Ints | None] = argument(
        None, "The smoothing's taps, likewise; 1 is none. By default the derivative's.", minimum=1
    )
    scale: PerSample[Floats] = argument((1.0,), "A factor for the derivatives, or one for each.")
    normalized_kernel: bool = argument(
        False, "Divide each derivative by the gain of its windows. It excludes `scale`."
    )

    def check(self) -> None:
        if self.normalized_kernel:
            self.exclusive("normalized_kernel", "scale")
        for name in ("window_size", "smoothing_size"):
            for size in getattr(self, name) or ():
                if size % 2 == 0 or size > _LARGEST_WINDOW:
                    raise ValueError(f"{name!r} must be odd and at most 23, not {size}")

    def infer(self, image: TensorType, *_: TensorType) -> TensorType:
        if image.layout and self.known("window_size", "smoothing_size", "scale"):
            self._terms(len(data_axes(image.layout, len(image.layout))))
        return self.same_shape_type(image)

    @np.errstate(all="ignore")
    def run(self, image: Sample) -> np.ndarray:
        self.check()
        pixels = image.array
        axes, out = data_axes(image.layout, pixels.ndim), self.result_for(pixels, pixels.shape)
        first, *others = self._terms(len(axes))
        if out.size:
            total, term = self.floats(out.shape), self.floats(out.shape)
            self.correlate_axes(pixels, axes, first, total)
            for windows in others:
                self.correlate_axes(pixels, axes, windows, term)
                total += term
            self.write_total(total, out)
        return out

    @np.errstate(all="ignore")
    def _terms(self, count: int) -> list[Sequence[np.ndarray]]:
        """For each derivative, a window for each axis."""
        sizes = per_axis("window_size", self.window_size, count)
        terms: list[Sequence[np.ndarray]] = []
        for axis, scale in enumerate(per_axis("scale", self.scale, count)):
            smoothing = per_axis("smoothing_size", self.smoothing_size or [sizes[axis]], count)
            windows = [_binomial(size) for size in smoothing]
            windows[axis] = _second_difference(sizes[axis])
            if self.normalized_kernel:
                scale = 2.0 ** (count + 2 - sum(map(len, windows)))
            windows[-1] = windows[-1] * np.float32(scale)
            terms.append(windows)
        return terms


@functools.cache
def _binomial(size: int) -> np.ndarray:
    return np.array([math.comb(size - 1, tap) for tap in range(size)], np.float32)


@functools.cache
def _second_difference(size: int) -> np.ndarray:
    return np.convolve(_binomial(size - 2), [1, -2, 1]).astype(np.float32)
