"""Replacing the references inside whatever a dataset or a `collate_fn` builds."""

import copy
import dataclasses
from collections import deque
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import torch

from feedline.plugin.pytorch.experimental.proxy._references import Reference

_LEAVES = (torch.Tensor, np.ndarray, str, bytes, int, float, type, ModuleType)


def replaced(
    value: Any, replace: Callable[[Reference], Any], results: dict[int, Any] | None = None
) -> Any:
    """Only the containers in which something changes are copied."""
    if isinstance(value, _LEAVES):
        return value
    results = {} if results is None else results
    if id(value) in results:
        return results[id(value)]
    results[id(value)] = value  # a cycle ends here
    if isinstance(value, Reference):
        results[id(value)] = replace(value)
    elif changes := {
        key: new
        for key, old in _parts(value).items()
        if (new := replaced(old, replace, results)) is not old
    }:
        results[id(value)] = _changed(value, changes)
    return results[id(value)]


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value) and not hasattr(value, "__dict__"):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    return getattr(value, "__dict__", {})


def _changed(value: Any, changes: dict[Any, Any]) -> Any:
    if isinstance(value, tuple):
        items = [changes.get(index, item) for index, item in enumerate(value)]
        return getattr(value, "_make", type(value))(items)
    result = copy.copy(value)
    for key, new in changes.items():
        if isinstance(result, dict | list | deque):
            result[key] = new
        else:
            object.__setattr__(result, key, new)  # a dataclass may be frozen
    return result
