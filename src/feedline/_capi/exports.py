"""The table of the library's functions, and the guard around each."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from feedline._capi import handles
from feedline._capi.handles import Held
from feedline._capi.results import Refusal, Result, explained

_Function = TypeVar("_Function", bound=Callable[..., Result | None])

_functions: dict[str, tuple[Callable[..., Result | None], type[Held] | None]] = {}


class _Users:
    """How many `daliInit` calls are open. A first call of any other function counts as one."""

    def __init__(self) -> None:
        self.count: int | None = None
        self.lock = threading.RLock()

    def require_one(self) -> None:
        with self.lock:
            if self.count is None:
                self.count = 1
            if not self.count:
                raise Refusal(Result.UNLOADING, "the library is shut down; call daliInit")


users = _Users()


def exported(name: str, kind: type[Held] | None = None) -> Callable[[_Function], _Function]:
    """With a kind, the function gets the object, locked, in place of its first handle."""

    def add(function: _Function) -> _Function:
        _functions[name] = function, kind
        return function

    return add


def bind(ffi: Any, lib: Any) -> None:
    for symbol in dir(lib):
        if (name := symbol.removeprefix("python_")) != symbol:
            ffi.def_extern(symbol, error=Result.INTERNAL)(_guarded(name, lib.record_error))


def _guarded(name: str, record_error: Callable[[int, bytes], int]) -> Callable[..., int]:
    function, kind = _functions[name]

    def call(*arguments: Any) -> int:
        try:
            if not users.count and name != "daliInit":
                users.require_one()
            if kind is None:
                return function(*arguments) or Result.SUCCESS
            held = handles.find(arguments[0], kind)
            with held.lock:
                handles.check_live(held)
                return function(held, *arguments[1:]) or Result.SUCCESS
        except BaseException as error:
            result, message = explained(error)
            return record_error(result, f"{name}: {message}".encode(errors="backslashreplace"))

    return call
