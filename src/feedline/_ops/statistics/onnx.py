"""Shifting and scaling, by given moments or by measured ones."""

import numpy as np

from feedline._ir.shape import PartialShape
from feedline._ops.geometry.onnx import padded_channels
from feedline._ops.onnx import (
    Array,
    Call,
    Symbolic,
    Term,
    Untranslatable,
    cast,
    converted,
    product,
    translates,
    where,
)


@translates("normalize_channels")
def normalize_channels(call: Call) -> Symbolic:
    operator, data = call.operator, call.data
    order, layout = operator.axis_order(data.layout), operator.output_layout or data.layout
    pixels = data.values.transpose([0, *(axis + 1 for axis in order)]).astype(np.float32)
    mean, std = (_by_channel(call, name, layout) for name in ("mean", "std"))
    std = call.draft.required(std, std != 0, "'std' must not be zero")
    gain = cast(operator.scale / std, np.float32)
    result = converted((pixels - cast(mean, np.float32)) * gain + operator.shift, call.dtype)
    return Symbolic(result, operator.node.types[0].shape, layout)


def _by_channel(call: Call, name: str, layout: str) -> Array:
    data, pads = call.data, call.operator.pad_output
    if name in call.arguments:
        count = call.arguments[name].size
        table = cast(call.arguments[name].values, np.float64).reshape([-1, count])
    else:
        table = call.operator.column(name)
        count = table.shape[1]
    channels = data.extents[data.layout.index("C")] if "C" in layout else 1
    if isinstance(count, Term) or count > 1:
        sound = (count == 1) | (channels == count)
        if pads:
            sound = sound | (count == padded_channels(channels))
            limits = np.array([0]), call.draft.vector([channels]), np.array([1])
            table, count = call.draft.add("Slice", table, *limits), np.minimum(count, channels)
        table = call.draft.required(table, sound, f"{name!r} needs one value for each channel")
    return table.reshape([-1, *(count if label == "C" else 1 for label in layout)])


@translates("normalize")
def normalize(call: Call) -> Array:
    operator, data = call.operator, call.data
    if operator.batch:
        raise Untranslatable("with 'batch', a sample's result would depend on the others")
    given = {name: _moment(call, name) for name in ("mean", "stddev") if operator.given(name)}
    axes = _reduced_axes(call, list(given.values()))
    moments = {name: _fitted(call, name, moment, axes) for name, moment in given.items()}
    values = data.values.astype(np.float32)

    def total(terms: Array) -> Array:
        for axis in sorted(axes):  # one long sum in float32 would lose digits
            terms = terms.reduced("ReduceSum", [axis + 1])
        return terms

    count = cast(product([cast(data.extents[axis], np.float32) for axis in axes]), np.float32)
    if "mean" in moments:
        centred = values - moments["mean"]
    else:
        # Measured from one of its own values, flat input gives exactly 0.
        levels = values - values.reduced("ReduceMax", [x + 1 for x in axes]) if axes else values
        centred = levels - total(levels) / count
    if "stddev" in moments and not operator.epsilon:
        gain = operator.scale / moments["stddev"]
    else:
        if "stddev" in moments:
            variance = moments["stddev"] * moments["stddev"]
        else:
            share = where(count > operator.ddof, 1 / (count - operator.ddof), 0.0)
            variance = total(centred * centred) * cast(share, np.float32)
        deviation = np.sqrt(variance + operator.epsilon)
        gain = where(deviation == 0, 0, operator.scale / deviation)
    return converted(centred * gain + operator.shift, call.dtype)


def _moment(call: Call, name: str) -> Symbolic:
    if name in call.arguments:
        return call.arguments[name]
    array = np.asarray(getattr(call.operator, name), np.float32)
    return Symbolic(array[np.newaxis], PartialShape(array.shape), "")


def _reduced_axes(call: Call, moments: list[Symbolic]) -> list[int]:
    operator, data = call.operator, call.data
    tensors = [x for x in moments if x.shape.max_size != 1 and x.rank == data.rank]
    if operator.axes is not None or operator.axis_names is not None or not tensors:
        return list(operator.chosen_axes(data.rank, data.layout))
    if not tensors[0].shape.is_static:
        raise Untranslatable("a moment's shape is not known before the data is; give 'axes'")
    return [axis for axis, extent in enumerate(tensors[0].extents) if extent == 1]


def _fitted(call: Call, name: str, moment: Symbolic, axes: list[int]) -> Array:
    data, values = call.data, cast(moment.values, np.float32)
    sound = moment.size == 1
    if moment.rank != data.rank or moment.shape.max_size == 1:
        values = values.reshape([-1, *[1] * data.rank])
    else:
        fits: Array = True
        for axis, (ours, theirs) in enumerate(zip(moment.extents, data.extents, strict=True)):
            fits = (ours == (1 if axis in axes else theirs)) & fits
        sound = sound | fits
    return call.draft.required(values, sound, f"the shape of {name!r} does not suit the input")
