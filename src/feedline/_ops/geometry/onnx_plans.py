"""The plans of crops, slices, flips and resizes, in ONNX.

They follow `crop.py`, `slice.py` and `resize.py`, but can't share their code. A model learns the
extents only as it runs, so it can't branch on them, and an engine may compute in float32, so a
scale has to stay a ratio.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline._ops.conversion import round_half_away
from feedline._ops.geometry.geometric import MAX_SIDE, spatial_axes
from feedline._ops.geometry.onnx import Axis, Filter, Plan, one_size, whole_plan
from feedline._ops.geometry.plan import FILTER_SUPPORT
from feedline._ops.geometry.resize import MAX_OVERHANG, MOST_KEPT_STEP, NEAREST_NUDGE, SIDES
from feedline._ops.onnx import Array, Call, Untranslatable, cast, translates, where
from feedline._ops.schema import Interpolation

_COARSE = 4096.0  # a share in so many steps, times an extent up to that, is exact in float32

_Ratio = tuple[Array, Array]


@translates("flip.plan")
def flip(call: Call) -> Plan:
    axes, layout = plan = whole_plan(call)
    for label, name in (("W", "horizontal"), ("H", "vertical"), ("D", "depthwise")):
        if label in layout:
            axes[layout.index(label)] = axes[layout.index(label)].mirrored(call.number(name))
    return plan


@translates("crop.plan", "decoders.image_crop.plan")
def crop(call: Call) -> Plan:
    return cropped(call, whole_plan(call))


@translates("crop_mirror_normalize.plan")
def crop_and_mirror(call: Call) -> Plan:
    axes, layout = plan = crop(call)
    axes[layout.index("W")] = axes[layout.index("W")].mirrored(call.number("mirror"))
    return plan


def cropped(call: Call, plan: Plan) -> Plan:
    operator, (axes, layout) = call.operator, plan
    labels = {"d": "D" if "D" in layout else "F", "h": "H", "w": "W"}
    for letter, side in _sides(call, layout).items():
        if labels[letter] not in layout:
            continue
        number = layout.index(labels[letter])
        extent = axes[number].size
        size = where(side >= 1, np.floor(side), extent)
        name = f"crop_pos_{'zyx'['dhw'.index(letter)]}"
        place = _single(call.number(name))
        room = extent - size
        corner = _whole_product([place], np.abs(room), operator.rounding == "round")
        sound = (place >= 0) & (place <= 1)
        corner = call.draft.required(corner, sound, f"{name!r} must be from 0 to 1")
        if operator.out_of_bounds_policy == "error":
            corner = call.draft.required(corner, room >= 0, "the crop is larger than the input")
        elif operator.pads:
            corner = corner * np.sign(room)
        else:
            corner, size = where(room < 0, 0.0, corner), np.minimum(size, extent)
        axes[number] = one_size(call, axes[number].window(corner, size))
    return plan


def _sides(call: Call, layout: str) -> dict[str, Array]:
    operator = call.operator
    if not operator.given("crop"):
        return {x: call.number(f"crop_{x}") for x in "dhw" if operator.given(f"crop_{x}")}
    if "crop" in call.arguments:
        count = call.arguments["crop"].shape.max_size or (3 if "D" in layout else 2)
    else:
        count = len(operator.crop)
    return dict(zip("dhw"[-count:], call.numbers("crop", count), strict=True))


@translates("slice.plan", "decoders.image_slice.plan")
def sliced(call: Call) -> Plan:
    call.fixed("axes")
    operator, (axes, layout) = call.operator, whole_plan(call)
    numbers = operator.axis_table(operator.sliced_axes(layout))[0].tolist()
    for place, number in enumerate(numbers):
        extent = axes[number].size
        find = _input_ends if len(call.inputs) > 1 else _named_ends
        start, end = find(call, extent, place, len(numbers))
        sound = start <= end
        if operator.out_of_bounds_policy == "trim_to_shape":
            start, end = (np.minimum(np.maximum(each, 0), extent) for each in (start, end))
        elif not operator.reaches_outside:
            sound = sound & (start >= 0) & (end <= extent)
        size = np.maximum(end - start, 0)
        if (known := _known_size(call, number)) is not None:
            size = known
        start = call.draft.required(start, sound, "the slice is outside the bounds of the input")
        axes[number] = one_size(call, axes[number].window(start, size))
    return Plan(axes, layout)


def _known_size(call: Call, number: int) -> float | None:
    """Engines infer a static shape only from a constant."""
    operator, layout = call.operator, whole_plan(call).layout
    anything = call.operator.node.inputs[0].type.shape.dynamic(len(layout))
    size = operator.window_extents(anything, operator.sliced_axes(layout))[number]
    return float(size) if isinstance(size, int) else None


def _named_ends(call: Call, extent: Array, place: int, count: int) -> tuple[Array, Array]:
    names = ("start", "rel_start", "end", "rel_end", "shape", "rel_shape")
    given = {x: call.numbers(x, count)[place] for x in names if call.operator.given(x)}
    lengths = {
        name.removeprefix("rel_"): _single(_single(x) * extent) if name.startswith("rel_") else x
        for name, x in given.items()
    }
    start = lengths.get("start", 0.0)
    if given.keys() == {"rel_start", "rel_shape"}:
        end = _whole_product([_single(each) for each in given.values()], extent)
    else:
        end = start + lengths["shape"] if "shape" in lengths else lengths.get("end", extent)
    return round_half_away(start), round_half_away(end)


def _input_ends(call: Call, extent: Array, place: int, count: int) -> tuple[Array, Array]:
    anchors, shapes = call.inputs[1:]
    if anchors.dtype == np.float64 or shapes.dtype == np.float64:
        raise Untranslatable("the start and shape inputs are float64")
    start = call.columns(anchors, "the start input", count)[place]
    shape = call.columns(shapes, "the shape input", count)[place]
    start_is_share = call.operator.normalized_anchor and anchors.dtype.kind == "f"
    shape_is_share = call.operator.normalized_shape and shapes.dtype.kind == "f"
    if start_is_share and shape_is_share:
        return _whole_product([start], extent), _whole_product([start, shape], extent)
    start = start * extent if start_is_share else start
    end = start + (shape * extent if shape_is_share else shape)
    return round_half_away(start), round_half_away(end)


def _single(values: Array) -> Array:
    return cast(cast(values, np.float32), np.float64)


def _whole_product(shares: Sequence[Array], extent: Array, rounds: bool = True) -> Array:
    """`sum(shares) * extent`, made whole as in float64 by an engine that has only float32.

    0.7 of 5 is just below 3.5, but float32 rounds it up to that. The part of the product that is
    exact and the small rest, taken apart, still show on which side it lies.
    """
    coarse = [np.floor(share * _COARSE) / _COARSE for share in shares]
    exact = sum(coarse[1:], coarse[0]) * extent
    rests = [share - part for share, part in zip(shares, coarse, strict=True)]
    rest = sum(rests[1:], rests[0]) * extent
    half = 0.5 if rounds else 0.0
    guess = np.floor(exact + rest + half)
    past = exact - (guess - half)
    falls_short = (past < -rest) | ((past == -rest) & (guess <= 0) & rounds)
    return guess - cast(falls_short, np.float64)


@translates("resize.plan")
def resize(call: Call) -> Plan:
    operator, plan = call.operator, whole_plan(call)
    numbers = spatial_axes(plan.layout)
    axes = [plan.axes[number] for number in numbers]
    wanted, mode = _requests(call, [plan.layout[number] for number in numbers])
    origins, spans = _regions(call, axes)
    lengths = _exact_sizes(spans, wanted, operator.limits(len(axes))[0].tolist(), mode)
    for number, origin, span, request, length in zip(
        numbers, origins, spans, wanted, lengths, strict=True
    ):
        exact = cast(cast(length, np.float32), np.float64)
        size = np.maximum(np.floor(exact + 0.5), 1)
        origin, span = where(request < 0, origin + span, origin), where(request < 0, -span, span)
        if operator.subpixel_scale and not (np.isscalar(size) and size == exact):
            growth = np.minimum(where(exact > 0, size / exact, 1.0), 1 + MAX_OVERHANG / abs(span))
            origin, span = origin + (span - span * growth) * 0.5, span * growth
        plan.axes[number] = one_size(call, _stretched(call, plan.axes[number], origin, span, size))
    return plan


@translates("resize_crop_mirror.plan")
def resize_crop_mirror(call: Call) -> Plan:
    resized = resize(call)
    windows = cropped(call, Plan([Axis.whole(x.size) for x in resized.axes], resized.layout)).axes
    numbers, mirror = spatial_axes(resized.layout), call.number("mirror")
    for bit, number in enumerate(reversed(numbers[: max(len(numbers) - numbers[0], 0)])):
        chosen = np.floor(mirror / 2**bit) - 2 * np.floor(mirror / 2 ** (bit + 1))
        windows[number] = windows[number].mirrored(chosen)
    return Plan(list(map(Axis.then, resized.axes, windows)), resized.layout)


def filter_kinds(operator: Any) -> frozenset[Interpolation]:
    """The filters that a resize may use."""
    names = [x if operator.given(x) else "interp_type" for x in ("min_filter", "mag_filter")]
    known = operator.known(*names)
    return frozenset([getattr(operator, name) for name in names] if known else Interpolation)


def _requests(call: Call, labels: Sequence[str]) -> tuple[list[Array], str]:
    operator = call.operator
    modes = {"size": operator.mode, "resize_shorter": "not_smaller", "resize_longer": "not_larger"}
    for name in filter(operator.given, modes):
        return call.numbers(name, len(labels)), modes[name]
    return [call.number(SIDES[label]) for label in labels], operator.mode


def _regions(call: Call, axes: Sequence[Axis]) -> tuple[list[Array], list[Array]]:
    if not call.operator.given("roi_start"):
        return [0.0] * len(axes), [axis.size for axis in axes]
    units = [axis.size if call.operator.roi_relative else 1.0 for axis in axes]
    starts, ends = (
        [x * unit for x, unit in zip(call.numbers(name, len(axes)), units, strict=True)]
        for name in ("roi_start", "roi_end")
    )
    return starts, [end - start for start, end in zip(starts, ends, strict=True)]


def _exact_sizes(
    spans: Sequence[Array], wanted: Sequence[Array], limits: Sequence[float], mode: str
) -> list[Array]:
    keeps_aspect = mode in ("not_larger", "not_smaller")
    ratios = [(abs(request), abs(span)) for request, span in zip(wanted, spans, strict=True)]
    limited = sum(request for request, _ in ratios) > 0
    scale = _common_scale(ratios, mode)
    for limit, (_, span) in zip(limits, ratios, strict=True):
        if keeps_aspect and limit < math.inf:
            scale = _either(limited & (limit * scale[1] < scale[0] * span), (limit, span), scale)
    sizes = []
    for limit, (request, span) in zip(limits, ratios, strict=True):
        follows = request == 0
        if keeps_aspect:
            follows = follows | (span != 0) if mode == "not_smaller" else True
        size = where(follows, span * scale[0] / scale[1], request)
        sizes.append(where(limited, np.minimum(size, limit), size) if limit < math.inf else size)
    return sizes


def _common_scale(ratios: Sequence[_Ratio], mode: str) -> _Ratio:
    """As a ratio, so that a size of exactly a half is one in any precision."""
    scale: _Ratio = (1.0, 1.0)
    count: Array = 0.0
    for request, span in ratios if mode != "stretch" else ():
        if np.isscalar(request) and request == 0:
            continue
        given = (request != 0) & (span != 0)
        if mode == "default":
            scale = _either(given, (scale[0] * request, scale[1] * span), scale)
        else:
            ours, theirs = request * scale[1], scale[0] * span
            wins = ours < theirs if mode == "not_larger" else ours > theirs
            scale = _either(given & ((count == 0) | wins), (request, span), scale)
        count = cast(given, np.float64) + count
    if mode != "default" or len(ratios) < 3:  # with two axes, the mean is needed only of one
        return scale
    return _either(count > 1, (np.sqrt(scale[0] / scale[1]), 1.0), scale)


def _either(condition: Array, chosen: _Ratio, other: _Ratio) -> _Ratio:
    return where(condition, chosen[0], other[0]), where(condition, chosen[1], other[1])


def _stretched(call: Call, axis: Axis, origin: Array, span: Array, size: Array) -> Axis:
    operator, required = call.operator, call.draft.required
    size = required(size, size <= MAX_SIDE, f"a size is past the limit of {MAX_SIDE} a side")
    origin = required(origin, axis.size > 0, "an image with no pixels can't be resized")
    if operator.given("roi_start"):
        low, high = np.minimum(origin, origin + span), np.maximum(origin, origin + span)
        sound = (low >= -MAX_OVERHANG) & (high <= axis.size + MAX_OVERHANG)
        span = required(
            span, sound, f"the region must be within {MAX_OVERHANG} pixels of the input"
        )
    kinds = filter_kinds(operator)
    shrinking, growing = (
        call.number(name if operator.given(name) else "interp_type")
        for name in ("min_filter", "mag_filter")
    )
    kind = (
        where(abs(span) > size * MOST_KEPT_STEP, shrinking, growing) if len(kinds) > 1 else growing
    )
    support: Array = -1.0
    for each in sorted(kinds, key=int):
        support = where(kind == each.value, FILTER_SUPPORT[each.value], support)
    support = required(support, support >= 0, "a filter is not an interpolation type")
    radius = np.maximum(abs(span) / size, 1) * support if operator.antialias else support
    origin = origin + where(support == 0, NEAREST_NUDGE, 0.0)
    changes = {"size": size, "origin": origin, "span": span, "count": size, "is_whole": False}
    return replace(axis, filter=Filter(kinds, kind, radius), **changes)
