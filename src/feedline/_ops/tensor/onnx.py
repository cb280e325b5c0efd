"""Constants, and operators that only move elements."""

import itertools
from collections.abc import Iterator

import numpy as np

from feedline._ops.geometry.onnx import taken
from feedline._ops.onnx import (
    Array,
    Call,
    Term,
    Untranslatable,
    cast,
    converted,
    largest,
    product,
    translates,
    varies,
    where,
)
from feedline._ops.tensor.axes import inserted, without
from feedline._ops.tensor.subscript import FROM_NODE, entries_by_axis, slice_of

_FAR = 2**31 - 1  # past any extent, and still an int32 for engines that have no more


@translates("constant")
def constant(call: Call) -> Array:
    return call.operator.value[np.newaxis]


@translates("copy")
def copy(call: Call) -> Array:
    return call.data.values


@translates("transpose")
def transpose(call: Call) -> Array:
    order = call.operator.order(call.data.rank)
    return call.data.values.transpose([0, *(axis + 1 for axis in order)])


@translates("squeeze")
def squeeze(call: Call) -> Array:
    call.fixed("axes")
    data = call.data
    axes, extents = call.operator.chosen_axes(data.rank, data.layout), data.extents
    count = data.values.extent(0)
    for axis in axes:
        count = call.draft.required(count, extents[axis] == 1, "a squeezed axis is not 1 long")
    return data.values.reshape([count, *without(extents, axes)])


@translates("expand_dims")
def expand_dims(call: Call) -> Array:
    data, places = call.data, call.operator.places(call.data.rank)
    extents = inserted(data.extents, places, itertools.repeat(1))
    return data.values.reshape([data.values.extent(0), *extents])


@translates("reshape", "reinterpret")
def reshape(call: Call) -> Array:
    call.fixed("shape", "rel_shape", "src_dims")
    operator, data = call.operator, call.data
    if call.dtype != data.dtype:
        raise Untranslatable("ONNX can't read bytes as another type")
    if len(call.inputs) > 1:
        raise Untranslatable("its shape comes from another node")
    extents = data.extents
    if operator.shape is not None:
        extents = [max(extent, -1) for extent in operator.shape]
    if operator.src_dims is not None:
        if max(operator.src_dims, default=-1) >= data.rank:
            raise ValueError(f"'src_dims' is {operator.src_dims}, but there are {data.rank} axes")
        extents = [extents[axis] if axis >= 0 else 1 for axis in operator.src_dims]
    if operator.rel_shape is not None:
        extents = [
            -1 if share < 0 else np.floor(cast(extent, np.float64) * share + 0.5)
            for share, extent in zip(operator.rel_shape, [*extents, 1], strict=False)
        ]
    size = product([cast(extent, np.int64) for extent in extents])
    if any(not isinstance(extent, Term) and extent == -1 for extent in extents):
        sound = call.draft.add("Mod", *(call.draft.vector([x]) for x in (data.size, -size))) == 0
    else:
        sound = size == data.size
    count = call.draft.required(data.values.extent(0), sound, "the shape does not suit the input")
    return data.values.reshape([count, *extents])


@translates("cat", "stack")
def join(call: Call) -> Array:
    operator, parts = call.operator, [call.full(each) for each in call.inputs]
    values = [each.values for each in parts]
    axis = operator.joined_axis(parts[0].rank, max(each.layout for each in parts))
    if operator.node.op == "stack":
        values = [np.expand_dims(each, axis + 1) for each in values]
    return call.draft.add("Concat", *values, axis=axis + 1)


@translates("subscript")
def subscript(call: Call) -> Array:
    data = call.data
    values = data.values
    dropped: list[int] = []
    added: list[int] = []
    indices = (call.columns(each, "an index", 1)[0] for each in call.inputs[1:])
    for place, (entry, axis) in enumerate(entries_by_axis(call.operator.entries, data.rank)):
        if axis is None:
            added.append(place - len(dropped) + 1)
        elif ":" not in entry:
            index = next(indices) if entry == FROM_NODE else float(entry)
            extent = cast(data.extents[axis], np.float64)
            index = where(index < 0, index + extent, index)
            index = call.draft.required(index, (index >= 0) & (index < extent), "no such index")
            values = taken(values, data.rank, axis, index + np.zeros(1))
            dropped.append(axis + 1)
        elif entry != "::":
            values = _sliced(call, values, axis, entry, indices)
    values = values.then("Squeeze", np.array(dropped)) if dropped else values
    return np.expand_dims(values, tuple(added)) if added else values


def _sliced(call: Call, values: Term, axis: int, entry: str, indices: Iterator[Array]) -> Term:
    chosen = slice_of(entry, (_shared(call, each) for each in indices))
    parts = chosen.start, chosen.stop, chosen.step
    start, stop, step = (min(max(x, -_FAR), _FAR) if isinstance(x, int) else x for x in parts)
    if isinstance(step, Term):
        raise Untranslatable("the step of a slice comes from another node")
    step = 1 if step is None else step
    first, last = (0, _FAR) if step > 0 else (_FAR, -_FAR)
    if step < 0 and start is not None:  # ONNX would move a start before the first up to it
        stop = where(start + values.extent(axis + 1) < 0, 0, last if stop is None else stop)
    bounds = first if start is None else start, last if stop is None else stop, axis + 1, step
    return values.then("Slice", *(call.draft.vector([each]) for each in bounds))


def _shared(call: Call, numbers: Array) -> Array:
    """The whole number that all samples must have, because a tensor can't be ragged."""
    if varies(numbers):
        problem = "the samples of a batch must come out with one shape"
        numbers = call.draft.required(largest(numbers), numbers == largest(numbers), problem)
    return cast(numbers, np.int64)


@translates("padded_shape")
def padded_shape(call: Call) -> Array:
    call.fixed("axes")
    operator, data = call.operator, call.inputs[0]
    extents = data.extents
    axes = operator.chosen_axes(data.rank, data.layout) or range(data.rank)
    least, align = (
        call.numbers(name, len(axes)) if name in call.arguments or getattr(operator, name) else None
        for name in ("shape", "align")
    )
    for place, axis in enumerate(axes):
        if least:
            extents[axis] = np.maximum(extents[axis], _shared(call, least[place]))
        if align:
            unit = call.draft.vector([_shared(call, align[place])])
            rest = call.draft.add("Mod", call.draft.vector([-extents[axis]]), unit)
            extents[axis] = rest + extents[axis]
    return call.draft.spread(call.draft.vector(extents), [data.rank])


@translates("pad_to")
def pad_to(call: Call) -> Array:
    data, shapes = call.data, call.inputs[1]
    fill = converted(call.number("fill_value"), data.dtype, True)
    fill = fill.reshape([-1, *[1] * data.rank]) if isinstance(fill, Term) else fill
    values, extents = data.values, data.extents
    sizes = [cast(largest(each), np.int64) for each in call.columns(shapes, "'shape'", data.rank)]
    count = call.within_limit(data.values.extent(0), sizes)
    for axis, known in enumerate(call.operator.node.types[0].shape):
        if known.is_static and known == data.shape[axis]:
            continue
        margin = [count, *extents[:axis], sizes[axis] - extents[axis], *extents[axis + 1 :]]
        filled = call.draft.add("Expand", fill, call.draft.vector(margin))
        values, extents[axis] = values.then("Concat", filled, axis=axis + 1), sizes[axis]
    return values
