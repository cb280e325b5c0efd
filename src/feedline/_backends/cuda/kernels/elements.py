"""Storing a real number as an element, by the rule of `operators.conversion`."""

import math
from typing import Any

import numpy as np

from feedline._backends.cuda.kernels.casts import cast_routine
from feedline._devices.dialect import device_routine

Range = tuple[int, np.float32, np.float32]
"""How to round, and an integer type's least and greatest value."""

_NOT_AT_ALL, _TO_WHOLE, _TO_HALF = range(3)
# A GPU's own cast to float16 would round ties to even.
_nearest_half = cast_routine(np.dtype(np.float32), np.dtype(np.float16))

_WIDEST_EXACT = 2  # bytes of an integer type whose every value is a float32


def fits_float32(dtype: np.dtype[Any]) -> bool:
    """Whether a kernel that computes in float32 can read and write this type without loss."""
    return dtype.kind != "b" and dtype.itemsize <= (4 if dtype.kind == "f" else _WIDEST_EXACT)


def range_of(dtype: np.dtype[Any]) -> Range:
    if dtype.kind == "f":
        return _TO_HALF if dtype == np.float16 else _NOT_AT_ALL, np.float32(0), np.float32(0)
    return _TO_WHOLE, np.float32(np.iinfo(dtype).min), np.float32(np.iinfo(dtype).max)


@device_routine
def stored(value: Any, limits: Range) -> Any:
    """A float32 that an array of that range takes as it is. NaN becomes 0 in an integer type."""
    rounding, low, high = limits
    if rounding == _NOT_AT_ALL:
        return value
    if rounding == _TO_HALF:
        return _nearest_half(value)
    if math.isnan(value):
        return np.float32(0)
    bounded = min(max(value, low), high)
    whole = np.float32(np.int32(bounded))
    return whole + np.float32(np.int32((bounded - whole) * np.float32(2)))
