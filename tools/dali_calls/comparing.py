"""What counts as the same result."""

from collections.abc import Callable

import numpy as np

from tools.dali_calls.documented import AVOIDABLE, EQUIVALENT, EXCUSED, NEAREST, RESIZES
from tools.dali_calls.generating import EXACT, SHAPED
from tools.dali_calls.running import Call, Member, Result, Tensors

Run = Callable[[Call], Result]

ROUNDED = {
    *("resize", "resize_crop_mirror", "tensor_resize", "rotate", "warp_affine", "water", "sphere"),
    *("brightness", "contrast", "brightness_contrast", "hue", "saturation", "hsv", "color_twist"),
    *("color_space_conversion", "gaussian_blur", "laplacian", "filter", "normalize"),
    *("experimental.warp_perspective", "audio_resample"),
}
"""Those that round a sum of floats, whose order moves an integer result by one level."""

# Waves place pixels with a float32 sine, and a Laplacian's terms are far larger than its input.
_SHARES = {"water": 1e-4, "laplacian": 1e-3}


def difference(call: Call, ours: Result, theirs: list[Tensors]) -> str | None:
    if isinstance(ours, str):
        return f"refused: {ours}"
    if len(ours) != len(theirs):
        return f"outputs: {len(ours)}, not {len(theirs)}"
    for our, their in zip(ours, theirs, strict=True):
        if our.layout != their.layout:
            return f"layout: {our.layout!r}, not {their.layout!r}"
        for index, (a, b) in enumerate(zip(our.samples, their.samples, strict=True)):
            if a.dtype != b.dtype:
                return f"dtype: {a.dtype}, not {b.dtype}"
            if a.shape != b.shape if call.operator in SHAPED else a.ndim != b.ndim:
                return f"shape: {a.shape}, not {b.shape}, in sample {index}"
            if call.operator in EXACT and (wrong := ~_close(call, a, b)).any():
                first = f"first {a[wrong][0]}, not {b[wrong][0]}"
                return f"values: {wrong.sum()} of {a.size} in sample {index}, {first}"
    return None


def _close(call: Call, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    mixes = "downmix" in call.arguments or call.arguments.get("output_type") == Member("GRAY")
    if ours.dtype.kind != "f" and not (mixes or call.operator in ROUNDED):
        return np.asarray(ours == theirs)
    gap = _tolerance(call, theirs)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return np.isclose(ours.astype(float), theirs.astype(float), 0, gap, equal_nan=True)


def _tolerance(call: Call, result: np.ndarray) -> float:
    """As the row "Tolerances" of the manual has it."""
    is_whole = result.dtype.kind != "f"
    if call.operator == "audio_resample":
        return is_whole + 0.01 * (np.iinfo(result.dtype).max if is_whole else 1)
    # Rounding errors follow the largest term of a sum, not the sum.
    operands = [x for each in call.inputs if isinstance(each, Tensors) for x in each.samples]
    terms = [result, *operands] if call.operator in ROUNDED else [result]
    scale = max(np.abs(x[np.isfinite(x)].astype(float)).max(initial=1) for x in terms)
    if call.operator == "experimental.warp_perspective":
        is_nearest = call.arguments.get("interp_type") == NEAREST
        return is_whole + scale * (1e-5 if is_nearest else 1 / 16)
    if call.operator in RESIZES:
        return is_whole or scale / 255
    share = 1e-3 if result.dtype == np.float16 else _SHARES.get(call.operator, 1e-5)
    return max(is_whole, scale * share)


def documented(call: Call, ours: Result, found: str, dali: Run, feedline: Run) -> list[str]:
    """The listed differences that explain what was found, if they do."""
    reasons = [words for words, covers in EXCUSED.items() if covers(call, found)]
    if reasons:
        return reasons
    for words, rewrite in (AVOIDABLE | EQUIVALENT).items():
        if rewritten := rewrite(call):
            call, reasons = rewritten, [*reasons, words]
            ours = feedline(call) if words in AVOIDABLE else ours
            if not isinstance(theirs := dali(call), str) and not difference(call, ours, theirs):
                return reasons
    return []
