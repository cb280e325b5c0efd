"""The objects that C holds, by numbers that are never used again."""

import itertools
import threading
from typing import Any, TypeVar

from feedline._capi.pointers import address_of, c
from feedline._capi.results import Refusal, Result


class Held:
    """Calls on one object take turns. A deleter may call back, so the lock is reentrant."""

    noun = "object"

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.number = 0


_Kind = TypeVar("_Kind", bound=Held)

_numbers = itertools.count(1 << 16, 16)
_live: dict[int, Held] = {}


def issue(held: Held) -> Any:
    held.number = next(_numbers)
    _live[held.number] = held
    return c.ffi.cast("void *", held.number)


def find(handle: Any, kind: type[_Kind]) -> _Kind:
    number = address_of(handle)
    held = _live.get(number)
    if isinstance(held, kind):
        return held
    state = f"that of a {held.noun}" if held else "released or unknown" if number else "NULL"
    raise Refusal(Result.INVALID_HANDLE, f"the {kind.noun} handle is {state}")


def check_live(held: Held) -> None:
    """For a thread that has waited, while another may have released the object."""
    if held.number not in _live:
        raise Refusal(Result.INVALID_HANDLE, f"the {held.noun} handle is released")


def release(held: Held) -> None:
    del _live[held.number]


def all_of(kind: type[_Kind]) -> list[_Kind]:
    return [each for each in _live.copy().values() if isinstance(each, kind)]
