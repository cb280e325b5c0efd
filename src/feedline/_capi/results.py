"""The codes that calls return, and which exception gives which."""

import enum

from feedline._devices.interface import OutOfMemory
from feedline._ir.errors import PipelineError

_ERROR = -(1 << 31)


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
