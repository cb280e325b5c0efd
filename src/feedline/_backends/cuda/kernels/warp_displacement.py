"""`water`, `sphere` and `jitter`, whose places are worked out in the kernel, in the CPU's order."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._backends.cuda.kernels.elements import Range
from feedline._backends.cuda.kernels.warp_sampler import HALF, plane_of, write_pixel
from feedline._backends.cuda.kernels.warp_step import Rehearsal, SamplerCall, WarpStep
from feedline._backends.cuda.launching import gpu_step
from feedline._devices.dialect import cuda, device_kernel, device_routine, quiet_routine
from feedline._native.hashing import mix
from feedline._operators.base import Sample
from feedline._operators.context import Context
from feedline._operators.warps.displacement import Displacement
from feedline._operators.warps.warp import NEAREST

_MOVES, _SAMPLE = range(2)
_AMPLITUDE, _FREQUENCY, _PHASE = range(3)
_SPARE_BITS, _UNIT = np.uint64(11), 2.0**-53  # a draw is the top 53 bits of a hash

_mix = quiet_routine(mix.py_func)  # type: ignore[attr-defined]


@quiet_routine
def _rippled(waves: Any, column: int, row: int) -> Any:
    x, y = np.float32(column), np.float32(row)
    sine = np.float32(math.sin(waves[0, _FREQUENCY] * y + waves[0, _PHASE]))
    cosine = np.float32(math.cos(waves[1, _FREQUENCY] * x + waves[1, _PHASE]))
    return x + waves[0, _AMPLITUDE] * sine, y + waves[1, _AMPLITUDE] * cosine


@device_routine
def _bulged(width: int, height: int, column: int, row: int) -> Any:
    middle_x, middle_y = np.float32(width) * HALF, np.float32(height) * HALF
    x, y = np.float32(column) + HALF - middle_x, np.float32(row) + HALF - middle_y
    radius = np.float32(max(width, height, 2) // 2)
    distance = np.float32(math.sqrt(x * x + y * y))
    return distance * (x / radius) + middle_x, distance * (y / radius) + middle_y


@device_routine
def _shaken(sample_key: Any, draw: int, degree: int, own: int, extent: int) -> Any:
    """One coordinate, moved by the sample's draw of this number."""
    bits = np.uint64(np.int64(_mix(sample_key, draw))) >> _SPARE_BITS
    steps: Any = np.int64(np.float64(bits) * _UNIT * degree) - degree // 2
    return np.float32(min(max(own + steps, 0), extent - 1)) + HALF


@device_kernel
def _water(
    source: Any, target: Any, planes: Any, fills: Any, limits: Range, owners: Any, waves: Any
) -> None:
    first_pixel, first_plane = cuda.grid(2)
    pixel_stride, plane_stride = cuda.gridsize(2)
    for number in range(first_plane, len(planes), plane_stride):
        plane = plane_of(planes[number])
        for pixel in range(first_pixel, plane.height * plane.width, pixel_stride):
            row, column = pixel // plane.width, pixel % plane.width
            x, y = np.float32(column), np.float32(row)
            if owners[number, _MOVES]:
                x, y = _rippled(waves, column, row)
            write_pixel(source, target, fills, limits, plane, pixel, x, y)


@device_kernel
def _sphere(source: Any, target: Any, planes: Any, fills: Any, limits: Range, owners: Any) -> None:
    first_pixel, first_plane = cuda.grid(2)
    pixel_stride, plane_stride = cuda.gridsize(2)
    for number in range(first_plane, len(planes), plane_stride):
        plane = plane_of(planes[number])
        for pixel in range(first_pixel, plane.height * plane.width, pixel_stride):
            row, column = pixel // plane.width, pixel % plane.width
            x, y = np.float32(column), np.float32(row)
            if owners[number, _MOVES]:
                x, y = _bulged(plane.width, plane.height, column, row)
            write_pixel(source, target, fills, limits, plane, pixel, x, y)


@device_kernel
def _jitter(
    source: Any,
    target: Any,
    planes: Any,
    fills: Any,
    limits: Range,
    owners: Any,
    key: Any,
    degree: int,
) -> None:
    first_pixel, first_plane = cuda.grid(2)
    pixel_stride, plane_stride = cuda.gridsize(2)
    for number in range(first_plane, len(planes), plane_stride):
        plane = plane_of(planes[number])
        pixels, sample_key = (
            plane.height * plane.width,
            np.int64(_mix(key, owners[number, _SAMPLE])),
        )
        for pixel in range(first_pixel, pixels, pixel_stride):
            row, column = pixel // plane.width, pixel % plane.width
            x, y = np.float32(column), np.float32(row)
            if owners[number, _MOVES]:
                x = _shaken(sample_key, pixel, degree, column, plane.width)
                y = _shaken(sample_key, pixels + pixel, degree, row, plane.height)
            write_pixel(source, target, fills, limits, plane, pixel, x, y)


class _DisplacementRehearsal(Rehearsal, Displacement):
    def run(self, image: Sample) -> Sample:
        """For positions, it notes only whether pixels move. If not, each is its own nearest."""
        moves, method = np.array(self.mask != 0), self.interp_type if self.mask else NEAREST
        return self.warped(image, moves, self.extents_of(image), method, (self.fill_value,))


class _DisplacementStep(WarpStep):
    rehearsal = _DisplacementRehearsal

    def locators(
        self, context: Context, calls: Sequence[SamplerCall], operands: Sequence[Any]
    ) -> Sequence[Any]:
        return [np.array([(bool(call.positions), call.sample) for call in calls], np.int64)]


@gpu_step("water")
class WaterStep(_DisplacementStep):
    kernel = _water

    def locators(
        self, context: Context, calls: Sequence[SamplerCall], operands: Sequence[Any]
    ) -> Sequence[Any]:
        water = self._operator
        waves = [
            [water.ampl_x, water.freq_x, water.phase_x],
            [water.ampl_y, water.freq_y, water.phase_y],
        ]
        with np.errstate(over="ignore"):
            return *super().locators(context, calls, operands), np.array(waves, np.float32)


@gpu_step("sphere")
class SphereStep(_DisplacementStep):
    kernel = _sphere


@gpu_step("jitter")
class JitterStep(_DisplacementStep):
    kernel = _jitter

    def locators(
        self, context: Context, calls: Sequence[SamplerCall], operands: Sequence[Any]
    ) -> Sequence[Any]:
        jitter = self._operator.bind(context, {})
        return *super().locators(context, calls, operands), np.int64(jitter.key()), jitter.nDegree
