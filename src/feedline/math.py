"""Functions of nodes, element by element. An operand may also be a number or an array.

Operands broadcast, and their types combine as they do for `+`. Where the result is a real number,
integers give float32.
"""

from typing import Any

from feedline.data_node import DataNode, _applied

__all__ = [
    "abs",
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cbrt",
    "ceil",
    "clamp",
    "cos",
    "cosh",
    "exp",
    "fabs",
    "floor",
    "fpow",
    "log",
    "log2",
    "log10",
    "max",
    "min",
    "pow",
    "rsqrt",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
]


def _call(function: str, *operands: Any) -> DataNode:
    return _applied("arithmetic", f"math.{function}", operands, function=function)


def abs(input: Any) -> DataNode:
    """The magnitude, in the same element type."""
    return _call("abs", input)


def fabs(input: Any) -> DataNode:
    """The magnitude, as a float."""
    return _call("fabs", input)


def floor(input: Any) -> DataNode:
    """The whole number at or below, as a float."""
    return _call("floor", input)


def ceil(input: Any) -> DataNode:
    """The whole number at or above, as a float."""
    return _call("ceil", input)


def sqrt(input: Any) -> DataNode:
    """The square root."""
    return _call("sqrt", input)


def rsqrt(input: Any) -> DataNode:
    """One over the square root."""
    return _call("rsqrt", input)


def cbrt(input: Any) -> DataNode:
    """The cube root."""
    return _call("cbrt", input)


def exp(input: Any) -> DataNode:
    """e to this power."""
    return _call("exp", input)


def log(input: Any) -> DataNode:
    """The logarithm to base e."""
    return _call("log", input)


def log2(input: Any) -> DataNode:
    """The logarithm to base 2."""
    return _call("log2", input)


def log10(input: Any) -> DataNode:
    """The logarithm to base 10."""
    return _call("log10", input)


def sin(input: Any) -> DataNode:
    """The sine of an angle in radians."""
    return _call("sin", input)


def cos(input: Any) -> DataNode:
    """The cosine of an angle in radians."""
    return _call("cos", input)


def tan(input: Any) -> DataNode:
    """The tangent of an angle in radians."""
    return _call("tan", input)


def asin(input: Any) -> DataNode:
    """The angle that has this sine."""
    return _call("asin", input)


def acos(input: Any) -> DataNode:
    """The angle that has this cosine."""
    return _call("acos", input)


def atan(input: Any) -> DataNode:
    """The angle that has this tangent."""
    return _call("atan", input)


def sinh(input: Any) -> DataNode:
    """The hyperbolic sine."""
    return _call("sinh", input)


def cosh(input: Any) -> DataNode:
    """The hyperbolic cosine."""
    return _call("cosh", input)


def tanh(input: Any) -> DataNode:
    """The hyperbolic tangent."""
    return _call("tanh", input)


def asinh(input: Any) -> DataNode:
    """The inverse of `sinh`."""
    return _call("asinh", input)


def acosh(input: Any) -> DataNode:
    """The inverse of `cosh`."""
    return _call("acosh", input)


def atanh(input: Any) -> DataNode:
    """The inverse of `tanh`."""
    return _call("atanh", input)


def pow(base: Any, exponent: Any) -> DataNode:
    """A power, which is an integer if both operands are."""
    return _applied("arithmetic", "math.pow", (base, exponent), function="**")


def fpow(base: Any, exponent: Any) -> DataNode:
    """A power, as a float."""
    return _call("fpow", base, exponent)


def atan2(x: Any, y: Any) -> DataNode:
    """The angle whose tangent is `x / y`, in the quadrant that their signs give."""
    return _call("atan2", x, y)


def min(left: Any, right: Any) -> DataNode:
    """The smaller of the two."""
    return _call("min", left, right)


def max(left: Any, right: Any) -> DataNode:
    """The larger of the two."""
    return _call("max", left, right)


def clamp(value: Any, lo: Any, hi: Any) -> DataNode:
    """The value, raised to `lo` and then lowered to `hi`."""
    return _call("clamp", value, lo, hi)
