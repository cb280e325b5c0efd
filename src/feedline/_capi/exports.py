"""The C functions: their results, pointers and handles, and how they are exported."""

import enum
import itertools
import os
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np

from feedline._devices.interface import OutOfMemory
from feedline._ir.errors import PipelineError
from feedline._ir.tensor_type import NUMBER_TYPES, DataType

_ERROR = -(1 << 31)

c = SimpleNamespace(ffi=None)
"""The library sets its `ffi` when it starts."""

_MAX_RANK = 32
_ELEMENT_TYPES = {each.value: each for each in NUMBER_TYPES}

_numbers = itertools.count(1 << 16, 16)
_Kind = TypeVar("_Kind", bound="Held")
_Function = TypeVar("_Function", bound="Callable[..., Result | None]")


class Result(enum.IntEnum):
    SUCCESS = 0
    NO_DATA = 1
    INVALID_HANDLE = _ERROR + 1
    INVALID_ARGUMENT = _ERROR + 2
    INVALID_TYPE = _ERROR + 3
    INVALID_OPERATION = _ERROR + 4
    OUT_OF_RANGE = _ERROR + 5
    INVALID_KEY = _ERROR + 6
    PATH_NOT_FOUND = _ERROR + 8
    IO_ERROR = _ERROR + 9
    TIMEOUT = _ERROR + 10
    OUT_OF_MEMORY = _ERROR + 0x100
    INTERNAL = _ERROR + 0x200
    UNLOADING = _ERROR + 0x201
    CUDA_ERROR = _ERROR + 0x10000


class Refusal(Exception):
    """An error that knows its code."""

    def __init__(self, result: Result, message: str) -> None:
        super().__init__(message)
        self.result = result


_BY_KIND: dict[type[BaseException], Result] = {
    MemoryError: Result.OUT_OF_MEMORY,
    OutOfMemory: Result.OUT_OF_MEMORY,
    FileNotFoundError: Result.PATH_NOT_FOUND,
    TimeoutError: Result.TIMEOUT,
    OSError: Result.IO_ERROR,
    ValueError: Result.INVALID_ARGUMENT,
    PipelineError: Result.INVALID_OPERATION,
}


def explained(error: BaseException) -> tuple[Result, str]:
    if isinstance(error, Refusal):
        return error.result, str(error)
    # A reader's error is raised again with the operator's name, in another class.
    cause = error.__context__ if isinstance(error.__context__, OSError) else error
    for kind, result in _BY_KIND.items():
        if isinstance(cause, kind):
            return result, str(error) or type(error).__name__
    return Result.INTERNAL, repr(error)


def checked_index(index: int, count: int, noun: str) -> int:
    if not 0 <= index < count:
        raise Refusal(Result.OUT_OF_RANGE, f"there is no {noun} {index}; there are {count}")
    return index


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


class Held:
    """Calls on one object take turns. A deleter may call back, so the lock is reentrant."""

    noun = "object"

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.number = 0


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
            held = find(arguments[0], kind)
            with held.lock:
                check_live(held)
                return function(held, *arguments[1:]) or Result.SUCCESS
        except BaseException as error:
            result, message = explained(error)
            return record_error(result, f"{name}: {message}".encode(errors="backslashreplace"))

    return call
