"""Pixels and values from one element type to another."""

import numpy as np

from feedline._native import vector
from feedline._native.jit import inlined
from feedline._native.vector import Vector

_PAST_A_TIE = 1 + 2.0**-40  # moves a tie outward, and no other float32 across one


def round_half_away(values: np.ndarray) -> np.ndarray:
    whole = np.trunc(values)
    return whole + np.trunc((values - whole) * 2)


def convert(values: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Write `values` into `out`, and return it. NaN becomes 0 in an integer type, and True."""
    if values.dtype.kind == "V":  # bfloat16
        values = values.astype(np.float32)
    source, target = values.dtype, out.dtype
    if source == target or source.kind == "b":
        out[...] = values
        return out
    with np.errstate(all="ignore"):
        if target == np.float16 and source != np.float16:
            values = values.astype(np.float64) * _PAST_A_TIE
        elif target.kind == "b" and source.kind == "f":
            values = ~(np.abs(values) < 0.5)
        elif target.kind in "iu" and source.kind == "f":
            return _round_to_integers(values, out)
        elif target.kind in "iu" and not np.can_cast(source, target):
            ours, theirs = np.iinfo(source), np.iinfo(target)
            values = np.clip(values, max(ours.min, theirs.min), min(ours.max, theirs.max))
        np.copyto(out, values, casting="unsafe")
    return out


def _round_to_integers(values: np.ndarray, out: np.ndarray) -> np.ndarray:
    limits = np.iinfo(out.dtype)
    work = np.promote_types(values.dtype, np.float32 if limits.bits <= 16 else np.float64)
    bounded = np.clip(np.nan_to_num(values).astype(work), limits.min, limits.max)
    np.copyto(out, round_half_away(bounded), casting="unsafe")
    if limits.bits == 64:  # the largest value is no float64, and overflows as one
        out[bounded >= float(limits.max)] = limits.max
    return out


@inlined
def rounded_levels(values: Vector) -> Vector:
    """The nearest levels from 0 to 255, as int32. NaN gives 0."""
    return vector.convert(vector.clamp(values, 0, 255) + 0.5, np.int32)
