"""Plans whose numbers the model works out from its input's shape.

They are float64, as ours are. Some engines compute that in float32, so a step is kept as a ratio:
a centre that lies on the border of two pixels then does so in either precision.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from feedline._backends.onnx.call import Batch, Call, translates
from feedline._backends.onnx.conversion import converted
from feedline._backends.onnx.draft import Array, cast, count_to, largest, varies, where
from feedline._operators.enums import Interpolation
from feedline._operators.sampling.plan import layout_of, shape_of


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
    if isinstance(source, Batch):  # that of a constant, which is one too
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
