"""Python's operators and `math` on nodes, with C's integer rules and DALI's type promotion."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline._ir.element_type import DataType
from feedline._operators.registry import register
from feedline._operators.schema import REQUIRED, argument
from feedline._operators.tensor.elementwise import Elementwise

DIVIDED_BY_ZERO = "an integer is divided by zero"


def promote(left: np.dtype[Any], right: np.dtype[Any]) -> np.dtype[Any]:
    if "b" in (left.kind, right.kind):
        return right if left.kind == "b" else left
    if left.kind == right.kind:
        return left if left.itemsize >= right.itemsize else right
    if "f" in (left.kind, right.kind):
        return left if left.kind == "f" else right
    signed, unsigned = (left, right) if left.kind == "i" else (right, left)
    return np.dtype(f"i{min(8, max(signed.itemsize, 2 * unsigned.itemsize))}")


def _remainder(left: np.ndarray, right: np.ndarray, out: np.ndarray, **options: Any) -> None:
    if out.dtype.kind != "f" and not right.all():
        raise ValueError(DIVIDED_BY_ZERO)
    np.fmod(left, right, out=out, **options)


def _quotient(left: np.ndarray, right: np.ndarray, out: np.ndarray, **options: Any) -> None:
    if out.dtype.kind == "f":
        np.divide(left, right, out=out, **options)
        return
    # Without its remainder the dividend divides exactly, so the quotient goes toward zero.
    _remainder(left, right, out, **options)
    np.subtract(left, out, out=out, **options)
    np.floor_divide(out, right, out=out, **options)


def _power(base: np.ndarray, exponent: np.ndarray, out: np.ndarray, **options: Any) -> None:
    if out.dtype.kind == "f":
        np.power(base, exponent, out=out, **options)
        return
    np.power(base, np.maximum(exponent, 0), out=out, **options)
    np.copyto(out, 0, where=exponent < 0)


def _inverse_root(values: np.ndarray, out: np.ndarray, **options: Any) -> None:
    np.reciprocal(np.sqrt(values, out=out, **options), out=out)


def _clamp(
    values: np.ndarray, low: np.ndarray, high: np.ndarray, out: np.ndarray, **options: Any
) -> None:
    np.minimum(np.maximum(values, low, out=out, **options), high, out=out, **options)


_CIRCULAR_AND_HYPERBOLIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_COMPARISONS: dict[str, np.ufunc] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
# These take one operand. Like `_REAL_OF_TWO`, they make float32 of integers.
_REAL_OF_ONE: dict[str, Callable[..., Any]] = {
    "fabs": np.absolute,
    "rsqrt": _inverse_root,
    **{name: getattr(np, name) for name in ("floor", "ceil", "sqrt", "cbrt")},
    **{name: getattr(np, name) for name in ("exp", "log", "log2", "log10")},
    **{name: getattr(np, name) for name in _CIRCULAR_AND_HYPERBOLIC},
    **{f"a{name}": getattr(np, f"arc{name}") for name in _CIRCULAR_AND_HYPERBOLIC},
}
_REAL_OF_TWO: dict[str, np.ufunc] = {"/": np.divide, "fpow": np.power, "atan2": np.arctan2}
_REAL = _REAL_OF_ONE | _REAL_OF_TWO
# Each function, with the kinds of promoted type that it takes.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], str]] = {
    "+": (np.add, "iuf"),
    "-": (np.subtract, "iuf"),
    "*": (np.multiply, "biuf"),
    "//": (_quotient, "iuf"),
    "%": (_remainder, "iuf"),
    "**": (_power, "iuf"),
    "&": (np.bitwise_and, "biu"),
    "|": (np.bitwise_or, "biu"),
    "^": (np.bitwise_xor, "biu"),
    "<<": (np.left_shift, "iu"),
    ">>": (np.right_shift, "iu"),
    "negate": (np.negative, "iuf"),
    "abs": (np.absolute, "iuf"),
    "invert": (np.invert, "biu"),
    "min": (np.minimum, "biuf"),
    "max": (np.maximum, "biuf"),
    "clamp": (_clamp, "biuf"),
    **{name: (function, "iuf") for name, function in _REAL.items()},
}
_OPERAND_COUNTS = dict.fromkeys(["negate", "abs", "invert", *_REAL_OF_ONE], 1) | {"clamp": 3}


@register("arithmetic", public=False)
class Arithmetic(Elementwise):
    arity = (1, 3)

    function: str = argument(REQUIRED, "The operation.", choices=[*_FUNCTIONS, *_COMPARISONS])

    def check(self) -> None:
        if len(self.node.inputs) != _OPERAND_COUNTS.get(self.function, 2):
            raise ValueError(f"{self.function} has the wrong number of operands")

    def data_inputs(self) -> range:
        return range(len(self.node.inputs))

    def result_type(self, *elements: DataType | None) -> DataType | None:
        if DataType.FLOAT16 in elements:
            raise ValueError("arithmetic does not take float16; cast it to FLOAT first")
        if self.function in _COMPARISONS:
            return DataType.BOOL
        known = [element.numpy for element in elements if element is not None]
        if len(known) < len(elements):
            return None
        joint = functools.reduce(promote, known)
        if joint.kind not in _FUNCTIONS[self.function][1]:
            raise ValueError(f"{self.function} does not take {' and '.join(map(str, known))}")
        becomes_real = self.function in _REAL and joint.kind != "f"
        return DataType.FLOAT if becomes_real else DataType.of(joint)

    def compute(self, out: np.ndarray, *arrays: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            if self.function in _COMPARISONS:
                joint = promote(arrays[0].dtype, arrays[1].dtype)
                if joint.kind == "f":
                    arrays = tuple(array.astype(joint, copy=False) for array in arrays)
                _COMPARISONS[self.function](*arrays, out=out)
            else:
                _FUNCTIONS[self.function][0](*arrays, out=out, dtype=out.dtype, casting="unsafe")
