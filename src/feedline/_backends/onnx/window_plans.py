"""The plans of crops, slices and flips."""

from collections.abc import Sequence

import numpy as np

from feedline._backends.onnx.call import Call, Untranslatable, translates
from feedline._backends.onnx.draft import Array, cast, where
from feedline._backends.onnx.plans import Plan, one_size, whole_plan
from feedline._operators.conversion import round_half_away

_COARSE = 4096.0  # a share in so many steps, times an extent up to that, is exact in float32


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
