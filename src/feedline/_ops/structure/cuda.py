"""Copies, views and branches on a GPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._devices.dialect import cuda, device_kernel
from feedline._ir.graph import Node
from feedline._ops.context import Context
from feedline._ops.cuda import GpuStep, gpu_step, outline, uploaded
from feedline._ops.evaluation import evaluate_batch
from feedline._ops.readers.external_source import ExternalSource
from feedline._ops.step import Work, for_each
from feedline._ops.structure.branches import Merge
from feedline._ops.tensor.cuda_gather import as_bits
from feedline._storage.batch import Batch, allocate, shapes_of
from feedline._storage.device_batch import DeviceSamples, DeviceWork
from feedline._storage.device_tensors import TensorListGPU

SOURCE, TARGET, LENGTH = range(3)
"""The columns of the table that `launch_on_elements` gives a kernel."""


@device_kernel
def _move_samples(source: Any, target: Any, moves: Any) -> None:
    first_item, first_sample = cuda.grid(2)
    item_stride, sample_stride = cuda.gridsize(2)
    for sample in range(first_sample, len(moves), sample_stride):
        for item in range(first_item, moves[sample, LENGTH], item_stride):
            target[moves[sample, TARGET] + item] = source[moves[sample, SOURCE] + item]


def launch_on_elements(
    work: DeviceWork, kernel: Any, source: DeviceSamples, target: DeviceSamples, *tables: Any
) -> None:
    """For a kernel that makes the bits of each element from those of the source's."""
    runs = np.stack([source.starts(), target.starts(), source.sizes()], axis=1)
    flat = as_bits(source.elements()), as_bits(target.elements())
    work.launch(kernel, runs[:, LENGTH].max(), len(runs), *flat, runs, *tables)


def move(work: DeviceWork, source: DeviceSamples, target: DeviceSamples) -> None:
    """Copy each sample to the place of the target's sample, in one launch."""
    launch_on_elements(work, _move_samples, source, target)


def gathered(work: DeviceWork, samples: DeviceSamples) -> DeviceSamples:
    """A copy with the samples end to end."""
    move(work, samples, copy := work.allocate(samples.shapes, samples.dtype))
    return copy


@gpu_step("upload")
class UploadStep(GpuStep):
    kind = "copies"
    method = "one transfer"

    def run(self, context: Context, operands: Sequence[Batch]) -> Work[Sequence[Batch]]:
        (batch,) = operands
        if isinstance(batch.samples, list) and context.gpu:  # workers share the gathering
            pinned = context.gpu.gpu.pinned
            places = allocate(pinned.empty, shapes_of(batch.samples), batch.dtype.numpy)
            staged = Batch(places, batch.layout(), batch.sources)
            yield from for_each(
                range(len(batch)), lambda i, _: np.copyto(staged.at(i), batch.at(i))
            )
            operands = [staged]
        return (yield from super().run(context, operands))

    def launch(self, context: Context, work: DeviceWork, operands: Sequence[Any]) -> Sequence[Any]:
        return operands


@gpu_step("external_source")
class SourceStep(GpuStep):
    kind = "copies"
    method = "one transfer, if fed from the CPU"

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.operator = ExternalSource(node)

    def launch(self, context: Context, work: DeviceWork, operands: Sequence[Any]) -> Sequence[Any]:
        return [uploaded(work, batch) for batch in context.fed[str(self.node.name)]]


@gpu_step("make_contiguous", "copy", "keep")
class GatherStep(GpuStep):
    kind = "copies"

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._always = node.op == "copy" or node.attributes.get("always", False)
        self.method = self.method if self._always else "in place, or a CUDA kernel"

    def launch(self, context: Context, work: DeviceWork, operands: Sequence[Any]) -> Sequence[Any]:
        (batch,) = operands
        samples = batch.samples
        if self._always or not (self.node.op == "keep" or samples.is_end_to_end()):
            samples = gathered(work, samples)
        return [TensorListGPU.owning(samples, batch.layout(), batch.sources)]


@gpu_step("reshape", "reinterpret", "squeeze", "expand_dims")
class ReshapeStep(GpuStep):
    kind = "copies"
    method = "in place"

    def launch(self, context: Context, work: DeviceWork, operands: Sequence[Any]) -> Sequence[Any]:
        (shaped,) = evaluate_batch(self._operator, context, [outline(x) for x in operands])
        samples, dtype = operands[0].samples, shaped.dtype.numpy
        if ((samples.offsets % dtype.itemsize) | (samples.buffer.address % dtype.itemsize)).any():
            samples = gathered(work, samples)  # a GPU can't load a misaligned element
        view = DeviceSamples(samples.buffer, samples.offsets, shapes_of(shaped.samples), dtype)
        return [TensorListGPU.owning(view, shaped.layout())]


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
    kind = "copies"

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        if node.op == "merge":
            self._operator = _MergeOnGpu(node)
        else:
            self.method = "in place"

    def launch(self, context: Context, work: DeviceWork, operands: Sequence[Any]) -> Sequence[Any]:
        return evaluate_batch(self._operator, context, operands)
