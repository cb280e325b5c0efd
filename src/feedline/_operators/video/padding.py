"""What stands for the frames past a video's end."""

import numpy as np

from feedline._formats.video.index import PADDING

PAD_MODES = (
    *("none", "constant", "edge", "repeat"),
    *("reflect_1001", "symmetric", "reflect_101", "reflect"),
)
PAD_MODE_DOC = (
    "What follows the frames ABC: nothing (none), `fill_value` (constant), CCC (edge, repeat), "
    "CBA (reflect_1001, symmetric) or BA (reflect_101, reflect)."
)


def padded(numbers: np.ndarray, count: int, mode: str) -> np.ndarray:
    """Frame numbers, with those outside `range(count)` replaced, or dropped if the mode is none."""
    inside = (numbers >= 0) & (numbers < count)
    if mode == "none":
        return numbers[inside]
    if mode == "constant":
        return np.where(inside, numbers, PADDING)
    if mode in ("edge", "repeat") or count == 1:
        return numbers.clip(0, count - 1)
    repeats_ends = mode in ("reflect_1001", "symmetric")
    period = 2 * count if repeats_ends else 2 * count - 2
    phases = numbers % period
    return np.where(phases < count, phases, period - repeats_ends - phases)
