"""Lets a model file that was written for Triton's DALI backend be imported and run."""

import inspect as _inspect
from collections.abc import Callable
from typing import Any

from feedline._frontend import decorator as _decorator

__all__ = ["autoserialize"]


def autoserialize(dali_pipeline: Callable[..., Any]) -> Callable[..., Any]:
    """Check that this is a `pipeline_def`, and return it.

    Triton's backend holds DALI itself, and can't load what Feedline serializes.
    """
    if not _is_pipeline_def(_inspect.unwrap(dali_pipeline, stop=_is_pipeline_def)):
        raise TypeError("`autoserialize` goes above `pipeline_def`, and takes nothing else")
    return dali_pipeline


def _is_pipeline_def(function: Any) -> bool:
    return getattr(function, "__globals__", None) is vars(_decorator)
