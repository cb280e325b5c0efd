"""The filter arguments of every resize, and the plan that maps a region to a size."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from feedline._ir.element_type import DataType
from feedline._ir.errors import SampleError
from feedline._ir.graph import Value
from feedline._ir.tensor_type import TensorType
from feedline._native.jit import Float64Cube, Float64Table, Int64s, kernel
from feedline._operators.base import require, settled_by
from feedline._operators.enums import Interpolation
from feedline._operators.sampling.geometric import MAX_SIDE, Geometric
from feedline._operators.sampling.plan import (
    FILTER,
    FILTER_SUPPORT,
    HIGH,
    ORIGIN,
    RADIUS,
    SIZE,
    STEP,
)
from feedline._operators.schema import PerSample, argument

_LINEAR = Interpolation.INTERP_LINEAR
# A centre on the border of two pixels takes the later one, whatever rounding passes add.
NEAREST_NUDGE = 1e-7
_NO_FAULT = -1

# Taps outside the input cost as much as those inside, so this bounds the time of a resize.
MAX_OVERHANG = 1 << 14


@kernel()
def stretch(
    plans: Float64Cube,
    axes: Int64s,
    sizes: Float64Table,
    shrinking_filters: Float64Table,
    growing_filters: Float64Table,
    antialias: bool,
    max_pixels: int,
) -> int:
    """Resample each plan's window, whose extent may be fractional or negative, to a size.

    A table has a row for each sample, or one for all. Returns the first sample that can't be done.
    """
    for sample in range(len(plans)):
        pixels = 1.0
        for number, axis in enumerate(axes):
            row, size = plans[sample, axis], sizes[sample % len(sizes), number]
            pixels *= size
            if not (1 <= size <= MAX_SIDE and pixels <= max_pixels and row[HIGH] > 0):
                return sample
            for end in (row[ORIGIN], row[ORIGIN] + row[SIZE]):
                if not -MAX_OVERHANG <= end <= row[HIGH] + MAX_OVERHANG:
                    return sample
            step = row[SIZE] / size
            filters = shrinking_filters if abs(step) > 1 else growing_filters
            kind = filters[sample % len(filters), 0]
            widening = max(abs(step), 1.0) if antialias else 1.0
            row[SIZE], row[STEP], row[FILTER] = size, step, kind
            row[RADIUS] = FILTER_SUPPORT[int(kind)] * widening
            if row[RADIUS] == 0:
                row[ORIGIN] += NEAREST_NUDGE
    return _NO_FAULT


class Resampling(Geometric):
    hints = Geometric.hints | {"minibatch_size", "temp_buffer_hint"}

    interp_type: PerSample[Interpolation] = argument(_LINEAR, "The filter.")
    min_filter: PerSample[Interpolation] = argument(_LINEAR, "The filter of axes that shrink.")
    mag_filter: PerSample[Interpolation] = argument(_LINEAR, "The filter of axes that grow.")
    antialias: bool = argument(True, "Widen the filter where an axis shrinks.")
    dtype: DataType | None = argument(None, "The output's element type, if not the input's.")

    def infer(self, image: TensorType, *_: TensorType) -> Any:
        return replace(super().infer(image), dtype=self.dtype or image.dtype)

    def resampled(self) -> Value:
        return self.sampled(self.node.inputs[0], dtype=self.dtype, resamples=True)

    def stretch_to(
        self, plans: np.ndarray, axes: np.ndarray, sizes: np.ndarray, names: Iterable[str]
    ) -> None:
        """Resample the plans' windows to the sizes, which come from the named arguments."""
        filters = self._filters("min_filter"), self._filters("mag_filter")
        fault = stretch(plans, axes, sizes, *filters, self.antialias, self.max_pixels)
        if fault == _NO_FAULT:
            return
        if not plans[fault, axes, HIGH].all():
            raise SampleError(fault, "an image with no pixels can't be resized")
        size = sizes[fault % len(sizes)]
        if size.max() > MAX_SIDE or size.prod() > self.max_pixels:
            raise SampleError(fault, self.too_many_pixels(size, names))
        problem = f"'roi_start' and 'roi_end' must be within {MAX_OVERHANG} pixels of the input"
        raise SampleError(fault, problem)

    @settled_by("interp_type", "min_filter", "mag_filter")
    def _filters(self, preferred: str) -> np.ndarray:
        name = preferred if self.given(preferred) else "interp_type"
        numbers = self.column(name)
        if not self.known(name):
            problem = f"{name!r} must be the number of an interpolation type"
            require((numbers >= 0) & (numbers < len(Interpolation)), problem)
        return numbers
