"""Arithmetic on floats of one type.

Where Numba's CUDA dialect has NumPy's function, that is used. The others come from `math`, behind
guards for the arguments at which Python's own, which the simulator calls, would raise.
"""

import functools
import math
from typing import Any

import numpy as np

from feedline._backends.cuda.kernels.casts import Routine
from feedline._devices.dialect import device_routine

_CIRCULAR_AND_HYPERBOLIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_UFUNCS = {
    **{name: getattr(np, name) for name in ("log", "log2", "log10", *_CIRCULAR_AND_HYPERBOLIC)},
    **{f"a{name}": getattr(np, f"arc{name}") for name in _CIRCULAR_AND_HYPERBOLIC},
}
_LARGEST_EXPONENT = math.log(np.finfo(np.float64).max)


@device_routine
def _lesser(left: Any, right: Any) -> Any:
    return left if left < right or math.isnan(left) else right


@device_routine
def _greater(left: Any, right: Any) -> Any:
    return left if left > right or math.isnan(left) else right


@functools.cache
def real_routines(real: Any) -> dict[str, Routine]:
    """By the function's name, for float32 or float64."""
    zero, one, nan, infinity = real(0), real(1), real(math.nan), real(math.inf)
    all_whole_from = real(2.0 ** np.finfo(real).nmant)
    overflows_past = real(min(_LARGEST_EXPONENT, np.finfo(real).maxexp))

    @device_routine
    def product(left: Any, right: Any) -> Any:
        # The idle sum keeps the compiler from fusing the product with a later one, unrounded.
        rounded = left * right
        return rounded + zero if rounded else rounded

    @device_routine
    def remainder(left: Any, right: Any) -> Any:
        return nan if right == zero or math.isinf(left) else real(math.fmod(left, right))

    @device_routine
    def floor(value: Any) -> Any:
        if not abs(value) < all_whole_from:
            return value
        return real(math.copysign(real(math.floor(value)), value))

    @device_routine
    def square_root(value: Any) -> Any:
        return nan if value < zero else real(math.sqrt(value))

    @device_routine
    def cube_root(value: Any) -> Any:
        if value == zero or not math.isfinite(value):
            return value
        guess = real(math.copysign(abs(value) ** real(1 / 3), value))
        return guess - (guess - value / (guess * guess)) / real(3)  # a step of Newton's method

    @device_routine
    def exponential(value: Any) -> Any:
        return infinity if value > overflows_past else real(math.exp(value))

    quotient = device_routine(lambda left, right: np.divide(left, right))
    power = device_routine(lambda base, exponent: base**exponent)
    magnitude = device_routine(lambda value: abs(value))
    return {
        "+": device_routine(lambda left, right: left + right),
        "-": device_routine(lambda left, right: left - right),
        "*": product,
        "/": quotient,
        "//": quotient,
        "%": remainder,
        "**": power,
        "fpow": power,
        "negate": device_routine(lambda value: -value),
        "abs": magnitude,
        "fabs": magnitude,
        "min": _lesser,
        "max": _greater,
        "clamp": device_routine(lambda value, low, high: _lesser(_greater(value, low), high)),
        "floor": floor,
        "ceil": device_routine(lambda value: -floor(-value)),
        "sqrt": square_root,
        "rsqrt": device_routine(lambda value: np.divide(one, square_root(value))),
        "cbrt": cube_root,
        "exp": exponential,
        "atan2": device_routine(lambda rise, run: np.arctan2(rise, run)),
        **{name: _calling(ufunc) for name, ufunc in _UFUNCS.items()},
    }


def _calling(ufunc: np.ufunc) -> Routine:
    return device_routine(lambda value: ufunc(value))
