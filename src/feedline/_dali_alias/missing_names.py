"""What a public module says about a name that it lacks."""

import functools
import opcode
import sys
from typing import NoReturn

from feedline._ir.errors import suggest

SEE_DIFFERENCES = "What DALI has and Feedline lacks is in Feedline's docs/differences.md."


def no_such_name(module: str, name: str, kind: str = "attribute") -> NoReturn:
    """Call this from a module's `__getattr__`."""
    if name.startswith("__"):  # the import system and `inspect` probe for these all the time
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    known = [each for each in vars(sys.modules[module]) if not each.startswith("_")]
    advice = f"{suggest(name, known)} {SEE_DIFFERENCES}"
    # In a circular import, Python goes on to look for the submodule in `sys.modules`.
    if _is_asked_by_import() and f"{module}.{name}" not in sys.modules:
        raise ImportError(f"cannot import name {name!r} from {module!r}.{advice}", name=module)
    raise AttributeError(f"{module} has no {kind} {name!r}.{advice}")


def explain_missing_names() -> None:
    """Give a `__getattr__` to each public module that is loaded and has none."""
    for path, module in sys.modules.copy().items():
        if path.startswith("feedline.") and "._" not in path and module is not None:
            vars(module).setdefault("__getattr__", functools.partial(no_such_name, path))


def _is_asked_by_import() -> bool:
    """`from x import y` drops an AttributeError's message, yet `hasattr` needs that very error."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_name == "__getattr__":
        frame = frame.f_back
    return frame.f_code.co_code[frame.f_lasti] == opcode.opmap["IMPORT_FROM"]
