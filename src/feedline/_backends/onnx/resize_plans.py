"""The plans of resizes, which follow `choose_sizes` and `stretch`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline._backends.onnx.call import Call, translates
from feedline._backends.onnx.draft import Array, cast, where
from feedline._backends.onnx.plans import Axis, Filter, Plan, one_size, whole_plan
from feedline._backends.onnx.window_plans import cropped
from feedline._operators.enums import Interpolation
from feedline._operators.image.resampling import MAX_OVERHANG, NEAREST_NUDGE
from feedline._operators.sampling.geometric import MAX_SIDE, spatial_axes
from feedline._operators.sampling.plan import FILTER_SUPPORT

_SIDES = {"D": "resize_z", "H": "resize_y", "W": "resize_x"}
_Ratio = tuple[Array, Array]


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
    return [call.number(_SIDES[label]) for label in labels], operator.mode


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
    kind = where(abs(span) > size, shrinking, growing) if len(kinds) > 1 else growing
    support: Array = -1.0
    for each in sorted(kinds, key=int):
        support = where(kind == each.value, FILTER_SUPPORT[each.value], support)
    support = required(support, support >= 0, "a filter is not an interpolation type")
    radius = np.maximum(abs(span) / size, 1) * support if operator.antialias else support
    origin = origin + where(support == 0, NEAREST_NUDGE, 0.0)
    changes = {"size": size, "origin": origin, "span": span, "count": size, "is_whole": False}
    return replace(axis, filter=Filter(kinds, kind, radius), **changes)
