"""Conversion that cuts fractions off, as DALI's does for fill values, slices and means."""

import functools
from typing import Any

import numpy as np

from feedline._operators.conversion import convert
from feedline._operators.schema import Floats


def truncate(values: np.ndarray, out: np.ndarray) -> np.ndarray:
    is_cut = values.dtype.kind == "f" and out.dtype.kind in "iu"
    return convert(np.asarray(np.trunc(values)) if is_cut else values, out)


@functools.lru_cache
def as_elements(numbers: Floats, dtype: np.dtype[Any]) -> np.ndarray:
    """The array is shared between callers."""
    return truncate(np.array(numbers), np.empty(len(numbers), dtype))
