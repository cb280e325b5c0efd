"""Carrying out plans by `Gather` and `MatMul`. Engines differ in how their `Resize` antialiases."""

from collections.abc import Sequence

import numpy as np

from feedline._backends.onnx.call import Batch, Call, translates
from feedline._backends.onnx.conversion import converted
from feedline._backends.onnx.draft import Array, Term, cast, count_to, largest, varies, where
from feedline._backends.onnx.plans import Axis, Filter, Reading
from feedline._operators.enums import Interpolation
from feedline._operators.sampling.fill import padded_channel_count
from feedline._operators.sampling.plan import FILTER_SUPPORT
from feedline._operators.sampling.sample import FILTERS

_NEAREST = Interpolation.INTERP_NN


@translates("sample")
def sample(call: Call) -> Batch:
    data, plan = call.data, call.inputs[1]
    values, rank, filtered = data.values, data.rank, []
    for number, axis in enumerate(plan.axes):
        if axis.filter and axis.filter.kinds != {_NEAREST}:
            filtered.append(number)
        elif not axis.is_whole:
            values = taken(values, rank, number, _held(axis.centres().pixels, axis.edges))
    order = list(range(rank))  # a filter leaves its axis in front
    for number in filtered:
        values = _filtered(values, rank, order.index(number), plan.axes[number])
        order.insert(0, order.pop(order.index(number)))
    values = converted(values, call.dtype, truncates=not call.operator.resamples)
    values = values.transpose([0, *(1 + order.index(number) for number in range(rank))])
    return Batch(values, call.operator.node.types[0].shape, plan.layout)


def taken(values: Term, rank: int, axis: int, positions: Array) -> Term:
    """The elements at these positions of one axis, which may differ from sample to sample."""
    if not varies(positions):
        return values.then("Gather", cast(positions, np.int64), axis=axis + 1)
    order = _to_front(rank, axis)
    lines = _lines(values.transpose(order), rank, positions, 1)
    return lines.transpose(np.argsort(order).tolist())


def _to_front(rank: int, axis: int) -> list[int]:
    return [0, axis + 1, *(each for each in range(1, rank + 1) if each != axis + 1)]


def _lines(values: Term, rank: int, positions: Array, position_axes: int) -> Term:
    """Gather along each sample's first axis."""
    positions = cast(positions, np.int64)
    if not varies(positions):
        return values.then("Gather", positions, axis=1)
    count, extent, *rest = map(values.extent, range(rank + 1))
    firsts = (count_to(count, np.int64) * extent).reshape([-1, *[1] * position_axes])
    return values.reshape([count * extent, *rest]).then("Gather", positions + firsts)


def _held(positions: Array, edges: Sequence[Array]) -> Array:
    low, high = (cast(edge, np.float32) for edge in edges)
    return np.minimum(np.maximum(positions, low), high - 1)


def _filtered(values: Term, rank: int, number: int, axis: Reading) -> Term:
    """The filtered axis comes first in the result."""
    assert axis.filter
    pixels, fractions = map(_across_taps, axis.centres())
    offsets, weights = _taps(values.draft.term(fractions), axis.filter)
    positions = _held(pixels + offsets, [_across_taps(edge) for edge in axis.edges])
    front = values.transpose(_to_front(rank, number))
    rest = [front.extent(each) for each in range(2, rank + 1)]
    rows = front.then("Reshape", np.array([0, 0, -1]))  # 0 keeps an extent
    work = np.float64 if values.dtype.itemsize > 2 and values.dtype != np.float32 else np.float32
    taps = _lines(rows, 2, positions, 2).astype(work)
    sums = np.expand_dims(weights, -2).astype(work) @ taps
    return sums.then("Reshape", values.draft.vector([0, 0, *rest]))


def _across_taps(values: Array) -> Array:
    return values if np.isscalar(values) else np.expand_dims(values, -1)


def _taps(fractions: Term, chosen: Filter) -> tuple[Array, Array]:
    """For each output pixel, the offsets from the pixel under its centre, and their weights."""
    radius, kind = cast(chosen.radius, np.float32), _across_taps(chosen.kind)
    if _NEAREST in chosen.kinds:
        radius = np.maximum(radius, np.float32(1))
    count, radius = np.ceil(2 * largest(radius)), _across_taps(radius)
    offsets = np.floor(fractions - (radius + 0.5)) + (count_to(count, np.float32) + 1)
    if _NEAREST in chosen.kinds:
        offsets = where(kind == _NEAREST.value, count_to(count, np.float32), offsets)
    reach = np.abs(offsets + 0.5 - fractions) / radius
    weights: Array = None
    for each in sorted(chosen.kinds, key=int):
        if each is _NEAREST:
            curve = cast(offsets == 0, np.float32)
        else:
            curve = where(reach < 1, FILTERS[each](reach * FILTER_SUPPORT[each.value]), 0)
        weights = curve if weights is None else where(kind == each.value, curve, weights)
    return offsets, weights / weights.reduced("ReduceSum", [-1])


@translates("fill_around")
def fill_around(call: Call) -> Batch:
    data, window = call.data, call.inputs[1]
    spans, layout = {}, data.layout
    for number, label in enumerate(layout):
        axis = window.axes[window.layout.index(label)]
        if label == "C" and call.operator.pad_channels:
            spans[number] = 0.0, _padded_channels(data.extents[number])
        elif not axis.is_whole:
            before = where(axis.direction > 0, -axis.start, axis.start - axis.edges[1])
            spans[number] = -np.maximum(before, 0), axis.size
    fill = converted(np.array(call.operator.fill_values), data.dtype)
    shape = call.operator.node.types[0].shape
    return Batch(_surrounded(call, data, spans, fill), shape, layout)


def _padded_channels(count: Array) -> Array:
    if not isinstance(count, Term):
        return padded_channel_count(count)
    powers = 2.0 ** np.arange(24)
    return where(powers >= count.astype(np.float32), powers, powers[-1]).reduced("ReduceMin")


@translates("take_window")
def take_window(call: Call) -> Array:
    operator, data = call.operator, call.data
    axes: dict[int, Axis] = {n: x for n, x in enumerate(call.inputs[1].axes) if not x.is_whole}
    values = converted(data.values, call.dtype, truncates=True)
    if operator.out_of_bounds_policy in ("pad", "constant"):
        fill = converted(np.array(operator.fill_values or (0.0,)), call.dtype, truncates=True)
        spans = {number: (axis.start, axis.size) for number, axis in axes.items()}
        return _surrounded(call, data._replace(values=values), spans, fill)
    for number, axis in axes.items():
        positions = count_to(axis.size) + axis.start
        sources = _repeated(positions, axis.edges[1], operator.out_of_bounds_policy)
        values = taken(values, data.rank, number, sources)
    return values


def _repeated(positions: Array, extent: Array, policy: str) -> Array:
    if policy == "wrap":
        return wrapped(positions, extent)
    if policy == "reflect_101":
        return reflected(positions, extent)
    if policy.startswith("reflect"):
        turned = wrapped(positions, 2 * extent)
        return np.minimum(turned, 2 * extent - 1 - turned)
    return np.minimum(np.maximum(positions, 0), extent - 1)


def wrapped(positions: Array, period: Array) -> Array:
    if not isinstance(positions, Term) and not isinstance(period, Term):
        return positions % period
    draft = (positions if isinstance(positions, Term) else period).draft
    return draft.add("Mod", cast(positions, np.int64), cast(period, np.int64))


def reflected(positions: Array, extent: Array) -> Array:
    """Mirrored with each edge once."""
    period = cast(np.maximum(2 * extent - 2, 1), np.int64)
    turned = wrapped(positions, period)
    return np.minimum(turned, period - turned)


def _surrounded(
    call: Call, data: Batch, spans: dict[int, tuple[Array, Array]], fill: np.ndarray
) -> Term:
    """The window that has these starts and sizes by axis, filled where it is outside the data."""
    values, inside = data.values, None
    for number, (start, size) in spans.items():
        extent = cast(data.extents[number], np.float64)
        positions = count_to(size) + start
        values = taken(values, data.rank, number, _repeated(positions, extent, "edge"))
        shape = [size if each == number else 1 for each in range(data.rank)]
        mask = call.draft.term((positions >= 0) & (positions < extent)).reshape([-1, *shape])
        inside = mask if inside is None else inside & mask
    if len(fill) > 1:
        axis = data.layout.find("C")
        channels = values.extent(axis + 1) if axis >= 0 else 1
        problem = f"'fill_values' has {len(fill)} values, and not one for each channel"
        levels = fill.astype(np.float64).reshape([-1, *[1] * (data.rank - 1 - axis)])
        fill = cast(call.draft.required(levels, channels == len(fill), problem), fill.dtype)
    return values if inside is None else where(inside, values, fill)
