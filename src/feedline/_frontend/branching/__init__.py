"""Python's `if`, `and`, `or` and `not` on nodes. Its modules are imported when it is first used."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

_Function = TypeVar("_Function", bound=Callable[..., Any])

LEFT_ALONE = "_feedline_do_not_convert"


@overload
def do_not_convert(func: _Function) -> _Function: ...
@overload
def do_not_convert(func: None = None) -> Callable[[_Function], _Function]: ...
def do_not_convert(func: Any = None) -> Any:
    """Have `enable_conditionals` leave a function, and all that it calls, as written.

    Such a function can't branch on a node.
    """
    if func is None:
        return do_not_convert
    setattr(func, LEFT_ALONE, True)
    return func


def with_branches(function: Callable[..., Any]) -> Callable[..., Any]:
    from feedline._frontend.branching.conversion import converted

    return converted(function)
