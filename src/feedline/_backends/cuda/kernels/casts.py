"""Routines that change an element's type by the rules of `operators.conversion`.

A float16 is carried as the float32 of the same value, and is narrowed only when it is stored.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline._devices.dialect import device_routine

Routine = Callable[..., Any]

_HALF_DIGITS = 11
_HALF_LEAST_EXPONENT = -24
_HALF_OVERFLOW = 65520  # halfway from the largest float16 to the next power of two
_PAST_A_TIE = 1 + 2.0**-40  # as on the CPU, where it also moves float64s very near a tie


def carrier(dtype: np.dtype[Any]) -> Any:
    """The scalar type in which a kernel holds such elements."""
    return np.float32 if dtype == np.float16 else dtype.type


@functools.cache
def cast_routine(source: np.dtype[Any], target: np.dtype[Any], *, rounds: bool = True) -> Routine:
    """Without `rounds`, a fraction is cut off on the way to an integer type."""
    if source == target or source.kind == "b":
        return _plain(carrier(target))
    if target == np.float16:
        return _to_half(np.float32 if source.itemsize <= 4 else np.float64)
    if source.kind == "f" and target.kind == "b":
        return _real_to_truth(carrier(source))
    if source.kind == "f" and target.kind in "iu":
        return _real_to_integer(carrier(source), target.type, rounds)
    if target.kind in "iu" and not np.can_cast(source, target):
        return _saturating(source.type, target.type)
    return _plain(target.type)


def _plain(target: Any) -> Routine:
    return device_routine(lambda value: target(value))


def _real_to_truth(real: Any) -> Routine:
    return device_routine(lambda value: np.bool_(not abs(real(value)) < real(0.5)))


def _saturating(source: Any, target: Any) -> Routine:
    low = source(max(np.iinfo(source).min, np.iinfo(target).min))
    high = source(min(np.iinfo(source).max, np.iinfo(target).max))
    return device_routine(lambda value: target(min(max(value, low), high)))


def _real_to_integer(real: Any, integer: Any, rounds: bool) -> Routine:
    low, high = integer(np.iinfo(integer).min), integer(np.iinfo(integer).max)
    one, carries_from = integer(1), real(0.5 if rounds else 1)

    @device_routine
    def to_integer(element: Any) -> Any:
        value = real(element)
        if math.isnan(value):
            return integer(0)
        if value <= real(low):
            return low
        if value >= real(high):
            return high
        whole = integer(value)
        fraction = value - real(whole)
        if fraction >= carries_from:
            return integer(whole + one)
        if fraction <= -carries_from:
            return integer(whole - one)
        return whole

    return to_integer


def _to_half(real: Any) -> Routine:
    nudge = real(_PAST_A_TIE)

    @device_routine
    def to_half(element: Any) -> Any:
        value = real(element) * nudge
        if not abs(value) < real(_HALF_OVERFLOW):
            return np.float32(value) * np.float32(math.inf)
        exponent = np.int32(max(math.frexp(value)[1] - _HALF_DIGITS, _HALF_LEAST_EXPONENT))
        half_units = np.int32(math.ldexp(abs(value), int(np.int32(1 - exponent))))
        magnitude = math.ldexp(real((half_units + 1) >> 1), int(exponent))
        return np.float32(math.copysign(magnitude, value))

    return to_half
