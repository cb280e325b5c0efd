"""The differences that docs/differences.md lists, each under words from its row there.

Few are simply excused. For most, a call must agree once the listed cause is taken out of it.
"""

import io
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from tools.dali_calls.generating import SCHEMAS
from tools.dali_calls.running import Call, Member, Tensors

Rewrite = Callable[[Call], Call | None]

_COMPARISONS = {f"operator.{name}" for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_SPREADS = ("reductions.variance", "reductions.std_dev")
NEAREST = Member("INTERP_NN")
RESIZES = ("resize", "resize_crop_mirror", "tensor_resize")


def _with(call: Call, **arguments: Any) -> Call:
    return replace(call, arguments=call.arguments | arguments)


def _mapped(tensors: Tensors, change: Callable[..., Any], *others: list[Any]) -> Tensors:
    return Tensors([np.array(x) for x in map(change, tensors.samples, *others)], tensors.layout)


def _changed(call: Call, name: str, change: Callable[[np.ndarray], Any]) -> Call:
    """With an argument changed if it is given, whether as a constant or for each sample."""
    if isinstance(value := call.arguments.get(name), Tensors):
        return _with(call, **{name: _mapped(value, change)})
    return call if value is None else _with(call, **{name: change(np.array(value)).tolist()})


def _two_tensors(call: Call) -> bool:
    is_arithmetic = call.operator not in SCHEMAS
    return is_arithmetic and [type(each) for each in call.inputs] == [Tensors, Tensors]


def _positive_axes(call: Call) -> Call | None:
    axes = call.arguments.get("axes", ())
    if call.operator in ("squeeze", "erase") and min(axes, default=0) < 0:
        return _with(call, axes=[each % call.inputs[0].samples[0].ndim for each in axes])
    return None


def _compared_as_floats(call: Call) -> Call | None:
    kinds = {each.samples[0].dtype.kind for each in call.inputs if isinstance(each, Tensors)}
    if call.operator in _COMPARISONS and kinds == {"i", "f"}:
        return replace(call, inputs=[_mapped(each, np.float64) for each in call.inputs])
    return None


def _broadcast(call: Call) -> Call | None:
    if not _two_tensors(call):
        return None
    pairs = list(map(np.broadcast_arrays, *(each.samples for each in call.inputs)))
    layout = max((each.layout for each in call.inputs), key=len)
    layout *= len(layout) == pairs[0][0].ndim
    inputs = [
        Tensors([np.array(pair[side], order="C") for pair in pairs], layout) for side in (0, 1)
    ]
    return replace(call, inputs=inputs) if len(pairs) > 1 else None


def _reduced(call: Call) -> list[int]:
    samples, layout = call.inputs[0]
    if "axis_names" in call.arguments:
        return list(map(layout.index, call.arguments["axis_names"]))
    return [each % samples[0].ndim for each in call.arguments.get("axes", range(samples[0].ndim))]


def _every_mean(call: Call) -> Call | None:
    if call.operator not in _SPREADS or call.inputs[1].samples[0].ndim:
        return None
    data, means = call.inputs
    shapes = [np.delete(np.array(x.shape, int), _reduced(call)) for x in data.samples]
    return replace(call, inputs=[data, _mapped(means, lambda x, y: np.full(y, x), shapes)])


def _every_channel(call: Call) -> Call | None:
    given = call.arguments
    if call.operator == "paste" and (count := call.inputs[0].samples[0].shape[-1]) > 3:
        return _with(call, n_channels=count)
    count = len(given.get("fill_values", ()))
    if call.operator == "crop_mirror_normalize" and count > 1:
        call = replace(call, arguments={"mean": [0.0], "std": [1.0]} | given)
        for name in ("mean", "std"):
            call = _changed(call, name, lambda x: np.resize(x, count))
        return call
    return None


def _fed_mask(call: Call) -> Call | None:
    if call.operator in ("water", "sphere") and call.arguments.get("mask") == 0:
        return _with(call, mask=Tensors([np.array(0, "i4") for _ in call.inputs[0].samples]))
    return None


def _least_extent_of_one(call: Call) -> Call | None:
    return _changed(call, "shape", lambda x: x + (x == 0)) if call.operator == "pad" else None


def _no_kept_aspect(call: Call) -> Call | None:
    if call.operator == "tensor_resize" and call.arguments.get("mode", "").startswith("not_"):
        is_partial = len(_reduced(call)) < call.inputs[0].samples[0].ndim
        return _with(call, mode="stretch") if is_partial else None
    return None


def _forward_region(call: Call) -> Call | None:
    given = call.arguments
    if call.operator not in RESIZES or "roi_start" not in given:
        return None
    start, end = given["roi_start"], given["roi_end"]
    is_reversed = np.max(start.samples if isinstance(start, Tensors) else start) > 0.5
    if is_reversed and not given.keys().isdisjoint(["resize_x", "resize_y"]):
        return _with(call, roi_start=end, roi_end=start)
    return None


def _signed_result(call: Call) -> Call | None:
    if call.operator != "audio_resample":
        return None
    dtype = call.arguments.get("dtype", Member(call.inputs[0].samples[0].dtype.name.upper()))
    return _with(call, dtype=Member("FLOAT")) if dtype.name.startswith("UINT") else None


def _single_precision(call: Call) -> Call | None:
    if (
        call.operator in ("laplacian", "gaussian_blur")
        and call.inputs[0].samples[0].dtype == np.float16
    ):
        return replace(call, inputs=[_mapped(call.inputs[0], np.float32)])
    return None


def _decoded_whole(call: Call) -> Call | None:
    def as_png(encoded: np.ndarray) -> np.ndarray:
        image, file = Image.open(io.BytesIO(encoded)), io.BytesIO()
        if image.format != "JPEG":
            return encoded
        if call.arguments.get("output_type") == Member("GRAY"):
            image.draft("L", image.size)
        image.save(file, "PNG")
        return np.frombuffer(file.getvalue(), np.uint8)

    keeps_channels = call.arguments.get("output_type") == Member("ANY_DATA")
    is_region = call.operator in ("decoders.image_crop", "decoders.image_slice")
    if is_region or (call.operator == "decoders.image" and keeps_channels):
        return replace(call, inputs=[_mapped(call.inputs[0], as_png)])
    return None


def _all_frames(call: Call) -> Call | None:
    if call.operator != "resize_crop_mirror" or "D" in call.inputs[0].layout:
        return None
    given = {name: value for name, value in call.arguments.items() if name != "crop_d"}
    return _changed(replace(call, arguments=given), "crop", lambda x: x[-2:])


def _no_zero_roots(call: Call) -> Call | None:
    if call.operator != "math.rsqrt":
        return None
    return replace(call, inputs=[_mapped(call.inputs[0], lambda x: x + (x == 0))])


def _one_filter(call: Call) -> Call | None:
    filters = call.arguments.get("min_filter"), call.arguments.get("mag_filter")
    has_region = not call.arguments.keys().isdisjoint(["roi_start", "crop", "crop_w"])
    if call.operator in RESIZES and NEAREST in filters and has_region:
        return _with(call, min_filter=NEAREST, mag_filter=NEAREST)
    return None


def _is_nearest(call: Call) -> bool:
    return NEAREST in [each for each in call.arguments.values() if isinstance(each, Member)]


def _no_overhang(call: Call) -> Call | None:
    if call.operator == "tensor_resize" and _is_nearest(call):
        return _with(call, subpixel_scale=False)
    return None


def _no_subpixel_change(call: Call) -> Call | None:
    if call.operator != "tensor_resize":
        return None
    given = call.arguments
    extents = np.array([np.take(x.shape, _reduced(call)) for x in call.inputs[0].samples])
    wanted = given.get("sizes") or given["scales"]
    wanted = np.array(wanted.samples if isinstance(wanted, Tensors) else wanted)
    wanted = np.minimum(wanted * (extents if "scales" in given else 1), given.get("max_size", 99))
    return _with(call, subpixel_scale=False) if (abs(wanted - extents) < 1).any() else None


def _no_ties(call: Call) -> Call | None:
    if call.operator == "rotate" and _is_nearest(call):
        # An odd size has a pixel at the centre, which an even input has between two.
        turned = _changed(call, "angle", lambda x: x + np.float32(3) * (x % 90 == 0))
        return _changed(turned, "size", lambda x: x + x % 2)
    if call.operator not in RESIZES or not _is_nearest(call) or "roi_start" in call.arguments:
        return None
    samples, layout = call.inputs[0]
    is_volume = "D" in layout if layout else samples[0].ndim > 4
    count = len(_reduced(call)) if call.operator == "tensor_resize" else 2 + is_volume
    shift = 2.0**-12
    return _with(call, roi_start=[shift] * count, roi_end=[1 + shift] * count, roi_relative=True)


def _has_no_spread(call: Call, found: str) -> bool:
    if call.operator not in _SPREADS or not found.startswith("values"):
        return False
    axes, ddof = _reduced(call), call.arguments.get("ddof", 0)
    counts = [np.prod(np.take(x.shape, axes)) if axes else 1 for x in call.inputs[0].samples]
    return min(counts) <= ddof or (not axes and found.endswith("not 0.0"))


def _has_no_points(call: Call, found: str) -> bool:
    is_empty = call.operator == "coord_transform" and not any(
        x.size for x in call.inputs[0].samples
    )
    return is_empty and (found.startswith("shape") or "values for" in found)


def _joins_empty_inputs(call: Call, found: str) -> bool:
    is_cat = call.operator == "cat" and found.startswith("shape")
    return is_cat and not call.inputs[0].samples[int(found.rpartition(" ")[2])].size


def _pastes_frames_by_number(call: Call, found: str) -> bool:
    has_ids = call.operator == "multi_paste" and "in_ids" in call.arguments
    return has_ids and call.inputs[0].layout.startswith("F") and found.startswith("values")


def _has_too_few_means(call: Call, found: str) -> bool:
    counts = re.search(r"has (\d+) values for (\d+) channels", found)
    return "pad_output" in call.arguments and bool(counts and int(counts[1]) < int(counts[2]))


def _refused(words: str) -> Callable[[Call, str], bool]:
    return lambda _, found: found.startswith("refused") and words in found


EQUIVALENT: dict[str, Rewrite] = {
    "Negative `axes`": _positive_axes,
    "A negative integer and a negative float": _compared_as_floats,
    "Each sample broadcasts by itself": _broadcast,
    "One `mean` for all the results": _every_mean,
    "One value for all channels": _every_channel,
    "A region of a JPEG, or a grey one with `ANY_DATA`": _decoded_whole,
    "A constant `mask=0`": _fed_mask,
}
"""DALI's result for the rewritten call must be Feedline's for the original."""

AVOIDABLE: dict[str, Rewrite] = {
    "`rsqrt(0)` is infinite": _no_zero_roots,
    "0 in the `shape` of `pad`": _least_extent_of_one,
    "only the listed axes": _no_kept_aspect,
    "A reversed region flips every axis": _forward_region,
    "An unsigned result is silent": _signed_result,
    "sum float16 as float32": _single_precision,
    "nearest-neighbour is only one of its two filters": _one_filter,
    "cuts frames as `crop` does": _all_frames,
    "repeats the edge outside the image": _no_overhang,
    "an axis whose size rounds to what it was": _no_subpixel_change,
    "exactly between two pixels": _no_ties,
}
"""The libraries must agree on the rewritten call."""

EXCUSED: dict[str, Callable[[Call, str], bool]] = {
    "no more than `ddof` elements": _has_no_spread,
    "in a batch with no points": _has_no_points,
    "`cat` counts and checks the extents of empty inputs": _joins_empty_inputs,
    "each frame comes from that frame": _pastes_frames_by_number,
    "fewer means than channels": _has_too_few_means,
    "`color_twist` needs 3 channels": _refused("number of channels must be 3"),
    "Sequences with no frames": _refused("the sequence has no frames"),
    "resizing an empty image": _refused("an image with no pixels can't be resized"),
    "warping one with no fill": _refused("an image with no pixels can't be warped"),
    "a pixel of an empty mask": _refused("the mask has no pixels"),
    "`None` as an index": _refused("None means `:` in DALI"),
    "`in_ids` past the batch": _refused("must be below the batch size"),
}
