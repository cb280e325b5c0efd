"""Combining the elements of an array along axes, in an order that suits NumPy."""

import math
from typing import Any

import numpy as np

from feedline._operators.base import Operator
from feedline._operators.schema import Ints
from feedline._operators.tensor.strided import along_rows, has_short_rows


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


class Totalling(Operator):
    def total(self, values: np.ndarray, axes: Ints, centre: np.ndarray | None = None) -> np.ndarray:
        """The sum, or that of the squared distances from a centre that broadcasts to the values."""
        if centre is not None:
            work = np.promote_types(values.dtype, np.float32)
            distances = np.subtract(values, along_rows(centre.astype(work), values), dtype=work)
            values = np.square(distances)
        return fold(np.add, values, axes, np.dtype(np.float64))
