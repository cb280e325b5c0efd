"""Fills `fn` and `ops` from the registry."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from feedline.frontend.spellings import OPERATORS
from feedline.ir.errors import suggest
from feedline.operators.registry import public_operators


def populate(root: str, spell: Callable[[str], str], make: Callable[[str], Any]) -> None:
    """Put `make(op)` in the module `root`, or a submodule of it, under each name of each op."""
    made = {op: make(op) for op in public_operators()}
    for path, op in [*((op, op) for op in made), *OPERATORS.items()]:
        *packages, name = path.split(".")
        module = sys.modules[root]
        for package in packages:
            module = _submodule(module, package)
        setattr(module, spell(name), made[op])
        if path == op:
            made[op].__module__ = module.__name__
            made[op].__name__ = made[op].__qualname__ = spell(name)


def no_such_operator(module: str, name: str) -> NoReturn:
    known = [each for each in vars(sys.modules[module]) if not each.startswith("_")]
    raise AttributeError(f"{module} has no operator {name!r}.{suggest(name, known)}")


def _submodule(parent: ModuleType, name: str) -> ModuleType:
    path = f"{parent.__name__}.{name}"
    if path not in sys.modules:
        module = sys.modules[path] = ModuleType(path)
        vars(module).update(__getattr__=lambda name: no_such_operator(path, name), __path__=[])
        setattr(parent, name, module)
    return sys.modules[path]
