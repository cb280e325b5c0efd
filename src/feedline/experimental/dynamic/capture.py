"""Capture is a tuning hint here: each call runs when it is made."""

from typing import TypeVar as _TypeVar

_Value = _TypeVar("_Value")


def invariant(value: _Value) -> _Value:
    """The value itself."""
    return value
