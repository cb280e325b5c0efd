"""Steps that describe the same memory anew: reshapes, and the split and merge of branches."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._backends.cuda.kernels.copies import gathered, move
from feedline._backends.cuda.launching import GpuStep, gpu_step, outline
from feedline._ir.graph import Node
from feedline._operators.context import Context
from feedline._operators.evaluation import evaluate_batch
from feedline._operators.registry import operator_of
from feedline._operators.structure.branches import Merge
from feedline._storage.batch import shapes_of
from feedline._storage.device_batch import DeviceSamples
from feedline._storage.device_tensors import TensorListGPU
from feedline._storage.device_work import DeviceWork


@gpu_step("reshape", "reinterpret", "squeeze", "expand_dims")
class ReshapeStep(GpuStep):
    method = "in place"

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._operator = operator_of(node)

    def launch(self, context: Context, work: DeviceWork, operands: Sequence[Any]) -> Sequence[Any]:
        (shaped,) = evaluate_batch(self._operator, context, [outline(x) for x in operands])
        samples, dtype = operands[0]._samples, shaped.dtype.numpy
        if ((samples.offsets % dtype.itemsize) | (samples.buffer.address % dtype.itemsize)).any():
            samples = gathered(work, samples)  # a GPU can't load a misaligned element
        view = DeviceSamples(samples.buffer, samples.offsets, shapes_of(shaped._samples), dtype)
        return [TensorListGPU._of(view, shaped.layout())]


class _MergeOnGpu(Merge):
    def joined(self, parts: Sequence[tuple[Any, np.ndarray]], size: int) -> DeviceSamples:
        work, first = self.context.gpu, parts[0][0]
        assert work is not None
        shapes = np.empty((size, first.shapes.shape[1]), np.int64)
        for samples, rows in parts:
            shapes[rows] = samples.shapes[: len(rows)]
        merged: Any = work.allocate(shapes, first.dtype)
        for samples, rows in parts:
            move(work, samples[: len(rows)], merged.select(rows))
        return merged


@gpu_step("split", "merge")
class BranchStep(GpuStep):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._operator = _MergeOnGpu(node) if node.op == "merge" else operator_of(node)
        self.method = self.method if node.op == "merge" else "in place"

    def launch(self, context: Context, work: DeviceWork, operands: Sequence[Any]) -> Sequence[Any]:
        return evaluate_batch(self._operator, context, operands)
