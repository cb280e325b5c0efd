"""Numba decorators, and a disk cache that notices edits to callees."""

import functools
import hashlib
import logging
import re
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Generic, ParamSpec, TypeVar

import numba
import numpy as np
from numba.core import event

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_Function = TypeVar("_Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parents[1]
_OWN_IMPORT = re.compile(r"^from feedline\.([\w.]+) import (\([^)]*|.*)", re.MULTILINE)
_SCALARS = {int: numba.int64, float: numba.float64, bool: numba.boolean}
# Kernels allocate nothing, so arrays need no reference counts.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

# An entry point's annotations are its signature.
Bytes = Annotated[np.ndarray, numba.uint8[::1]]
Int16s = Annotated[np.ndarray, numba.int16[::1]]
Int32s = Annotated[np.ndarray, numba.int32[::1]]
Int64s = Annotated[np.ndarray, numba.int64[::1]]
Int64Table = Annotated[np.ndarray, numba.int64[:, ::1]]
Float32s = Annotated[np.ndarray, numba.float32[::1]]
Float32Cube = Annotated[np.ndarray, numba.float32[:, :, ::1]]
Float64s = Annotated[np.ndarray, numba.float64[::1]]
Float64Table = Annotated[np.ndarray, numba.float64[:, ::1]]
Float64Cube = Annotated[np.ndarray, numba.float64[:, :, ::1]]


def routine(function: _Function) -> _Function:
    """Compile a function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inlined(function: _Function) -> _Function:
    """Compile a function into each of its callers."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def viewing(function: _Function) -> _Function:
    """Expand a function that returns an array in place, as none can be returned uncounted."""
    return numba.njit(inline="always", **_OPTIONS)(function)


class Kernel(Generic[_Parameters, _Result]):
    """An entry point from Python. It is compiled once for a machine and then read from disk."""

    def __init__(self, function: Callable[_Parameters, _Result], nogil: bool) -> None:
        self._function = function
        self._options = {"nogil": nogil, **_OPTIONS}
        self._compiled: Callable[..., _Result] | None = None
        self.__doc__ = function.__doc__

    def __call__(self, *arguments: _Parameters.args, **named: _Parameters.kwargs) -> _Result:
        return (self._compiled or self.load())(*arguments, **named)

    def load(self) -> Callable[..., _Result]:
        """Call this before workers start, so that a fork never finds Numba's lock taken."""
        if self._compiled is None:
            function = self._function
            # Numba names cache files by qualified name, and checks only the function's own file.
            stamp = _source_stamp(Path(function.__code__.co_filename))
            function.__qualname__ = f"{function.__name__}_{stamp}"
            hints = typing.get_type_hints(function, include_extras=True)
            signature = tuple(
                _SCALARS.get(hint) or hint.__metadata__[0]
                for name, hint in hints.items()
                if name != "return"
            )
            dispatcher = numba.njit(**self._options)(function)
            try:
                dispatcher.enable_caching()
            except RuntimeError:
                _say_once("Feedline has nowhere to keep compiled code. Set NUMBA_CACHE_DIR.")
            with event.install_listener("numba:compile", _Announcer()):
                dispatcher.compile(signature)
            dispatcher.disable_compile()
            self._compiled = dispatcher
        return self._compiled


def kernel(
    *, nogil: bool = False
) -> Callable[[Callable[_Parameters, _Result]], Kernel[_Parameters, _Result]]:
    """Make an entry point.

    Brief kernels keep the GIL: beside a busy Python thread, taking it back costs 5 ms.
    """
    return lambda function: Kernel(function, nogil)


class _Announcer(event.Listener):
    def on_start(self, _: event.Event) -> None:
        _say_once(
            "Feedline is compiling its kernels for this pipeline and CPU. That takes under a "
            "minute, and is done only once."
        )

    def on_end(self, _: event.Event) -> None:
        pass


@functools.cache
def _say_once(message: str) -> None:
    logging.getLogger("feedline").warning(message)


@functools.cache
def _source_stamp(path: Path) -> str:
    """A digest of a module, of the modules it imports in turn, and of bounds checking."""
    sources: dict[Path, bytes] = {}
    pending = [path]
    while pending:
        file = pending.pop()
        if file not in sources and file.is_file():
            sources[file] = file.read_bytes()
            for module, names in _OWN_IMPORT.findall(sources[file].decode()):
                place = _PACKAGE.joinpath(*module.split("."))
                members = re.findall(r"\w+", names) if place.is_dir() else []
                pending += [place.with_suffix(".py"), *(place / f"{x}.py" for x in members)]
    checked = str(bool(numba.config.BOUNDSCHECK)).encode()
    return hashlib.sha256(b"".join([*sources.values(), checked])).hexdigest()[:12]
