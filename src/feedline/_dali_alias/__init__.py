"""Standing in for DALI's package, and the errors for names that only DALI has."""

import functools
import importlib
import importlib.util
import opcode
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from feedline._dali_alias.refused import Refused, reason_for
from feedline._dali_alias.startup import _feedline_finders as finders
from feedline._ir.errors import suggest

SEE_DIFFERENCES = "What DALI has and Feedline lacks is in Feedline's docs/differences.md."

_STARTUP = os.path.dirname(finders.__file__)

DALI_VERSION = "2.4.0"
"""The release whose interface Feedline has. It has no suffix, as scripts split it at the dots."""


def no_such_name(module: str, name: str, kind: str = "attribute") -> Any:
    """Return this from a module's `__getattr__`. Only a refused name does not raise at once."""
    if name.startswith("__"):  # the import system and `inspect` probe for these all the time
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    if reason_for(f"{module}.{name}"):
        return Refused(f"{module}.{name}")
    known = [each for each in dir(sys.modules[module]) if not each.startswith("_")]
    advice = f"{suggest(name, known)} {SEE_DIFFERENCES}"
    # In a circular import, Python goes on to look for the submodule in `sys.modules`.
    if _is_asked_by_import() and f"{module}.{name}" not in sys.modules:
        raise ImportError(f"cannot import name {name!r} from {module!r}.{advice}", name=module)
    raise AttributeError(f"{module} has no {kind} {name!r}.{advice}")


def missing_names_of(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for that module."""
    return functools.partial(no_such_name, module)


def explain_missing_names() -> None:
    """Give a `__getattr__` to each public module that is loaded and has none."""
    for path, module in sys.modules.copy().items():
        if path.startswith("feedline.") and "._" not in path and module is not None:
            vars(module).setdefault("__getattr__", missing_names_of(path))


def _is_asked_by_import() -> bool:
    """`from x import y` drops an AttributeError's message, yet `hasattr` needs that very error."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_name == "__getattr__":
        frame = frame.f_back
    return frame.f_code.co_code[frame.f_lasti] == opcode.opmap["IMPORT_FROM"]


def install_as_dali() -> None:
    """Make imports of `nvidia.dali` give Feedline, here and in the processes started from now on.

    Call it before anything imports DALI. Calling it again does nothing.
    """
    loaded = sys.modules.get(finders.DALI)
    if loaded is not None and loaded.__name__ != "feedline":
        raise RuntimeError(
            "DALI is already imported, so Feedline can't take its place. Call "
            "`feedline.install_as_dali()` before the first import of `nvidia.dali`, "
            "or start the program with `feedline run`."
        )
    install_in_children()
    finders.install()


def install_in_children() -> None:
    if os.pathsep in _STARTUP:
        raise RuntimeError(
            f"PYTHONPATH can't hold {_STARTUP}, as it has a {os.pathsep!r}; "
            "install Feedline in another folder"
        )
    given = os.environ.get("PYTHONPATH")
    others = [each for each in given.split(os.pathsep) if each != _STARTUP] if given else []
    os.environ["PYTHONPATH"] = os.pathsep.join([_STARTUP, *others])


def alias_spec(name: str, must_exist: bool) -> ModuleSpec | None:
    ours = importlib.util.find_spec("feedline" + name.removeprefix(finders.DALI))
    if ours is None:
        if must_exist:
            problem = f"No module named {name!r}: Feedline stands in for DALI here, and lacks it."
            raise ModuleNotFoundError(f"{problem} {SEE_DIFFERENCES}", name=name)
        return None
    spec = ModuleSpec(name, _Alias(ours), origin=ours.origin)  # type: ignore[arg-type]
    spec.submodule_search_locations = ours.submodule_search_locations
    return spec


def _view_of(package: ModuleType) -> ModuleType:
    """`nvidia.dali` itself, which has all of Feedline's names but DALI's version."""

    def __getattr__(name: str) -> Any:
        return getattr(package, name)

    view = ModuleType(package.__name__, package.__doc__)
    vars(view).update(__version__=DALI_VERSION, __getattr__=__getattr__, __dir__=package.__dir__)
    return view


class _Alias:
    """The loader by which each `nvidia.dali.X` is the very module `feedline.X`."""

    def __init__(self, ours: ModuleSpec) -> None:
        self._ours = ours

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = importlib.import_module(self._ours.name)
        self._ours = module.__spec__ or self._ours
        explain_missing_names()
        return _view_of(module) if spec.name == finders.DALI else module

    def exec_module(self, module: ModuleType) -> None:
        module.__spec__ = self._ours  # Python has just put the alias's there
