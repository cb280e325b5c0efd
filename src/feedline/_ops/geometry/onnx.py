"""Plans, and the sampling that carries them out, in ONNX.

The model works out a plan's numbers from its input's shape. They are float64, as ours are. Some
engines compute that in float32, so a step is kept as a ratio: a centre that lies on the border of
two pixels then does so in either precision.

Sampling is by `Gather` and `MatMul`, as engines differ in how their `Resize` antialiases.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from feedline._ops.geometry.axis_filter import filter_curve
from feedline._ops.geometry.plan import FILTER_SUPPORT, layout_of, shape_of
from feedline._ops.geometry.sample import padded_channel_count
from feedline._ops.onnx import (
    Array,
    Call,
    Symbolic,
    Term,
    cast,
    converted,
    count_to,
    largest,
    translates,
    varies,
    where,
)
from feedline._ops.schema import Interpolation

_NEAREST = Interpolation.INTERP_NN


class Centres(NamedTuple):
    """Where each output pixel lies in the source, as float32."""

    pixels: Array
    fractions: Array


class Filter(NamedTuple):
    kinds: frozenset[Interpolation]
    """All that `kind` may be."""
    kind: Array
    radius: Array


class Reading(Protocol):
    """What sampling needs to know of an axis."""

    @property
    def is_whole(self) -> bool: ...
    @property
    def edges(self) -> tuple[Array, Array]: ...
    @property
    def filter(self) -> Filter | None: ...
    def centres(self) -> Centres: ...


@dataclass(frozen=True, eq=False)
class Axis:
    """Output pixel `i` is centred on `origin + (start + direction * (i + 0.5)) * span / count`."""

    size: Array
    edges: tuple[Array, Array]
    start: Array = 0.0
    direction: Array = 1.0
    origin: Array = 0.0
    span: Array = 1.0
    count: Array = 1.0
    filter: Filter | None = None
    leaning: Array = 1.0
    """-1 if a centre on the border of two pixels takes the earlier one."""
    is_whole: bool = False

    @classmethod
    def whole(cls, extent: Array) -> "Axis":
        extent = cast(extent, np.float64)
        return cls(extent, (0.0, extent), is_whole=True)

    def window(self, start: Array, size: Array) -> "Axis":
        return replace(self, start=start, size=size, is_whole=False)

    def mirrored(self, chosen: Array) -> "Axis":
        if np.isscalar(chosen) and not chosen:
            return self
        flag = cast(chosen != 0, np.float64)
        start = self.start + flag * (self.size * self.direction)
        return replace(self, start=start, direction=(1 - 2 * flag) * self.direction, is_whole=False)

    def then(self, second: "Axis") -> "Axis":
        """Two in a row, of which at least one is a copy."""
        if second.is_whole or self.is_whole:
            return self if second.is_whole else second
        if second.filter is None:
            start = self.start + second.start * self.direction
            direction = self.direction * second.direction
            return replace(self, size=second.size, start=start, direction=direction)
        origin, one, other = (
            self.start + each * self.direction for each in (second.origin, *second.edges)
        )
        edges = np.minimum(one, other), np.maximum(one, other)
        span, leaning = second.span * self.direction, second.leaning * self.direction
        return replace(second, origin=origin, span=span, edges=edges, leaning=leaning)

    def centres(self) -> Centres:
        steps = (count_to(largest(self.size)) + 0.5) * self.direction + self.start
        places = steps * self.span / self.count + self.origin
        pixels = where(self.leaning > 0, np.floor(places), np.ceil(places) - 1)
        return Centres(cast(pixels, np.float32), cast(places - pixels, np.float32))


class Plan(NamedTuple):
    axes: list[Axis]
    layout: str


def whole_plan(call: Call) -> Plan:
    """The plan that a geometric operator starts from."""
    source = call.inputs[0]
    if isinstance(source, Symbolic):  # that of a constant, which is one too
        rows = source.values[0]
        source = Plan([Axis.whole(size) for size in shape_of(rows)], layout_of(rows))
    layout = call.operator.labels_for(source.layout, len(source.axes))
    return Plan([Axis.whole(axis.size) for axis in source.axes], layout)


def one_size(call: Call, axis: Axis) -> Axis:
    """A tensor can't be ragged, so the samples of a batch must agree on their size."""
    if not varies(axis.size):
        return axis
    size = largest(axis.size)
    problem = "the samples of a batch must come out with one shape"
    return replace(
        axis, size=size, start=call.draft.required(axis.start, axis.size == size, problem)
    )


@translates("whole")
def whole(call: Call) -> Plan:
    data = call.inputs[0]
    return Plan([Axis.whole(extent) for extent in data.extents], data.layout)


@translates("compose")
def compose(call: Call) -> Plan:
    first, second = call.inputs
    return Plan(list(map(Axis.then, first.axes, second.axes)), second.layout)


@translates("extents")
def extents(call: Call) -> Array:
    plan, labels = call.inputs[0], call.operator.labels
    sizes = [x.size for n, x in enumerate(plan.axes) if not labels or plan.layout[n] in labels]
    return converted(call.draft.spread(call.draft.vector(sizes), [len(sizes)]), call.dtype)


@translates("sample")
def sample(call: Call) -> Symbolic:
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
    return Symbolic(values, call.operator.node.types[0].shape, plan.layout)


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
            curve = where(
                reach < 1, filter_curve(each.value, reach * FILTER_SUPPORT[each.value]), 0
            )
        weights = curve if weights is None else where(kind == each.value, curve, weights)
    return offsets, weights / weights.reduced("ReduceSum", [-1])


@translates("fill_around")
def fill_around(call: Call) -> Symbolic:
    data, window = call.data, call.inputs[1]
    spans, layout = {}, data.layout
    for number, label in enumerate(layout):
        axis = window.axes[window.layout.index(label)]
        if label == "C" and call.operator.pad_channels:
            spans[number] = 0.0, padded_channels(data.extents[number])
        elif not axis.is_whole:
            before = where(axis.direction > 0, -axis.start, axis.start - axis.edges[1])
            spans[number] = -np.maximum(before, 0), axis.size
    fill = converted(np.array(call.operator.fill_values), data.dtype)
    shape = call.operator.node.types[0].shape
    return Symbolic(_surrounded(call, data, spans, fill), shape, layout)


def padded_channels(count: Array) -> Array:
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
    call: Call, data: Symbolic, spans: dict[int, tuple[Array, Array]], fill: np.ndarray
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
