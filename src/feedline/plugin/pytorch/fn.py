"""Operators that need PyTorch."""

from typing import Any

from feedline._frontend.namespaces import converting_function
from feedline.plugin.pytorch._iterators import from_numpy as _from_numpy

__all__ = ["torch_python_function"]


def torch_python_function(*inputs: Any, batch_processing: bool = True, **arguments: Any) -> Any:
    """`fn.python_function` for a function that takes and returns PyTorch tensors."""
    arguments["batch_processing"] = batch_processing
    return converting_function(_from_numpy, inputs, arguments)
