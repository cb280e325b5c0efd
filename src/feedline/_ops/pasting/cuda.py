"""Copying samples with boxes of them overwritten."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._devices.dialect import cuda, device_kernel, device_routine
from feedline._ops.context import Context
from feedline._ops.cuda import GpuStep, gpu_step
from feedline._ops.pasting.paste import Erase
from feedline._ops.tensor.axes import each_sample
from feedline._ops.tensor.copying import strides_of
from feedline._ops.tensor.cuda_gather import Fill, as_bits, bound, divided, fill_index
from feedline._storage.device_batch import DeviceWork
from feedline._storage.device_tensors import TensorListGPU

_SOURCE, _TARGET, _SIZE, _FIRST_BOX, _END_OF_BOXES = range(5)
_LOW, _HIGH, _PERIOD = range(3)


@device_routine
def _is_in_box(item: Any, boxes: Any, box: Any) -> Any:
    """Outer axes come first, so most elements are ruled out before any division."""
    rest = np.int64(item)
    for axis in range(boxes.shape[1]):
        if rest >= boxes[box, axis, _PERIOD]:
            rest = divided(rest, boxes[box, axis, _PERIOD])[1]
        if not boxes[box, axis, _LOW] <= rest < boxes[box, axis, _HIGH]:
            return False
    return True


@device_kernel
def _erase(source: Any, target: Any, spans: Any, boxes: Any, fills: Any, fill_table: Any) -> None:
    first_item, first_sample = cuda.grid(2)
    item_stride, sample_stride = cuda.gridsize(2)
    for sample in range(first_sample, len(spans), sample_stride):
        for item in range(first_item, spans[sample, _SIZE], item_stride):
            value = source[spans[sample, _SOURCE] + item]
            for box in range(spans[sample, _FIRST_BOX], spans[sample, _END_OF_BOXES]):
                if _is_in_box(item, boxes, box):
                    value = fills[fill_index(item, fill_table, sample)]
                    break
            target[spans[sample, _TARGET] + item] = value


@gpu_step("erase")
class EraseStep(GpuStep):
    kind = "erase"
    _operator: Erase

    def launch(self, context: Context, work: DeviceWork, operands: Sequence[Any]) -> Sequence[Any]:
        source, layout = operands[0].samples, operands[0].layout()
        operator, shapes = bound(self._operator, context, operands), operands[0].shape()
        colours = each_sample(
            operator, lambda index: operator.colour(shapes[index], source.dtype, layout).ravel()
        )
        boxes, box_counts = operator.boxes(source.shapes, layout)
        cut = sorted(operator.listed_axes(layout, source.shapes.shape[1]))
        counts = np.array([len(colour) for colour in colours])
        fill = Fill(np.concatenate(colours), counts.cumsum() - counts, counts)
        ends = box_counts.cumsum()
        target = work.allocate(source.shapes, source.dtype)
        spans = np.stack(
            [source.starts(), target.starts(), source.sizes(), ends - box_counts, ends]
        )
        work.launch(
            _erase,
            spans[_SIZE].max(),
            len(source),
            as_bits(source.elements()),
            as_bits(target.elements()),
            spans.T,
            _box_table(boxes, source.shapes.repeat(box_counts, 0), cut),
            as_bits(fill.values),
            fill.table(source.shapes, layout),
        )
        return [TensorListGPU.owning(target, layout)]


def _box_table(boxes: np.ndarray, shapes: np.ndarray, cut: list[int]) -> np.ndarray:
    """For each box and each axis that boxes cut: its ends and the whole axis, in elements."""
    table = np.dstack([boxes[:, 0], boxes.sum(1), shapes]) * strides_of(shapes)[..., np.newaxis]
    return table.take(cut, 1)
