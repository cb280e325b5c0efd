"""Checks on the arguments of the automatic augmentations."""

import numbers
from typing import Any

from feedline._ir.errors import ArgumentError, Origin


def refusal(caller: str, problem: str) -> ArgumentError:
    return ArgumentError(Origin.here(caller).cite(problem))


def require_whole(caller: str, name: str, value: Any, least: int, most: int | None = None) -> None:
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= (
        int(value) if most is None else most
    ):
        bounds = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise refusal(caller, f"{name!r} must be a whole number {bounds}, not {value!r}")
