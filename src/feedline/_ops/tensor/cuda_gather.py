"""The one kernel that copies windows of tensors on a GPU.

A window has a row for each sample and each axis of the result. Along an axis the result has SIZE
elements. The first is at ORIGIN in the source, which has EXTENT of them, STRIDE apart.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from feedline._devices.dialect import (
    DeviceKernel,
    cuda,
    device_kernel,
    device_routine,
    quiet_routine,
)
from feedline._ops.base import Operator
from feedline._ops.context import Context
from feedline._ops.cuda import Routine, cast_routine
from feedline._ops.geometry.plan import CONSTANT, REFLECT, REPLICATE, WRAP
from feedline._ops.tensor.axes import require_allowed
from feedline._ops.tensor.copying import strides_of
from feedline._storage.batch import Batch
from feedline._storage.device_batch import DeviceSamples
from feedline._storage.device_tensors import TensorListGPU

_Operator = TypeVar("_Operator", bound=Operator)

_FIRST, _FILL_COUNT, _CHANNEL_STRIDE = range(3)

COLUMNS = 4
SIZE, STRIDE, ORIGIN, EXTENT = range(COLUMNS)

_SOURCE, _TARGET, _COUNT = range(3)
_OUTSIDE = -1


def bound(operator: _Operator, context: Context, operands: Sequence[Batch]) -> _Operator:
    """The operator with the batches of its per-sample arguments, for `each_sample`."""
    node = operator.node
    fed = dict(zip(node.arguments, operands[len(node.inputs) :], strict=True))
    return operator.bind(context, fed)


class Fill(NamedTuple):
    values: np.ndarray
    firsts: np.ndarray | int = 0
    """Where each sample's values begin."""
    counts: np.ndarray | int = 1

    def table(self, shapes: np.ndarray, layout: str) -> np.ndarray:
        """For `fill_index`, in results of these shapes."""
        table = np.ones((len(shapes), 3), np.int64)
        table[:, _FIRST], table[:, _FILL_COUNT] = self.firsts, self.counts
        if "C" in layout:
            table[:, _CHANNEL_STRIDE] = strides_of(shapes)[:, layout.index("C")]
        return table


@device_routine
def fill_index(item: Any, table: Any, sample: Any) -> Any:
    if table[sample, _FILL_COUNT] == 1:
        return table[sample, _FIRST]
    run, _ = divided(item, table[sample, _CHANNEL_STRIDE])
    return table[sample, _FIRST] + divided(run, table[sample, _FILL_COUNT])[1]


def as_bits(array: Any) -> Any:
    """A host or device array as unsigned integers, so that a width needs one kernel."""
    bits = np.dtype(f"u{array.dtype.itemsize}")
    return array.view(bits) if isinstance(array, np.ndarray) else array.part(0, array.shape, bits)


def window(sizes: np.ndarray, strides: np.ndarray) -> np.ndarray:
    """One that lies wholly in its source."""
    return np.stack([sizes, strides, np.zeros_like(sizes), sizes], axis=2)


def window_on(shapes: np.ndarray, origins: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """One on dense samples, which may reach outside them."""
    return np.stack([sizes, strides_of(shapes), origins, shapes], axis=2)


def reaches_outside(axes: np.ndarray) -> np.ndarray:
    return (axes[..., ORIGIN] < 0) | (axes[..., ORIGIN] + axes[..., SIZE] > axes[..., EXTENT])


def merged(axes: np.ndarray, *, repeats: bool = False) -> np.ndarray:
    """As kernels take a window: the innermost axis first, and as few as can be.

    Each axis but the last costs a division. One whose border `repeats` keeps its own.
    """
    if not axes.shape[1]:
        return window(*np.ones((2, len(axes), 1), np.int64))
    inner, outer = axes[:, 1:], axes[:, :-1]
    joins = (inner[..., ORIGIN] == 0) & (inner[..., SIZE] == inner[..., EXTENT])
    joins &= outer[..., STRIDE] == inner[..., STRIDE] * inner[..., EXTENT]
    if repeats:
        joins &= ~reaches_outside(outer)
    runs = [axes[:, -1]]
    for axis, is_joined in reversed(list(enumerate(joins.all(axis=0).tolist()))):
        if is_joined:
            run = axes[:, axis] * runs[-1][:, SIZE, np.newaxis]
            run[:, STRIDE] = runs[-1][:, STRIDE]
            runs[-1] = run
        else:
            runs.append(axes[:, axis])
    return np.stack(runs, axis=1)


@device_routine
def divided(count: Any, divisor: Any) -> Any:
    """`divmod` of numbers that are not negative, which spares the corrections for signs."""
    quotient = np.int64(np.uint64(count) // np.uint64(divisor))
    return quotient, np.int64(count) - quotient * divisor


@device_routine
def place_of(item: Any, axes: Any) -> Any:
    """Where an element is in a source that holds the whole of this merged window."""
    rest, place, axis = np.int64(item), np.int64(0), 0
    while rest >= axes[axis, SIZE]:
        rest, position = divided(rest, axes[axis, SIZE])
        place += position * axes[axis, STRIDE]
        axis += 1
    return place + rest * axes[axis, STRIDE]


@device_routine
def _repeated(position: Any, extent: Any, border: Any) -> Any:
    """The position inside the source whose element also stands at this one outside."""
    if border == REPLICATE:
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
            if border == CONSTANT:
                return _OUTSIDE
            position = _repeated(position, axes[axis, EXTENT], border)
        place += position * axes[axis, STRIDE]
    return place


def _gathering(convert: Routine) -> DeviceKernel:
    """Neighbouring threads write neighbouring elements."""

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
    border: int = CONSTANT,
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
    tables = spans, merged(axes, repeats=border != CONSTANT), np.int64(border)
    fills = arrays[2], fill.table(shapes, layout)
    work.launch(kernel, spans[:, _COUNT].max(), len(spans), *arrays[:2], *tables, *fills)
    return TensorListGPU.owning(target, layout)
