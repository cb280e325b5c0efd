"""The `labels` argument: an array of any type and shape, with a row for each file."""

import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from feedline._operators.schema import Argument
from feedline._storage.arrays import host_array

_LARGEST_EXACT_FLOAT = 2.0**53


def labels_argument(doc: str) -> Any:
    return _Labels(None, doc)


class _Labels(Argument):
    @property
    def expected(self) -> str:
        return "an array of numbers, or lists of them that are all of one length"

    def convert(self, value: Any) -> np.ndarray:
        """A copy, so that what the caller does to the array later changes no label."""
        try:
            if _is_array(value) or not isinstance(value, Iterable):
                return np.atleast_1d(host_array(value)).copy()
            return _from_rows([value] if isinstance(value, str | bytes) else list(value))
        except (TypeError, ValueError, OverflowError) as error:
            given = reprlib.repr(value)
            raise ValueError(
                f"{self.name!r} must be {self.expected}, not {given}: {error}"
            ) from None


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") or hasattr(value, "__dlpack__")


def _from_rows(rows: list[Any]) -> np.ndarray:
    """Arrays keep their type. Plain numbers get 32 bits, unless they need more."""
    if rows and _is_array(rows[0]):
        array = host_array([host_array(row) for row in rows])
        if array.ndim > 1 or array.dtype.kind == "f":
            return array
    else:
        array = host_array(rows)
    if array.dtype.kind != "f":
        narrow = array.astype(np.int32)
        return narrow if np.array_equal(narrow, array) else array
    if (abs(array[np.isfinite(array)]) < _LARGEST_EXACT_FLOAT).all():
        return array.astype(np.float32)
    # NumPy rounds integers to floats when only some of them are past the range of int64.
    exact = np.array(rows, object)
    return exact.astype(np.uint64) if all(isinstance(x, int) for x in exact.flat) else array
