"""Storing a real number as an element, by the rule of `operators.conversion`."""

import math
from typing import Any

import numpy as np

from feedline.devices.dialect import device_routine

Range = tuple[bool, np.float32, np.float32]
"""Whether to round, and the least and the greatest value."""

_WIDEST_EXACT = 2  # bytes of an integer type whose every value is a float32


def fits_float32(dtype: np.dtype[Any]) -> bool:
    """Whether a kernel that computes in float32 can read and write this type without loss."""
    return dtype.kind != "b" and dtype.itemsize <= (4 if dtype.kind == "f" else _WIDEST_EXACT)


def range_of(dtype: np.dtype[Any]) -> Range:
    if dtype.kind == "f":
        return False, np.float32(0), np.float32(0)
    return True, np.float32(np.iinfo(dtype).min), np.float32(np.iinfo(dtype).max)


@device_routine
def stored(value: Any, limits: Range) -> Any:
    """A float32 that an array of that range takes as it is. NaN becomes 0 in an integer type."""
    rounds, low, high = limits
    if not rounds:
        return value
    if math.isnan(value):
        return np.float32(0)
    bounded = min(max(value, low), high)
    whole = np.float32(np.int32(bounded))
    return whole + np.float32(np.int32((bounded - whole) * np.float32(2)))
