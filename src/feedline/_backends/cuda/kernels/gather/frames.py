"""Steps that choose frames of sequences. A frame is dense, so it moves as a sample does."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._backends.cuda.kernels.copies import move
from feedline._backends.cuda.kernels.gather.checks import bound, require_allowed
from feedline._backends.cuda.launching import GpuStep, gpu_step
from feedline._ir.graph import Node
from feedline._operators.context import Context
from feedline._operators.schema import Ints
from feedline._operators.tensor.batchwise import each_sample
from feedline._operators.tensor.sequences import ElementExtract, SequenceRearrange, require_frames
from feedline._storage.device_batch import DeviceSamples
from feedline._storage.device_tensors import TensorListGPU
from feedline._storage.device_work import DeviceWork


@gpu_step("element_extract")
class ExtractStep(GpuStep):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._operator = ElementExtract(node)

    def launch(self, context: Context, work: DeviceWork, operands: Sequence[Any]) -> Sequence[Any]:
        (data,) = operands
        numbers, shapes, layout = self._operator.element_map, data.shape(), data.layout()
        each_sample(
            self._operator.bind(context, {}),
            lambda index: require_frames("element_map", numbers, shapes[index], layout),
        )
        owners = np.tile(np.arange(len(data)), len(numbers))
        frames = _copied_frames(work, data._samples, owners, np.repeat(numbers, len(data)))
        firsts = range(0, len(frames), len(data))
        return [TensorListGPU._of(frames[x : x + len(data)], layout[1:]) for x in firsts]


@gpu_step("sequence_rearrange")
class RearrangeStep(GpuStep):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._operator = SequenceRearrange(node)

    def launch(self, context: Context, work: DeviceWork, operands: Sequence[Any]) -> Sequence[Any]:
        operator, data = bound(self._operator, context, operands), operands[0]
        extents, layout = data.shape(), data.layout()

        def checked_order(index: int) -> Ints:
            require_frames("new_order", operator.new_order, extents[index], layout)
            return operator.new_order

        orders = each_sample(operator, checked_order)
        shapes = data._samples.shapes.copy()
        shapes[:, 0] = counts = np.array([len(order) for order in orders])
        require_allowed(context, shapes)
        owners = np.arange(len(data)).repeat(counts)
        frames = _copied_frames(work, data._samples, owners, np.concatenate(orders))
        offsets = frames.offsets[counts.cumsum() - counts]
        sequences = DeviceSamples(frames.buffer, offsets, shapes, frames.dtype)
        return [TensorListGPU._of(sequences, layout)]


def _copied_frames(
    work: DeviceWork, sequences: DeviceSamples, owners: np.ndarray, numbers: np.ndarray
) -> DeviceSamples:
    """These frames of these samples, end to end."""
    shapes, dtype = sequences.shapes[owners, 1:], sequences.dtype
    offsets = sequences.offsets[owners] + numbers * shapes.prod(axis=1) * dtype.itemsize
    frames = work.allocate(shapes, dtype)
    move(work, DeviceSamples(sequences.buffer, offsets, shapes, dtype), frames)
    return frames
