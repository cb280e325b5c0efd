"""Casts, Python's operators and `math`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline._ops.arithmetic.elementwise import COMPARISONS, DIVIDED_BY_ZERO, TRIGONOMETRY, promote
from feedline._ops.onnx import Array, Call, Term, Untranslatable, cast, converted, translates, where

_LOGIC: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(["&", "*", "min"], np.bitwise_and),
    **dict.fromkeys(["|", "max"], np.bitwise_or),
    "^": np.bitwise_xor,
    "invert": np.invert,
    "clamp": lambda values, low, high: (values | low) & high,
}


def _angle(rise: Array, run: Array) -> Array:
    slope = np.arctan(where((rise == 0) & (run == 0), 0, rise / run))
    return where(run < 0, slope + where(rise < 0, -1, np.float32(1)) * np.pi, slope)


_ANY_NUMBERS: dict[str, Callable[..., Array]] = {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "negate": np.negative, "abs": np.abs},
    **{"min": np.minimum, "max": np.maximum, "clamp": np.clip},
}
_REALS: dict[str, Callable[..., Array]] = {
    **_ANY_NUMBERS,
    **{"/": np.divide, "//": np.divide, "**": np.power, "fpow": np.power, "fabs": np.abs},
    **{name: getattr(np, name) for name in ("floor", "ceil", "sqrt", "exp", "log")},
    **TRIGONOMETRY,
    "%": lambda left, right: left.then("Mod", right, fmod=1),
    "rsqrt": lambda values: 1 / np.sqrt(values),
    "cbrt": lambda values: np.sign(values) * np.abs(values) ** (1 / 3),
    "log2": lambda values: np.log(values) / math.log(2),
    "log10": lambda values: np.log(values) / math.log(10),
    "atan2": _angle,
}
_ONLY_FLOAT32 = {"atan2", *TRIGONOMETRY}


@translates("cast")
def cast_to(call: Call) -> Array:
    return converted(call.data.values, call.dtype)


@translates("arithmetic")
def arithmetic(call: Call) -> Array:
    function, dtype = call.operator.function, call.dtype
    if any(each.dtype == np.uint64 for each in call.inputs):
        raise Untranslatable("engines don't compute with uint64")
    if function in COMPARISONS:
        joint = promote(*(each.dtype for each in call.inputs))
        return COMPARISONS[function](*_operands(call, _working_type(joint)))
    if dtype.kind == "b":
        return _LOGIC[function](*_operands(call, dtype))
    if dtype.kind == "f":
        if dtype == np.float64 and function in _ONLY_FLOAT32:
            raise Untranslatable(f"engines have {function} only for float32")
        return _REALS[function](*_operands(call, dtype))
    return _wrapped(_of_integers(call, function, *_operands(call, _working_type(dtype))), dtype)


def _working_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Engines have few operators for narrow integers, and some saturate where we wrap around."""
    return dtype if dtype.kind == "f" else np.promote_types(dtype, np.int32)


def _operands(call: Call, dtype: np.dtype[Any]) -> list[Term]:
    rank = max(each.rank for each in call.inputs)
    terms = []
    for batch in call.inputs:
        values = cast(batch.values, dtype)
        added = tuple(range(1, 1 + rank - batch.rank))
        terms.append(call.draft.term(np.expand_dims(values, added) if added else values))
    tensors = [each for each in call.inputs if each.shape.max_size != 1]
    if len(tensors) > 1 and rank > 1 and dtype.kind != "b":  # a column times a row may be vast
        shapes = [[1] * (rank - each.rank) + each.extents for each in tensors]
        extents = shapes[0]
        for shape in shapes[1:]:
            extents = list(map(np.maximum, extents, shape))
        terms[0] = call.within_limit(terms[0], extents)
    return terms


def _of_integers(call: Call, function: str, *operands: Term) -> Array:
    if function in _ANY_NUMBERS:
        return _ANY_NUMBERS[function](*operands)
    if function == "invert":
        return -1 - operands[0]
    left, right = operands
    if function in ("//", "%"):
        divisors = call.inputs[1].values
        sound = (right if isinstance(divisors, Term) else divisors) != 0
        right = call.draft.required(right, sound, DIVIDED_BY_ZERO)
        rest = left.then("Mod", right, fmod=1)
        # Engines differ in how a quotient is rounded, so it is made exact.
        return rest if function == "%" else (left - rest) / right
    exponent = call.inputs[1].values
    if function == "**" and not isinstance(exponent, Term) and exponent.size == 1:
        return _power(left, int(exponent.item())) + 0 * right
    raise Untranslatable(f"{function} of integers has no translation")


def _power(base: Term, exponent: int) -> Array:
    if exponent <= 1:
        return base if exponent == 1 else base * 0 + int(exponent == 0)
    root = _power(base, exponent // 2)
    return root * root * (base if exponent % 2 else 1)


def _wrapped(values: Term, dtype: np.dtype[Any]) -> Term:
    if values.dtype == dtype:
        return values
    limits = np.iinfo(dtype)
    shifted: Array = values - limits.min
    return (shifted.then("Mod", cast(1 << limits.bits, values.dtype)) + limits.min).astype(dtype)
