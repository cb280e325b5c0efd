"""The decorators for compiled code. Numba is imported only by a process that compiles."""

import enum
import functools
import hashlib
import os
import typing
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Annotated, Any, Generic, NamedTuple, ParamSpec, TypeVar, cast

import numpy as np

from feedline._native.deferred import deferred
from feedline._native.recording import Made, current, recordings

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_Function = TypeVar("_Function", bound=Callable[..., Any])

numba = deferred("numba")
_extending = deferred("numba.extending")
_loading = deferred("feedline._native.loading")

# Kernels allocate nothing, so arrays need no reference counts.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
MOST_WORDS = 64  # of one call
KEPT_APART = "_kept_apart"  # in a function's name, which is all that reaches LLVM

_PACKAGE = __name__.partition(".")[0]


class ArrayOf(NamedTuple):
    """What an entry point takes as an array: a contiguous one of this type and rank."""

    element: Any
    rank: int = 1


# An entry point's annotations are its signature.
Bytes = Annotated[np.ndarray, ArrayOf(np.uint8)]
Int16s = Annotated[np.ndarray, ArrayOf(np.int16)]
Int32s = Annotated[np.ndarray, ArrayOf(np.int32)]
Int64s = Annotated[np.ndarray, ArrayOf(np.int64)]
Int64Table = Annotated[np.ndarray, ArrayOf(np.int64, 2)]
Float32s = Annotated[np.ndarray, ArrayOf(np.float32)]
Float32Table = Annotated[np.ndarray, ArrayOf(np.float32, 2)]
Float32Cube = Annotated[np.ndarray, ArrayOf(np.float32, 3)]
Float64s = Annotated[np.ndarray, ArrayOf(np.float64)]
Float64Table = Annotated[np.ndarray, ArrayOf(np.float64, 2)]
Float64Cube = Annotated[np.ndarray, ArrayOf(np.float64, 3)]


class Compiled:
    """A function that only compiled code calls. Numba takes it for what `decorate` makes of it."""

    def __init__(self, function: Any, decorate: Callable[[Any], Any]) -> None:
        self.py_func, self._decorate = function, decorate

    @functools.cached_property
    def for_numba(self) -> Any:
        return self._decorate(self.py_func)

    @functools.cached_property
    def _numba_type_(self) -> Any:
        made, context = self.for_numba, numba.core.registry.cpu_target.typing_context
        context.refresh()
        return context.resolve_value_type(made)

    @property
    def targetoptions(self) -> dict[str, Any]:
        """Numba reads here whether to expand a call in place."""
        return getattr(self.for_numba, "targetoptions", {})


def _compiled(function: _Function, **options: Any) -> _Function:
    jit = {"no_cpython_wrapper": True, **_OPTIONS, **options}
    return cast(_Function, Compiled(function, lambda each: numba.njit(**jit)(each)))


def routine(function: _Function) -> _Function:
    """Compile a function that only kernels call."""
    return _compiled(function)


def hot_loop(function: _Function) -> _Function:
    """Compile a function apart from its callers, so that its loop has all the registers."""
    function.__qualname__ += KEPT_APART
    return _compiled(function)


def inlined(function: _Function) -> _Function:
    """Compile a function into each of its callers."""
    return _compiled(function, forceinline=True)


def viewing(function: _Function) -> _Function:
    """Expand a function that returns an array in place, as none can be returned uncounted."""
    return _compiled(function, inline="always")


def intrinsic(definition: Callable[..., Any]) -> Any:
    """Numba's decorator for an operation that is written in LLVM's instructions."""
    return Compiled(definition, lambda each: _extending.intrinsic(each))


def intrinsic_of_constants(definition: Callable[..., Any]) -> Any:
    """The same, for one that reads the values of constant arguments."""
    return Compiled(definition, lambda each: _extending.intrinsic(prefer_literal=True)(each))


class Call(NamedTuple):
    words: np.ndarray
    arguments: tuple[Any, ...]
    """They must live as long as the words that point to them."""


class Kernel(Generic[_Parameters, _Result]):
    """An entry point from Python. Its code comes with the package, or is compiled once."""

    def __init__(self, function: Callable[_Parameters, _Result], nogil: bool) -> None:
        self.function, self.nogil = cast(FunctionType, function), nogil
        self._loaded: Any = None
        self.__doc__ = function.__doc__

    def __call__(self, *arguments: _Parameters.args, **named: _Parameters.kwargs) -> _Result:
        result = (self._loaded or self.load()).call(*arguments, **named)
        if recordings and (recording := current()):
            recording.entries.append(Made(self, arguments, result or 0, result or 0))
        return result

    def load(self) -> Any:
        if self._loaded is None:
            self._loaded = _loading.load(self)
        return self._loaded

    @property
    def address(self) -> int:
        """Of its native form, which is the first word of a call."""
        return int(self.load().entry)

    def bind(self, *arguments: Any) -> "Call":
        """The call as words, for compiled code to make."""
        words = np.empty(MOST_WORDS, np.int64)
        (self._loaded or self.load()).bind(*arguments, words)
        return Call(words, arguments)

    @functools.cached_property
    def parameters(self) -> list[Any]:
        """For each, `int`, `float`, `bool` or an `ArrayOf`."""
        hints = (hint for name, hint in self.function.__annotations__.items() if name != "return")
        return [getattr(hint, "__metadata__", [hint])[0] for hint in hints]

    @property
    def results(self) -> tuple[type, ...]:
        returned = self.function.__annotations__["return"]
        return typing.get_args(returned) or (() if returned is None else (returned,))

    @functools.cached_property
    def key(self) -> str:
        """Its name, and a digest of all that its code depends on."""
        facts = [*_facts(self.function, set()), repr(self.parameters), _toolchain()]
        digest = hashlib.sha256("\n".join(facts).encode()).hexdigest()
        return f"{self.function.__name__}-{digest[:20]}"


def kernel(
    *, nogil: bool = False
) -> Callable[[Callable[_Parameters, _Result]], Kernel[_Parameters, _Result]]:
    """Make an entry point.

    Brief kernels keep the GIL: beside a busy Python thread, taking it back costs 5 ms.
    """
    return lambda function: Kernel(function, nogil)


def kernels_of(module: ModuleType) -> dict[str, Kernel[..., Any]]:
    """Those that it defines, by name."""
    found = {name: each for name, each in vars(module).items() if isinstance(each, Kernel)}
    return {x: y for x, y in found.items() if y.function.__module__ == module.__name__}


def _facts(value: Any, seen: set[Any], names: tuple[str, ...] = ()) -> Iterator[str]:
    """The source of a function and of those that it calls, and the constants that they read.

    Where a function stands makes no difference, and nor does the version of Python.
    """
    value = value.py_func if isinstance(value, Compiled) else value
    if isinstance(value, FunctionType) and value not in seen:
        seen.add(value)
        yield _source(value.__code__)
        yield repr(value.__defaults__)
        names = tuple(sorted(set(_names(value.__code__))))
        for cell in value.__closure__ or ():
            yield from _facts(cell.cell_contents, seen, names)
        for name in names:
            if name in value.__globals__:
                yield from _facts(value.__globals__[name], seen, names)
    elif isinstance(value, ModuleType) and value.__name__.startswith(_PACKAGE):
        members = (vars(value)[name] for name in names if name in vars(value))
        for member in members:
            yield from () if isinstance(member, ModuleType) else _facts(member, seen)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    elif isinstance(value, tuple):
        for item in value:
            yield from _facts(item, seen)
    elif isinstance(value, np.generic):
        yield f"{value.dtype} {value.item()!r}"
    elif isinstance(value, int | float | str | bytes | range | np.dtype | enum.Enum):
        yield repr(value)
    elif isinstance(value, type) or value is Any:  # which is a class only from Python 3.11 on
        yield repr(
            [value.__name__, getattr(value, "_fields", ()), getattr(value, "__members__", ())]
        )


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _source(code: CodeType) -> str:
    """From the first decorator to the end of the body. `inspect` would take far longer."""
    lines = _lines(code.co_filename)
    first = end = code.co_firstlineno - 1
    while lines[end].lstrip().startswith("@"):
        end += 1
    margin = len(lines[first]) - len(lines[first].lstrip()) + 1
    end += 1
    while end < len(lines) and lines[end][:margin].strip() in ("", ")"):
        end += 1
    return "\n".join(lines[first:end]).rstrip()


@functools.cache
def _lines(path: str) -> list[str]:
    with open(path, encoding="utf-8") as file:
        return file.read().splitlines()


@functools.cache
def _toolchain() -> str:
    """What shapes every kernel, but is called by none."""
    folder = os.path.dirname(__file__)
    sources = [_lines(os.path.join(folder, name)) for name in ("compiler.py", "vector.py")]
    checks_bounds = os.environ.get("NUMBA_BOUNDSCHECK", "0") != "0"
    return hashlib.sha256(repr([sources, _OPTIONS, checks_bounds]).encode()).hexdigest()
