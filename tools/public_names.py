"""Add today's public names to the record of those that every later release must keep.

python -m tools.public_names

Nothing is ever taken out of the record. A test compares it with the package.
"""

import enum
import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import typer

import feedline
from feedline._cli import app
from feedline._frontend.settings import NAMES
from feedline._ops.registry import public_operators
from feedline._storage.batch import Batch

RECORD = Path(__file__).parents[1] / "tests" / "stored" / "public_names.txt"

_OF_STEPS = {"like", "owning", "samples", "shapes", "source_of", "sources"}
"""What batches have for the engine."""

Names = dict[str, set[str]]
"""The parameters of each name. One that can be given by position ends in `@` and its place."""


def current() -> Names:
    names: Names = {}
    for module in _modules():
        for name, value in _exports(module):
            names |= {name: set()} | _describe(name, value)
    for op, kind in public_operators().items():
        names[f"feedline.fn.{op}"] = {*kind.schema, *kind.hints}
    names["feedline.Pipeline"] |= set(NAMES)
    for name, command in typer.main.get_command(app).commands.items():  # type: ignore[attr-defined]
        flags = {flag for each in command.params for flag in each.opts if flag.startswith("-")}
        names[f"command:{name}"] = flags
    return names


def recorded() -> Names:
    lines = map(str.split, RECORD.read_text("utf-8").splitlines())
    return {name: set(parameters) for name, *parameters in lines}


def lacking(names: Names, among: Names) -> list[str]:
    absent = [name for name in names if name not in among]
    return absent + [f"{x}({y})" for x in names if x in among for y in names[x] - among[x]]


def _modules() -> Iterator[ModuleType]:
    package = Path(feedline.__file__).parent
    files = (path.relative_to(package.parent).with_suffix("") for path in package.rglob("*.py"))
    paths = (path.parts[:-1] if path.name == "__init__" else path.parts for path in files)
    for parts in sorted(paths, key=lambda parts: (len(parts), parts)):
        needs_more = parts[1:3] == ("plugin", "tf") or parts[-2:] == ("pytorch", "nodes")
        if not (needs_more or any(part.startswith("_") for part in parts)):
            yield importlib.import_module(".".join(parts))


def _exports(module: ModuleType) -> Iterator[tuple[str, Any]]:
    """Without `__all__`, every name that has no underscore."""
    listed = getattr(module, "__all__", [name for name in vars(module) if name[0] != "_"])
    for name in listed:
        value = getattr(module, name)
        if not isinstance(value, ModuleType):
            yield f"{module.__name__}.{name}", value
        elif not hasattr(value, "__file__"):  # a family of operators
            yield from _exports(value)


def _describe(name: str, value: Any) -> Names:
    if isinstance(value, enum.EnumMeta):
        return {f"{name}.{member}": set() for member in value.__members__}
    names = {name: _parameters(value)}
    for owner in inspect.getmro(value) if inspect.isclass(value) else ():
        for member in vars(owner) if owner.__module__.startswith("feedline") else ():
            if not member.startswith("_") and not (
                issubclass(value, Batch) and member in _OF_STEPS
            ):
                names[f"{name}.{member}"] = _parameters(getattr(value, member))
    return names


def _parameters(value: Any) -> set[str]:
    if isinstance(value, enum.EnumMeta):  # whose signature is Python's own, and changes with it
        return set()
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return set()
    return {
        each.name if each.kind is each.KEYWORD_ONLY else f"{each.name}@{place}"
        for place, each in enumerate(parameters)
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD) and each.name != "self"
    }


def main() -> None:
    names = recorded() if RECORD.exists() else {}
    for name, parameters in current().items():
        names[name] = names.get(name, set()) | parameters
    lines = (" ".join([name, *sorted(names[name])]) + "\n" for name in sorted(names))
    RECORD.write_text("".join(lines), "utf-8")


if __name__ == "__main__":
    main()
