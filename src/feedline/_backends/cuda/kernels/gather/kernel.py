"""The gather kernel. Neighbouring threads write neighbouring elements."""

import functools
from typing import Any

import numpy as np

from feedline._backends.cuda.kernels.casts import Routine, cast_routine
from feedline._backends.cuda.kernels.gather.checks import require_allowed
from feedline._backends.cuda.kernels.gather.fills import Fill, as_bits, fill_index
from feedline._backends.cuda.kernels.gather.windows import (
    EXTENT,
    ORIGIN,
    SIZE,
    STRIDE,
    divided,
    merged,
)
from feedline._devices.dialect import (
    DeviceKernel,
    cuda,
    device_kernel,
    device_routine,
    quiet_routine,
)
from feedline._operators.context import Context
from feedline._storage.device_batch import DeviceSamples
from feedline._storage.device_tensors import TensorListGPU

FILL, EDGE, WRAP, REFLECT, REFLECT_101 = range(5)
"""What lies outside the source."""

_SOURCE, _TARGET, _COUNT = range(3)
_OUTSIDE = -1


@device_routine
def _repeated(position: Any, extent: Any, border: Any) -> Any:
    """The position inside the source whose element also stands at this one outside."""
    if border == EDGE:
        return min(max(position, 0), extent - 1)
    if border == WRAP:
        return position % extent
    doubled_edge = 1 if border == REFLECT else 0
    period = max(2 * (extent - 1 + doubled_edge), 1)
    turned = position % period
    return turned if turned < extent else period - turned - doubled_edge


@device_routine
def _locate(item: Any, start: Any, axes: Any, border: Any) -> Any:
    rest, place, last = np.int64(item), start, len(axes) - 1
    for axis in range(last + 1):
        position = rest
        if axis < last:
            rest, position = divided(rest, axes[axis, SIZE])
        position += axes[axis, ORIGIN]
        if not 0 <= position < axes[axis, EXTENT]:
            if border == FILL:
                return _OUTSIDE
            position = _repeated(position, axes[axis, EXTENT], border)
        place += position * axes[axis, STRIDE]
    return place


def _gathering(convert: Routine) -> DeviceKernel:
    @device_kernel
    def gather(
        source: Any, target: Any, spans: Any, axes: Any, border: Any, fills: Any, fill_table: Any
    ) -> None:
        first_item, first_sample = cuda.grid(2)
        item_stride, sample_stride = cuda.gridsize(2)
        for sample in range(first_sample, len(spans), sample_stride):
            source_start, target_start = spans[sample, _SOURCE], spans[sample, _TARGET]
            own_axes = axes[sample]
            for item in range(first_item, spans[sample, _COUNT], item_stride):
                place = _locate(item, source_start, own_axes, border)
                if place == _OUTSIDE:
                    target[target_start + item] = fills[fill_index(item, fill_table, sample)]
                else:
                    target[target_start + item] = convert(source[place])

    return gather


_gather_bits = _gathering(device_routine(lambda bits: bits))


@functools.cache
def _gather_converting(source: np.dtype[Any], target: np.dtype[Any]) -> DeviceKernel:
    convert = cast_routine(source, target, rounds=False)
    return _gathering(quiet_routine(lambda value: convert(value)))


def gather(
    context: Context,
    source: DeviceSamples,
    axes: np.ndarray,
    layout: str,
    *,
    shifts: np.ndarray | int = 0,
    border: int = FILL,
    fill: Fill | None = None,
    dtype: np.dtype[Any] | None = None,
) -> Any:
    """The batch that a window shows, counted from `shifts` elements into each sample."""
    work, shapes = context.gpu, np.ascontiguousarray(axes[..., SIZE])
    assert work is not None
    require_allowed(context, shapes)
    target = work.allocate(shapes, source.dtype if dtype is None else dtype)
    fill = fill or Fill(np.zeros(1, target.dtype))
    arrays: Any = source.elements(), target.elements(), fill.values
    if source.dtype == target.dtype:
        kernel, arrays = _gather_bits, [as_bits(each) for each in arrays]
    else:
        kernel = _gather_converting(source.dtype, target.dtype)
    spans = np.stack([source.starts() + shifts, target.starts(), target.sizes()], axis=1)
    tables = spans, merged(axes, repeats=border != FILL), np.int64(border)
    fills = arrays[2], fill.table(shapes, layout)
    work.launch(kernel, spans[:, _COUNT].max(), len(spans), *arrays[:2], *tables, *fills)
    return TensorListGPU._of(target, layout)
