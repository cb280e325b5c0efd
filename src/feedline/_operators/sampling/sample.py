"""The primitive that carries out a plan, written plainly as the reference for tuned kernels."""

from collections.abc import Callable

import numpy as np

from feedline._ir.element_type import DataType
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample, SampleOperator
from feedline._operators.conversion import convert
from feedline._operators.enums import Interpolation
from feedline._operators.registry import register
from feedline._operators.sampling import plan
from feedline._operators.schema import argument


def _keys_cubic(t: np.ndarray) -> np.ndarray:
    return np.where(t < 1, (1.5 * t - 2.5) * t * t + 1, ((2.5 - 0.5 * t) * t - 4) * t + 2)


FILTERS: dict[Interpolation, Callable[[np.ndarray], np.ndarray]] = {
    Interpolation.INTERP_LINEAR: lambda t: 1 - t,
    Interpolation.INTERP_TRIANGULAR: lambda t: 1 - t,
    Interpolation.INTERP_CUBIC: _keys_cubic,
    Interpolation.INTERP_LANCZOS3: lambda t: np.sinc(t) * np.sinc(t / 3),
    Interpolation.INTERP_GAUSSIAN: lambda t: np.exp(-4 * t * t),
}


@register("sample", public=False)
class Sampler(SampleOperator):
    arity = (2, 2)

    dtype: DataType | None = argument(None, "The output's element type, if not the input's.")
    resamples: bool = argument(False, "Whether the plan can be more than a crop and flips.")

    def infer(self, image: TensorType, plans: TensorType) -> TensorType:
        rank = plans.shape[0].get_length() if plans.shape.is_static else None
        return TensorType(
            self.dtype or image.dtype, PartialShape.dynamic(rank), image.layout or None
        )

    def run(self, image: Sample, plans: Sample) -> Sample:
        rows, pixels = plans.array, image.array
        out = self.output(plan.shape_of(rows), self.dtype.numpy if self.dtype else pixels.dtype)
        if out.size:
            # Copies first, then the strongest shrinking, so that later axes have the least to do.
            growth = rows[:, plan.SIZE] / pixels.shape
            for axis in np.lexsort((growth, rows[:, plan.RADIUS] > 0)).tolist():
                pixels = self._along(pixels, axis, rows[axis])
            if not self.resamples and pixels.dtype.kind == "f" and out.dtype.kind in "iu":
                pixels = np.trunc(pixels)  # as DALI's crop does, unlike its cast and resize
            convert(pixels, out)
        return Sample(out, plan.layout_of(rows))

    def _along(self, pixels: np.ndarray, axis: int, row: np.ndarray) -> np.ndarray:
        if row[plan.RADIUS]:
            return self.filter_axis(pixels, axis, row)
        if row[plan.FILTER] == plan.COPY:
            origin, step, size = int(row[plan.ORIGIN]), int(row[plan.STEP]), int(row[plan.SIZE])
            start = min(origin, origin + step * size)
            window = pixels[(slice(None),) * axis + (slice(start, start + size),)]
            return window if step > 0 else np.flip(window, axis)
        return pixels.take(_held(np.floor(_centres(row)), row), axis)

    def filter_axis(self, pixels: np.ndarray, axis: int, row: np.ndarray) -> np.ndarray:
        kind, radius = int(row[plan.FILTER]), row[plan.RADIUS]
        centres = _centres(row)[:, np.newaxis]
        taps = np.floor(centres - 0.5 - radius) + 1 + np.arange(np.ceil(2 * radius))
        reach = np.abs(taps + 0.5 - centres) / radius
        curve = FILTERS[Interpolation(kind)](reach * plan.FILTER_SUPPORT[kind])
        weights = np.where(reach < 1 - plan.EDGE_OF_SUPPORT, curve, 0)
        weights /= weights.sum(1, keepdims=True)
        lines = np.moveaxis(pixels, axis, -1)
        total = np.zeros((*lines.shape[:-1], len(centres)))
        with np.errstate(all="ignore"):
            for sources, shares in zip(_held(taps, row).T, weights.T, strict=True):
                # An infinite pixel with no weight must not turn the sum into NaN.
                np.add(total, lines[..., sources] * shares, out=total, where=shares != 0)
        return np.moveaxis(total, -1, axis)


def _centres(row: np.ndarray) -> np.ndarray:
    return row[plan.ORIGIN] + (np.arange(row[plan.SIZE]) + 0.5) * row[plan.STEP]


def _held(positions: np.ndarray, row: np.ndarray) -> np.ndarray:
    return np.clip(positions, row[plan.LOW], row[plan.HIGH] - 1).astype(np.intp)
