"""`remap`, which reads each pixel's place from two more inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._backends.cuda.kernels.elements import Range, fits_float32
from feedline._backends.cuda.kernels.warp_sampler import plane_of, write_pixel
from feedline._backends.cuda.kernels.warp_step import Rehearsal, SamplerCall, WarpStep
from feedline._backends.cuda.launching import gpu_step
from feedline._devices.dialect import cuda, device_kernel
from feedline._ir.graph import Node
from feedline._operators.base import Sample, is_sequence
from feedline._operators.context import Context
from feedline._operators.warps.remap import Remap
from feedline._storage.device_work import DeviceWork
from feedline._storage.tensor_list import TensorList

_LEFT_TO_THE_KERNEL = np.empty(0)


@device_kernel
def _warp_by_maps(
    source: Any,
    target: Any,
    planes: Any,
    fills: Any,
    limits: Range,
    x_map: Any,
    y_map: Any,
    map_starts: Any,
    shift: Any,
) -> None:
    first_pixel, first_plane = cuda.grid(2)
    pixel_stride, plane_stride = cuda.gridsize(2)
    for number in range(first_plane, len(planes), plane_stride):
        plane = plane_of(planes[number])
        x_start, y_start = map_starts[number, 0], map_starts[number, 1]
        for pixel in range(first_pixel, plane.out_height * plane.out_width, pixel_stride):
            x = np.float32(x_map[x_start + pixel]) + shift
            y = np.float32(y_map[y_start + pixel]) + shift
            write_pixel(source, target, fills, limits, plane, pixel, x, y)


class _RemapRehearsal(Rehearsal, Remap):
    def run(self, image: Sample, *maps: Sample) -> Sample:
        return self.warped(image, _LEFT_TO_THE_KERNEL, self.map_extents(maps), self.interp)


@gpu_step("remap")
class RemapStep(WarpStep):
    kernel = _warp_by_maps
    rehearsal = _RemapRehearsal

    @classmethod
    def takes(cls, node: Node) -> bool:
        elements = [each.type.dtype for each in node.inputs[1:]]
        return super().takes(node) and all(x is None or fits_float32(x.numpy) for x in elements)

    def launch(
        self, context: Context, work: DeviceWork, operands: Sequence[Any]
    ) -> Sequence[TensorList] | None:
        fits = all(fits_float32(batch.dtype.numpy) for batch in operands[1:])
        return super().launch(context, work, operands) if fits else None

    def locators(
        self, context: Context, calls: Sequence[SamplerCall], operands: Sequence[Any]
    ) -> Sequence[Any]:
        owners, frames = np.array([(call.sample, call.frame) for call in calls]).T
        starts = np.stack([_map_starts(batch, owners, frames) for batch in operands[1:]], axis=1)
        return *(batch._samples.elements() for batch in operands[1:]), starts, self._operator.shift


def _map_starts(batch: Any, owners: np.ndarray, frames: np.ndarray) -> np.ndarray:
    starts, shapes = batch._samples.starts()[owners], batch._samples.shapes[owners]
    if not is_sequence(batch.layout()):
        return starts
    return starts + frames % shapes[:, 0] * shapes[:, 1:].prod(axis=1)
