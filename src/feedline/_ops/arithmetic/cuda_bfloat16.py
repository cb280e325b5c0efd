"""Rounding to bfloat16 on a GPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._devices.dialect import cuda, device_kernel
from feedline._ir.tensor_type import DataType
from feedline._ops.arithmetic.bfloat16 import INFINITY, MAGNITUDE, NAN, NEARLY_HALF
from feedline._ops.context import Context
from feedline._ops.cuda import GpuStep, gpu_step
from feedline._ops.tensor.cuda_gather import as_bits
from feedline._storage.device_batch import DeviceWork
from feedline._storage.device_tensors import TensorListGPU

_SOURCE, _TARGET, _SIZE = range(3)


@device_kernel
def _narrow(source: Any, target: Any, runs: Any) -> None:
    first_item, first_sample = cuda.grid(2)
    item_stride, sample_stride = cuda.gridsize(2)
    for sample in range(first_sample, len(runs), sample_stride):
        for item in range(first_item, runs[sample, _SIZE], item_stride):
            bits = np.int64(source[runs[sample, _SOURCE] + item])
            rounded = (bits + NEARLY_HALF + (bits >> 16 & 1)) >> 16
            target[runs[sample, _TARGET] + item] = NAN if bits & MAGNITUDE > INFINITY else rounded


@gpu_step("to_bfloat16")
class NarrowingStep(GpuStep):
    kind = "bfloat16"

    def launch(self, context: Context, work: DeviceWork, operands: Sequence[Any]) -> Sequence[Any]:
        source = operands[0].samples
        target = work.allocate(source.shapes, DataType.BFLOAT16.numpy)
        runs = np.stack([source.starts(), target.starts(), source.sizes()], axis=1)
        flat = as_bits(source.elements()), as_bits(target.elements())
        work.launch(_narrow, runs[:, _SIZE].max(), len(runs), *flat, runs)
        return [TensorListGPU.owning(target, operands[0].layout())]
