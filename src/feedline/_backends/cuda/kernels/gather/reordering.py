"""Steps that choose elements from inside the input, or put them in another order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._backends.cuda.kernels.gather.kernel import gather
from feedline._backends.cuda.kernels.gather.windows import dense_strides, window
from feedline._backends.cuda.launching import GpuStep, gpu_step, outline
from feedline._ir.errors import SampleError
from feedline._ir.graph import Node
from feedline._operators.base import Sample
from feedline._operators.context import Context
from feedline._operators.tensor.batchwise import each_sample
from feedline._operators.tensor.subscript import Subscript
from feedline._operators.tensor.transpose import Transpose
from feedline._storage.device_work import DeviceWork


@gpu_step("transpose")
class TransposeStep(GpuStep):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._operator = Transpose(node)

    def launch(self, context: Context, work: DeviceWork, operands: Sequence[Any]) -> Sequence[Any]:
        (data,) = operands
        shapes = data._samples.shapes
        try:
            order = self._operator.order(shapes.shape[1])
            layout = self._operator.labels(data.layout(), order)
        except ValueError as error:
            raise SampleError(0, str(error)) from None
        axes = window(shapes, dense_strides(shapes))[:, list(order)]
        return [gather(context, data._samples, axes, layout)]


@gpu_step("subscript")
class SubscriptStep(GpuStep):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._operator = Subscript(node)

    def launch(self, context: Context, work: DeviceWork, operands: Sequence[Any]) -> Sequence[Any]:
        data, *indices = operands
        stand_ins, width = outline(data), data._samples.dtype.itemsize
        known: dict[tuple[int, ...], tuple[Sample, int]] = {}
        shapes = data.shape()

        def viewed(index: int) -> tuple[Sample, int]:
            """NumPy's view of a stand-in, and how many bytes into it that begins."""
            if indices or shapes[index] not in known:
                whole = Sample(stand_ins.at(index), data.layout())
                view = self._operator.view(whole, *(Sample(x.at(index)) for x in indices))
                known[shapes[index]] = view, view.array.ctypes.data - whole.array.ctypes.data
            return known[shapes[index]]

        views, shifts = zip(*each_sample(self._operator.bind(context, {}), viewed), strict=True)
        sizes = np.array([view.array.shape for view in views], np.int64)
        strides = np.array([view.array.strides for view in views], np.int64) // width
        axes, layout = window(sizes, strides), views[0].layout
        return [gather(context, data._samples, axes, layout, shifts=np.array(shifts) // width)]
