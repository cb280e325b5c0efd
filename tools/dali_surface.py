"""Describes a library's public names as JSON. `dali_names` runs it on DALI in a child process."""

import enum
import importlib
import inspect
import json
import pkgutil
import sys
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any

DALI = "nvidia.dali"
REQUIRED = "required"
UNKNOWN = "unknown"


def plain(value: Any) -> Any:
    """A default or a constant, in a form that is equal in both libraries."""
    if value is inspect.Parameter.empty:
        return REQUIRED
    if is_enumeration(type(value)) and not isinstance(value, type):
        return value.name
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, float):
        return float(f"{value:.6g}")  # DALI keeps them as float32
    return value if isinstance(value, int | str | None) else UNKNOWN


def is_enumeration(kind: Any) -> bool:
    """Python's, or one that a C++ binding made."""
    return isinstance(kind, enum.EnumMeta) or (
        isinstance(kind, type) and hasattr(kind, "__members__")
    )


def parameters(function: Any) -> list[tuple[str, str, Any]] | None:
    """The name, kind and default of each. None if the function does not tell."""
    try:
        given = inspect.signature(function).parameters.values()
    except (TypeError, ValueError, AttributeError):
        return None
    return [(x.name, x.kind.name, plain(x.default)) for x in given if x.name != "self"]


def described(path: str, value: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    if is_enumeration(value):
        public = {x: y.value for x, y in value.__members__.items() if not x.startswith("_")}
        numbers = {x: y if isinstance(y, int) else UNKNOWN for x, y in public.items()}
        yield path, {"members": numbers}
    elif isinstance(value, type):
        yield path, {"parameters": parameters(value)}
        for name in dir(value):
            owner = next((each for each in value.__mro__ if name in vars(each)), object)
            if not name.startswith("_") and owner.__module__.startswith(DALI):
                member = getattr(value, name, None)
                is_method = inspect.isroutine(member)
                yield f"{path}.{name}", {"parameters": parameters(member)} if is_method else {}
    elif callable(value):
        yield path, {"parameters": parameters(value)}
    else:
        yield path, {"value": plain(value)}


def is_offered(module: ModuleType, name: str, value: Any) -> bool:
    """Whether the module offers this name, and did not just import it for its own use."""
    if name.startswith("_") or isinstance(value, ModuleType):
        return False
    if name in vars(module).get("__all__", ()) or isinstance(value, int | float | str):
        return name != "TYPE_CHECKING"
    home = getattr(value, "__module__", None) or type(value).__module__
    home = getattr(home, "__name__", home)  # one function has the module itself there
    gathers = hasattr(module, "__path__") or module.__name__.endswith((".backend", ".types"))
    return home == module.__name__ or (home.startswith(DALI) and (gathers or "._" in home))


def walk(name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    path = name.removeprefix(DALI).lstrip(".")
    try:
        module = importlib.import_module(name)
    except (ImportError, RuntimeError) as error:  # it needs a framework that is not installed
        yield path, {"module": True, "unread": str(error)}
        return
    yield path, {"module": True}
    inner = {x for x in list(sys.modules) if x.rpartition(".")[0] == name}
    folders = vars(module).get("__path__", ())
    inner |= {x.name for x in pkgutil.iter_modules(folders, f"{name}.") if ".lib" not in x.name}
    for each, value in sorted(vars(module).items()):
        if is_offered(module, each, value):
            yield from described(f"{path}.{each}".lstrip("."), value)
    for each in sorted(inner):
        if "._" not in each and not each.endswith(".hidden"):
            yield from walk(each)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with open(sys.argv[1], "w", encoding="utf-8") as file:
        json.dump(dict(walk(DALI)), file)
