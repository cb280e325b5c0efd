"""Fill values as an element type."""

import functools
from typing import Any

import numpy as np

from feedline._operators.conversion import convert
from feedline._operators.schema import Floats


@functools.lru_cache
def fill_pixel(values: Floats, channels: int, dtype: np.dtype[Any]) -> np.ndarray:
    """One pixel, from one value or one a channel. It is shared, so it must not be written."""
    if len(values) not in (1, channels):
        raise ValueError(f"'fill_value' has {len(values)} values for {channels} channels")
    return convert(np.resize(np.array(values, np.float64), channels), np.empty(channels, dtype))
