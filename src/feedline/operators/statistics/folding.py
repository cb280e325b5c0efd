"""Combining the elements of an array along axes, in an order that suits NumPy."""

import math
from typing import Any

import numpy as np

from feedline.operators.schema import Ints
from feedline.operators.tensor.strided import has_short_rows


def fold(function: np.ufunc, values: np.ndarray, axes: Ints, dtype: np.dtype[Any]) -> np.ndarray:
    """The result in this element type. The folded axes stay, with extent 1."""
    if len(axes) == values.ndim or not has_short_rows(values):
        return np.asarray(function.reduce(values, axes, dtype, keepdims=True))
    # Outer axes go first, a whole row at a time, as an inner loop over channels is slow.
    for axis in sorted(axes):
        if axis == values.ndim - 1:
            total = values[..., :1].astype(dtype)
            for channel in range(1, values.shape[-1]):
                part = values[..., channel, None]
                function(total, part, out=total, dtype=dtype, casting="unsafe")
            values = total
        else:
            values = function.reduce(values, axis, dtype, keepdims=True)
    return values.astype(dtype, copy=False)


def count_along(values: np.ndarray, axes: Ints) -> int:
    return math.prod(values.shape[axis] for axis in axes)


def total(values: np.ndarray, axes: Ints) -> np.ndarray:
    return fold(np.add, values, axes, np.dtype(np.float64))


def total_of_squares(values: np.ndarray, centre: np.ndarray, axes: Ints) -> np.ndarray:
    """The sum of the squared distances from a centre that broadcasts to the values."""
    work = np.promote_types(values.dtype, np.float32)
    distances = np.subtract(values, along_rows(centre.astype(work), values), dtype=work)
    return total(np.square(distances), axes)


def along_rows(operand: np.ndarray, values: np.ndarray) -> np.ndarray:
    """An operand with a value for each channel, repeated to be as long as a row of the values."""
    is_by_channel = operand.size > 1 and operand.shape[-2:] in (
        values.shape[-1:],
        (1, values.shape[-1]),
    )
    if not (is_by_channel and has_short_rows(values)):
        return operand
    return np.tile(operand, (values.shape[-2], 1))
