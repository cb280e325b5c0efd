"""The rules that tensors and batches share: which arrays come in, and how storage is resized."""

import ctypes
import math
import operator
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from feedline._ir.element_type import DataType

BYTE = np.dtype(np.uint8)


def host_array(data: Any) -> np.ndarray:
    """A dense row-major array of any array-like object, without a copy where it is one."""
    if hasattr(data, "detach"):  # PyTorch does not export a tensor that records gradients
        data = data.detach().cpu()
    elif hasattr(data, "as_cpu"):
        data = data.as_cpu()
    only_dlpack = hasattr(data, "__dlpack__") and not hasattr(data, "__array__")
    array = np.from_dlpack(data) if only_dlpack else np.asarray(data)
    array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
    if DataType.of(array.dtype).value < 0:
        raise TypeError(f"tensors hold real numbers or booleans, not {array.dtype}")
    return array


def checked_layout(layout: str | None, rank: int) -> str:
    if layout and len(layout) != rank:
        raise ValueError(f"the layout {layout!r} has {len(layout)} labels for {rank} axes")
    return layout or ""


def checked_shape(shape: Iterable[int], dtype: np.dtype[Any]) -> tuple[int, ...]:
    extents = tuple(map(operator.index, shape))
    if any(extent < 0 for extent in extents):
        raise ValueError(f"the shape {extents} has a negative extent")
    if math.prod(extent or 1 for extent in extents) * dtype.itemsize > sys.maxsize:
        raise ValueError(f"the shape {extents} has more bytes than memory can address")
    return extents


def layout_after_resize(old: str, given: str | None, rank: int) -> str:
    if given is None:
        return old if len(old) == rank else ""
    return checked_layout(given, rank)


def buffer_for(byte_count: int, current: np.ndarray | None, borrowed: bool) -> np.ndarray:
    """The current bytes if they are enough, and otherwise new ones."""
    if current is not None and byte_count <= current.nbytes:
        return current.reshape(-1).view(BYTE)
    if current is not None and borrowed:
        raise ValueError(f"a borrowed buffer of {current.nbytes} bytes can't grow to {byte_count}")
    return np.empty(byte_count, BYTE)


def copy_to_address(array: np.ndarray, pointer: Any) -> None:
    ctypes.memmove(pointer, array.ctypes.data, array.nbytes)
