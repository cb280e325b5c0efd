"""One dense, row-major tensor."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from feedline._ir.element_type import DataType
from feedline._ir.tensor_type import TensorType
from feedline._storage import arrays


class Tensor:
    """An array with axis labels. One made from an array borrows that array's memory."""

    def __new__(cls, *_: Any, **__: Any) -> Any:
        return object.__new__(TensorCPU if cls is Tensor else cls)

    def __init__(self, data: Any, layout: str | None = None, is_pinned: bool = False) -> None:
        self._adopt(arrays.host_array(data), layout)

    def _adopt(self, array: Any, layout: str | None) -> None:
        self._layout = arrays.checked_layout(layout, array.ndim)
        self._array: Any = array
        self._buffer: Any = array
        self._borrowed = True
        self._declared = TensorType()
        self._source = ""

    @classmethod
    def declare(cls, declared: TensorType) -> "Tensor":
        """A tensor that owns its memory. Unless the type is static, `resize` must come first."""
        tensor = cls(0)
        tensor._array = tensor._buffer = None
        tensor._borrowed, tensor._declared = False, declared
        tensor._layout = declared.layout or ""
        if declared.shape.is_static and declared.dtype is not None:
            tensor.resize(declared.shape.to_shape())
        return tensor

    def resize(
        self, shape: Iterable[int], dtype: DataType | None = None, layout: str | None = None
    ) -> None:
        """Take a new shape, in the same memory if it is large enough. Values are not kept.

        A refusal changes nothing. With no layout given, the labels stay if the rank does.
        """
        element = (dtype or self.dtype).numpy
        extents = arrays.checked_shape(shape, element)
        labels = arrays.layout_after_resize(self._layout, layout, len(extents))
        if not self._declared.admits(extents, element, labels):
            raise ValueError(f"{element}{list(extents)} {labels} is not a {self._declared}")
        self._reshaped(extents, element, math.prod(extents) * element.itemsize)
        self._layout = labels

    def _reshaped(self, shape: tuple[int, ...], dtype: np.dtype[Any], byte_count: int) -> None:
        self._buffer = arrays.buffer_for(byte_count, self._buffer, self._borrowed)
        self._array = self._buffer[:byte_count].view(dtype).reshape(shape)

    @property
    def dtype(self) -> DataType:
        if self._array is None:
            return self._declared.dtype or DataType.NO_TYPE
        return DataType.of(self._array.dtype)

    def shape(self) -> list[int]:
        return list(self._stored().shape)

    def ndim(self) -> int:
        return self._stored().ndim

    def layout(self) -> str:
        return self._layout

    def set_layout(self, layout: str | None) -> None:
        self._layout = arrays.checked_layout(layout, self.ndim())

    def source_info(self) -> str:
        """The name of the file that this sample came from, or an empty string."""
        return self._source

    def get_property(self, name: str) -> str | None:
        """The "source_info" or "layout". None if the sample has no such property."""
        return {"source_info": self._source, "layout": self._layout}.get(name) or None

    def squeeze(self, dim: int | None = None) -> bool:
        """Drop one axis of extent 1, or all of them. Returns whether any was dropped."""
        shape = self.shape()
        chosen = range(len(shape)) if dim is None else [range(len(shape))[dim]]
        kept = [axis for axis, extent in enumerate(shape) if extent != 1 or axis not in chosen]
        labels = "".join(self._layout[axis] for axis in kept) if self._layout else ""
        self.resize([shape[axis] for axis in kept], layout=labels)
        return len(kept) < len(shape)

    def as_cpu(self) -> "Tensor":
        return self

    def data_ptr(self) -> int:
        return self._stored().ctypes.data

    def copy_to_external(self, ptr: Any) -> None:
        """Copy the bytes to an address, given as an integer or a `ctypes` pointer."""
        arrays.copy_to_address(self._stored(), ptr)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._stored(), dtype, copy=copy)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        # Arrays made from this must hold the memory, not the tensor, which may be resized.
        array = self._stored()
        return {**array.__array_interface__, "data": array.data}

    def __dlpack__(self, **options: Any) -> Any:
        return self._stored().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._stored().__dlpack_device__()

    def __repr__(self) -> str:
        if self._array is None:
            return f"Tensor({self._declared}, no storage)"
        return f"Tensor({TensorType.of(self._array, self._layout)},\n{self._array})"

    def _repr_html_(self) -> str | None:
        """For notebooks. A first axis labelled N counts samples."""
        from feedline._display.notebook import MOST_SAMPLES, samples_html

        if self._array is None:
            return None
        array, layout = self.as_cpu()._stored(), self._layout
        title = f"{type(self).__name__}: {TensorType.of(array, layout)}"
        if not layout.startswith("N"):
            return samples_html(title, [(array, layout, self._source)], 1)
        samples = [(np.asarray(each), layout[1:], "") for each in array[:MOST_SAMPLES]]
        return samples_html(title, samples, len(array))

    def _stored(self) -> np.ndarray:
        if self._array is None:
            raise RuntimeError(f"a {self._declared} has no storage until it is resized")
        return self._array


class TensorCPU(Tensor):
    """What `Tensor` makes. A tensor on a GPU is not one."""
