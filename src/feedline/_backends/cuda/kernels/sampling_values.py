"""What becomes of a sampled value: it is rounded to the sampled type, normalized and stored."""

from typing import Any, NamedTuple

import numpy as np

from feedline._backends.cuda.kernels.elements import Range, range_of, stored
from feedline._devices.dialect import device_routine

FLOAT = np.dtype(np.float32)

_MEAN, _FACTOR = range(2)

_Rounding = tuple[bool, Range]
"""Whether to drop the fraction, and the type's range."""


class Finish(NamedTuple):
    """The last arguments of a kernel that computes values."""

    terms: np.ndarray
    """The mean and the factor, for each sample or for all, and for each channel or for all."""
    rules: tuple[_Rounding, np.float32, _Rounding]
    """How to round what was sampled, the shift, and how to round the result."""


def terms_of(mean: np.ndarray, factor: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.stack(np.broadcast_arrays(mean, factor), axis=-1).astype(FLOAT)


def rounding_to(dtype: np.dtype[Any], truncates: bool = False) -> _Rounding:
    return truncates, range_of(dtype)


_UNIT_TERMS = terms_of(np.zeros((1, 1)), np.ones((1, 1)))


def only_rounded(rounding: _Rounding) -> Finish:
    return Finish(_UNIT_TERMS, (rounding, np.float32(-0.0), rounding_to(FLOAT)))  # x + -0.0 is x


@device_routine
def _rounded(value: Any, rounding: _Rounding) -> Any:
    truncates, limits = rounding
    if truncates and limits[1] < value < limits[2]:
        return np.float32(np.int32(value))
    return stored(value, limits)


@device_routine
def finished(value: Any, terms: Any, rules: Any, sample: int, channel: int) -> Any:
    sampled, shift, result = rules
    row, column = min(sample, terms.shape[0] - 1), min(channel, terms.shape[1] - 1)
    centred = _rounded(value, sampled) - terms[row, column, _MEAN]
    return _rounded(centred * terms[row, column, _FACTOR] + shift, result)
