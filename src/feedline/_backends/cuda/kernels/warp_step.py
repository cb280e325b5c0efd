"""The host's part of every warp: from the plain operator's rules to a table of planes."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from feedline._backends.cuda.kernels.elements import fits_float32, range_of
from feedline._backends.cuda.kernels.warp_sampler import TAPS, Plane
from feedline._backends.cuda.launching import GpuStep, outline
from feedline._devices.dialect import DeviceKernel
from feedline._ir.graph import Node
from feedline._operators.context import Context
from feedline._operators.evaluation import evaluate
from feedline._operators.registry import operator_class
from feedline._operators.warps.sampler import Reading
from feedline._operators.warps.warp import Warp
from feedline._storage.batch import shapes_of
from feedline._storage.device_batch import DeviceSamples
from feedline._storage.device_tensors import TensorListGPU
from feedline._storage.device_work import DeviceWork
from feedline._storage.tensor_list import TensorList

_PLANE_RANK = 3


class SamplerCall(NamedTuple):
    sample: int
    frame: int
    shape: tuple[int, ...]
    out_shape: tuple[int, ...]
    positions: np.ndarray
    reading: Reading


class Rehearsal(Warp):
    """Applies a warp's rules to outlines, and notes each call of the sampler in place of it."""

    calls: list[SamplerCall]

    def sample(
        self, pixels: np.ndarray, positions: np.ndarray, reading: Reading, out: np.ndarray
    ) -> None:
        where = self.sample_index, self.frame_index
        self.calls.append(SamplerCall(*where, pixels.shape, out.shape, positions, reading))


class WarpStep(GpuStep):
    """Its kernel takes the source, the target, the planes, the fills, the limits, and then more."""

    kernel: ClassVar[DeviceKernel]
    rehearsal: ClassVar[type[Rehearsal]] = Rehearsal

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        plain = operator_class(node.op)
        self._operator = type(plain.__name__, (self.rehearsal, plain), {})(node)

    @classmethod
    def takes(cls, node: Node) -> bool:
        kinds = node.inputs[0].type, node.types[0]
        fits = all(kind.dtype is None or fits_float32(kind.dtype.numpy) for kind in kinds)
        return fits and "D" not in (node.types[0].layout or "")

    def locators(
        self, context: Context, calls: Sequence[SamplerCall], operands: Sequence[Any]
    ) -> Sequence[Any]:
        """The kernel's last arguments, which say where each pixel is read."""
        raise NotImplementedError

    def launch(
        self, context: Context, work: DeviceWork, operands: Sequence[Any]
    ) -> Sequence[TensorList] | None:
        source = operands[0]._samples
        if not fits_float32(source.dtype):
            return None
        rehearsal = self._operator.bind(context, {})
        calls: list[SamplerCall] = []
        rehearsal.calls = calls
        (result,) = evaluate(rehearsal, context, [outline(batch) for batch in operands])
        if calls and len(calls[0].shape) != _PLANE_RANK:
            return None

        target = work.allocate(shapes_of(result._samples), result.dtype.numpy)
        if calls:
            planes = _planes(calls, source, target)
            fills = np.concatenate([call.reading.fill for call in calls], dtype=np.float32)
            arrays = source.elements(), target.elements(), np.stack(planes, axis=1), fills
            arguments = *arrays, range_of(target.dtype), *self.locators(context, calls, operands)
            pixels = np.max(planes.out_height * planes.out_width)
            work.launch(self.kernel, pixels, len(calls), *arguments)
        return [TensorListGPU._of(target, result.layout())]


def _planes(calls: Sequence[SamplerCall], source: DeviceSamples, target: DeviceSamples) -> Any:
    """A `Plane` of columns."""
    rows = [
        (x.sample, *x.shape, *x.out_shape[:2], TAPS[x.reading.interpolation], x.reading.border)
        for x in calls
    ]
    owners, height, width, channels, out_height, out_width, taps, border = np.array(rows).T
    earlier = np.arange(len(calls)) - owners.searchsorted(owners)  # planes of the same sample
    return Plane(
        source.starts()[owners] + earlier * height * width * channels,
        target.starts()[owners] + earlier * out_height * out_width * channels,
        channels.cumsum() - channels,
        *(height, width, channels, out_height, out_width, taps, border),
    )
