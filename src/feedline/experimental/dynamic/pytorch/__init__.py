"""Eager mode for PyTorch. `nodes` needs torchdata, so it is imported when first used."""

from importlib import import_module as _import_module
from typing import Any as _Any

from feedline._dali_alias import no_such_name as _no_such_name


def __getattr__(name: str) -> _Any:
    if name == "nodes":
        return _import_module(f"{__name__}.nodes")
    _no_such_name(__name__, name)
