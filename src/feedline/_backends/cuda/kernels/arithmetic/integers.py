"""Arithmetic on integers and booleans of one type.

Sums and products are taken as uint64, whose overflow is defined. The caller cuts a result down to
its type, and the compiler then narrows the work to match.
"""

import functools
from typing import Any

import numpy as np

from feedline._backends.cuda.kernels.casts import Routine
from feedline._devices.dialect import device_routine

_bits = np.uint64
_ZERO, _ONE = _bits(0), _bits(1)


@device_routine
def _negated(value: Any) -> Any:
    return _ZERO - _bits(value)


@device_routine
def _magnitude(value: Any) -> Any:
    return _negated(value) if value < 0 else _bits(value)


@device_routine
def _quotient(left: Any, right: Any) -> Any:
    """Toward zero. A divisor of 0 is reported elsewhere."""
    whole = _magnitude(left) // max(_magnitude(right), _ONE)
    return _negated(whole) if (left < 0) != (right < 0) else whole


@device_routine
def _remainder(left: Any, right: Any) -> Any:
    rest = _magnitude(left) % max(_magnitude(right), _ONE)
    return _negated(rest) if left < 0 else rest


@device_routine
def _power(base: Any, exponent: Any) -> Any:
    if exponent < 0:
        return _ZERO
    product, square, rest = _ONE, _bits(base), _bits(exponent)
    while rest:
        if rest & _ONE:
            product *= square
        square *= square
        rest >>= _ONE
    return product


@device_routine
def _shifted_left(value: Any, count: Any) -> Any:
    return _bits(value) << _bits(count) if _bits(count) < _bits(64) else _ZERO


@device_routine
def _shifted_right(value: Any, count: Any) -> Any:
    sign = ~_ZERO if value < 0 else _ZERO
    return ((_bits(value) ^ sign) >> _bits(count)) ^ sign if _bits(count) < _bits(64) else sign


_OF_INTEGERS: dict[str, Routine] = {
    "+": device_routine(lambda left, right: _bits(left) + _bits(right)),
    "-": device_routine(lambda left, right: _bits(left) - _bits(right)),
    "*": device_routine(lambda left, right: _bits(left) * _bits(right)),
    "//": _quotient,
    "%": _remainder,
    "**": _power,
    "&": device_routine(lambda left, right: left & right),
    "|": device_routine(lambda left, right: left | right),
    "^": device_routine(lambda left, right: left ^ right),
    "<<": _shifted_left,
    ">>": _shifted_right,
    "negate": _negated,
    "abs": _magnitude,
    "invert": device_routine(lambda value: ~value),
    "min": device_routine(lambda left, right: right if right < left else left),
    "max": device_routine(lambda left, right: right if right > left else left),
}


@functools.cache
def integer_routine(function: str) -> Routine:
    if function != "clamp":
        return _OF_INTEGERS[function]
    lesser, greater = _OF_INTEGERS["min"], _OF_INTEGERS["max"]
    return device_routine(lambda value, low, high: lesser(greater(value, low), high))
