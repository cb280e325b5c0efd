"""Reading what C passes, and making what it is given."""

import os
from types import SimpleNamespace
from typing import Any

import numpy as np

from feedline._capi.results import Refusal, Result
from feedline._ir.element_type import DataType

c = SimpleNamespace(ffi=None)
"""The library sets its `ffi` when it starts."""

_MAX_RANK = 32
_ELEMENT_TYPES = {each.value: each for each in DataType if each.value >= 0}


def required(pointer: Any, what: str = "the pointer for the result") -> Any:
    if not pointer:
        raise ValueError(f"{what} is NULL")
    return pointer


def address_of(pointer: Any) -> int:
    return int(c.ffi.cast("uintptr_t", pointer))


def items(pointer: Any, count: int, what: str) -> list[Any]:
    _check_array(pointer, count, what)
    return [pointer[index] for index in range(count)]


def content(pointer: Any, size: int, what: str) -> bytes:
    _check_array(pointer, size, what)
    return c.ffi.buffer(pointer, size)[:] if size else b""


def _check_array(pointer: Any, count: int, what: str) -> None:
    if count < 0:
        raise ValueError(f"{what} can't have {count} items")
    if count:
        required(pointer, what)


def text(pointer: Any) -> str:
    """NULL is the empty string. Bytes that are not UTF-8 survive, as paths need."""
    return os.fsdecode(c.ffi.string(pointer)) if pointer else ""


def name(pointer: Any, what: str) -> str:
    if not (found := text(pointer)):
        raise ValueError(f"{what} is NULL or empty")
    return found


def new_text(value: str) -> Any:
    """A C string that lasts as long as the returned object."""
    return c.ffi.new("char[]", os.fsencode(value))


def labels(pointer: Any) -> str | None:
    """A layout, in which each byte is a label."""
    return c.ffi.string(pointer).decode("latin-1") if pointer else None


def new_labels(layout: str | None) -> Any:
    return c.ffi.new("char[]", layout.encode("latin-1", "replace")) if layout else c.ffi.NULL


def stream(pointer: Any) -> int | None:
    return address_of(pointer[0]) if pointer else None


def element_type(number: int) -> DataType:
    if number == DataType.NO_TYPE.value:
        raise Refusal(Result.INVALID_OPERATION, "DALI_NO_TYPE is not a type that data can have")
    if number not in _ELEMENT_TYPES:
        raise ValueError(f"the type {number} is not one of DALI_UINT8 to DALI_BOOL")
    return _ELEMENT_TYPES[number]


def shapes(pointer: Any, count: int, rank: int) -> np.ndarray:
    """A copy of the caller's table, which has a row for each sample."""
    if not 0 <= rank <= _MAX_RANK:
        raise ValueError(f"the rank must be 0 to {_MAX_RANK}, not {rank}")
    if count < 0:
        raise ValueError(f"a list can't have {count} samples")
    extents = content(pointer, 8 * count * rank, "the shape")
    return np.frombuffer(extents, np.int64).reshape(count, rank)
