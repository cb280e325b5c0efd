"""Steps whose window may reach outside the input."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._backends.cuda.kernels.gather import kernel
from feedline._backends.cuda.kernels.gather.checks import bound, check_suspects
from feedline._backends.cuda.kernels.gather.fills import Fill
from feedline._backends.cuda.kernels.gather.windows import reaches_outside, window_on
from feedline._backends.cuda.launching import GpuStep, gpu_step
from feedline._ir.graph import Node
from feedline._operators.base import require
from feedline._operators.context import Context
from feedline._operators.conversion import convert
from feedline._operators.sampling import plan
from feedline._operators.sampling.fill import FillAround, check_fill_count, padded_channel_count
from feedline._operators.schema import Floats
from feedline._operators.tensor.pad import PadTo
from feedline._operators.tensor.slice import TakeWindow
from feedline._operators.tensor.truncation import as_elements, truncate
from feedline._storage.device_work import DeviceWork

_REPEATING = {
    "edge": kernel.EDGE,
    "clamp": kernel.EDGE,
    "wrap": kernel.WRAP,
    "reflect": kernel.REFLECT,
    "reflect_1001": kernel.REFLECT,
    "reflect_101": kernel.REFLECT_101,
}


@gpu_step("pad_to")
class PadStep(GpuStep):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._operator = PadTo(node)

    def launch(self, context: Context, work: DeviceWork, operands: Sequence[Any]) -> Sequence[Any]:
        data, sizes = operands[0], operands[1].as_array()
        samples = data._samples
        numbers = bound(self._operator, context, operands).column("fill_value")[:, 0]
        values = truncate(numbers, np.empty(len(numbers), samples.dtype))
        axes = window_on(samples.shapes, np.zeros_like(sizes), sizes)
        fill = Fill(values, firsts=np.arange(len(values)))
        return [kernel.gather(context, samples, axes, data.layout(), fill=fill)]


@gpu_step("take_window")
class WindowStep(GpuStep):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._operator = TakeWindow(node)
        self._border = _REPEATING.get(self._operator.out_of_bounds_policy, kernel.FILL)

    def launch(self, context: Context, work: DeviceWork, operands: Sequence[Any]) -> Sequence[Any]:
        operator, plans = self._operator, operands[1].as_array()
        samples, layout = operands[0]._samples, operands[0].layout()
        origins, sizes = (plans[..., x].astype(np.int64) for x in (plan.ORIGIN, plan.SIZE))
        axes = window_on(samples.shapes, origins, sizes)
        has_border = reaches_outside(axes).any(axis=1) & sizes.all(axis=1)
        numbers = operator.fill_values or (0.0,)
        if self._border == kernel.FILL:
            _require_fill_count(numbers, sizes, layout, has_border)
        else:
            require(~has_border | samples.shapes.all(axis=1), operator.nothing_to_repeat())
        dtype = operator.dtype.numpy if operator.dtype else samples.dtype
        fill = Fill(as_elements(numbers, dtype), counts=len(numbers))
        return [
            kernel.gather(
                context, samples, axes, layout, border=self._border, fill=fill, dtype=dtype
            )
        ]


@gpu_step("fill_around")
class FillAroundStep(GpuStep):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._operator = FillAround(node)

    def launch(self, context: Context, work: DeviceWork, operands: Sequence[Any]) -> Sequence[Any]:
        samples, layout = operands[0]._samples, operands[0].layout()
        plans, numbers = operands[1].as_array(), self._operator.fill_values
        labels = plan.layout_of(plans[0])
        rows = plans[:, [labels.index(label) for label in layout]]
        origin, high, step = (rows[..., x] for x in (plan.ORIGIN, plan.HIGH, plan.STEP))
        before = np.where(step > 0, -origin, origin - high).clip(0).astype(np.int64)
        sizes = rows[..., plan.SIZE].astype(np.int64)
        if self._operator.pad_channels and "C" in layout:
            channels = sizes[:, layout.index("C")]
            channels[:] = list(map(padded_channel_count, channels.tolist()))
        _require_fill_count(numbers, sizes, layout, np.ones(len(sizes), np.bool_))
        values = convert(np.array(numbers), np.empty(len(numbers), samples.dtype))
        axes, fill = window_on(samples.shapes, -before, sizes), Fill(values, counts=len(values))
        return [kernel.gather(context, samples, axes, layout, fill=fill)]


def _require_fill_count(numbers: Floats, sizes: np.ndarray, layout: str, fills: np.ndarray) -> None:
    if len(numbers) > 1:
        channels = sizes[:, layout.index("C")] if "C" in layout else np.ones(len(sizes), np.int64)
        suspects = fills & (channels != len(numbers))
        check_suspects(suspects, lambda index: check_fill_count(numbers, int(channels[index])))
