"""Functions that may branch on nodes, made from plain ones as they are called."""

import functools
import inspect
import linecache
import sys
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any, TypeVar

from feedline._frontend.branching import expressions, source
from feedline._frontend.branching.rewriting import RUNTIME, rewritten
from feedline._frontend.branching.statements import Call

_Function = TypeVar("_Function", bound=Callable[..., Any])

_LEFT_ALONE = "_feedline_do_not_convert"
_LIBRARIES = {
    *sys.stdlib_module_names,
    "PIL",
    "cv2",
    "feedline",
    "numba",
    "numpy",
    "scipy",
    "torch",
}
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def do_not_convert(func: _Function) -> _Function:
    """Have `enable_conditionals` leave a function, and all that it calls, as written.

    Such a function can't branch on a node.
    """
    setattr(func, _LEFT_ALONE, True)
    return func


def converted(function: Any) -> Any:
    """A callable that does the same, and can branch on nodes if its source is known."""
    if isinstance(function, FunctionType):
        return _converted_function(function)
    if isinstance(function, MethodType):
        return MethodType(converted(function.__func__), function.__self__)
    if function is map or function is functools.reduce:
        return lambda applied, *rest, **named: function(converted(applied), *rest, **named)
    if type(function) is functools.partial:
        return functools.partial(converted(function.func), *function.args, **function.keywords)
    method = inspect.getattr_static(type(function), "__call__", None)
    if isinstance(method, FunctionType) and not inspect.getattr_static(
        function, _LEFT_ALONE, False
    ):
        return MethodType(_converted_function(method), function)
    return function


_RUNTIME = SimpleNamespace(
    Call=Call,
    converted=converted,
    both=expressions.both,
    choose=expressions.choose,
    compare=expressions.compare,
    either=expressions.either,
    negate=expressions.negate,
)


def _converted_function(function: FunctionType) -> FunctionType:
    original, module = function.__code__, function.__globals__
    is_library = str(module.get("__name__")).partition(".")[0] in _LIBRARIES
    if is_library or original.co_flags & _RESUMABLE or hasattr(function, _LEFT_ALONE):
        return function
    linecache.lazycache(original.co_filename, module)
    code = _converted_code(original, original.co_filename, function.__qualname__)
    if code is None:
        return function
    cells = dict(zip(original.co_freevars, function.__closure__ or (), strict=True))
    cells[RUNTIME] = CellType(_RUNTIME)
    if not cells.keys() >= set(code.co_freevars):
        return function
    closure = tuple(cells[name] for name in code.co_freevars)
    result = FunctionType(code, module, function.__name__, function.__defaults__, closure)
    result.__kwdefaults__, result.__qualname__ = function.__kwdefaults__, function.__qualname__
    return result


@functools.lru_cache(1024)
def _converted_code(code: CodeType, _file: str, qualified_name: str) -> CodeType | None:
    """The file is in the key because code objects compare equal without it."""
    tree = source.definition_of(code, qualified_name)
    if tree is None:
        return None
    tree.body = rewritten(tree.body)
    return source.compiled(tree, code, qualified_name, [RUNTIME])
