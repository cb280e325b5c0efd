"""Warps that find each pixel's place through a matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._backends.cuda.kernels.elements import Range
from feedline._backends.cuda.kernels.warp_sampler import plane_of, write_pixel
from feedline._backends.cuda.kernels.warp_step import SamplerCall, WarpStep
from feedline._backends.cuda.launching import gpu_step
from feedline._devices.dialect import cuda, device_kernel, quiet_routine
from feedline._operators.context import Context

_WITHOUT_Z = [0, 1, 3]


@quiet_routine
def _projected(matrix: Any, column: int, row: int) -> Any:
    """In float64, once a pixel: float32 would often choose another nearest pixel than the CPU."""
    x, y = np.float64(column) + 0.5, np.float64(row) + 0.5
    across = matrix[0, 0] * x + (matrix[0, 1] * y + matrix[0, 2])
    down = matrix[1, 0] * x + (matrix[1, 1] * y + matrix[1, 2])
    scale = matrix[2, 0] * x + (matrix[2, 1] * y + matrix[2, 2])
    if scale != 1:  # affine warps are spared the slow division
        across, down = across / scale, down / scale
    return np.float32(across), np.float32(down)


@device_kernel
def _warp_by_matrix(
    source: Any, target: Any, planes: Any, fills: Any, limits: Range, matrices: Any
) -> None:
    first_pixel, first_plane = cuda.grid(2)
    pixel_stride, plane_stride = cuda.gridsize(2)
    for number in range(first_plane, len(planes), plane_stride):
        plane = plane_of(planes[number])
        for pixel in range(first_pixel, plane.out_height * plane.out_width, pixel_stride):
            row = pixel // plane.out_width
            x, y = _projected(matrices[number], pixel - row * plane.out_width, row)
            write_pixel(source, target, fills, limits, plane, pixel, x, y)


@gpu_step("warp_affine", "rotate", "experimental.warp_perspective")
class MatrixWarpStep(WarpStep):
    kernel = _warp_by_matrix

    def locators(
        self, context: Context, calls: Sequence[SamplerCall], operands: Sequence[Any]
    ) -> Sequence[Any]:
        matrices = np.array([call.positions for call in calls])
        return [matrices[:, _WITHOUT_Z][:, :, _WITHOUT_Z]]
