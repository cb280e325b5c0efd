"""`lookup_table`, for every element type, as it only moves bits."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._backends.cuda.launching import GpuStep, gpu_step
from feedline._devices.dialect import cuda, device_kernel
from feedline._devices.interface import DeviceArray
from feedline._ir.errors import SampleError
from feedline._ir.graph import Node
from feedline._ir.tensor_type import TensorType
from feedline._operators.color.lookup_table import LookupTable
from feedline._operators.context import Context
from feedline._storage.device_batch import DeviceSamples
from feedline._storage.device_tensors import TensorListGPU
from feedline._storage.device_work import DeviceWork

_SOURCE, _TARGET, _SIZE = range(3)


@device_kernel
def _look_up(source: Any, target: Any, runs: Any, table: Any) -> None:
    """The indices are unsigned, so a negative one is past the table and takes its last entry."""
    first_item, first_sample = cuda.grid(2)
    item_stride, sample_stride = cuda.gridsize(2)
    last = np.uint64(len(table) - 1)
    for sample in range(first_sample, len(runs), sample_stride):
        for item in range(first_item, runs[sample, _SIZE], item_stride):
            index = np.uint64(source[runs[sample, _SOURCE] + item])
            target[runs[sample, _TARGET] + item] = table[min(index, last)]


@gpu_step("lookup_table")
class LookupStep(GpuStep):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._operator = LookupTable(node)

    def launch(self, context: Context, work: DeviceWork, operands: Sequence[Any]) -> Sequence[Any]:
        (batch,) = operands
        source = batch._samples
        try:
            self._operator.infer(TensorType(batch.dtype))
        except ValueError as error:
            raise SampleError(0, str(error)) from None
        table = self._operator.table_for(source.dtype)
        target = work.allocate(source.shapes, table.dtype)
        runs = np.stack([source.starts(), target.starts(), source.sizes()], axis=1)
        arguments = _bits(source), _bits(target), runs, table.view(f"u{table.itemsize}")
        work.launch(_look_up, runs[:, _SIZE].max(), len(runs), *arguments)
        return [TensorListGPU._of(target, batch.layout())]


def _bits(samples: DeviceSamples) -> DeviceArray:
    elements = samples.elements()
    return elements.part(0, elements.shape, np.dtype(f"u{samples.dtype.itemsize}"))
