"""The one batch type."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from feedline._ir.element_type import DataType
from feedline._storage import arrays
from feedline._storage.batch import Packed, Samples, allocate, shapes_of
from feedline._storage.tensor import Tensor


class TensorList:
    """Samples of one element type, rank and layout, in one buffer or several.

    Make one from an array whose first axis is the batch, or from a list of arrays or tensors.
    It borrows their memory.
    """

    __slots__ = ("_borrowed", "_buffer", "_layout", "_samples", "_sources")

    def __new__(cls, *_: Any, **__: Any) -> Any:
        return object.__new__(TensorListCPU if cls is TensorList else cls)

    def __init__(self, data: Any, layout: str | None = None, is_pinned: bool = False) -> None:
        self._sources: Sequence[str] | None = None
        if isinstance(data, TensorList):
            self._samples: Samples = data.as_cpu()._samples
            self._sources, layout = data._sources, layout or data._layout
        elif isinstance(data, list | tuple):
            self._samples = matching([arrays.host_array(sample) for sample in data])
            if all(isinstance(sample, Tensor) for sample in data):
                self._sources = [sample.source_info() for sample in data]
                layout = layout or data[0].layout()
        else:
            self._samples = arrays.host_array(data)
            if self._samples.ndim == 0:
                raise ValueError("a batch needs an axis that counts its samples")
        self._layout: str = arrays.checked_layout(layout, self.ndim())
        self._buffer: np.ndarray | None = None
        self._borrowed = True

    @classmethod
    def _of(
        cls, samples: Samples, layout: str = "", sources: Sequence[str] | None = None
    ) -> "TensorList":
        """A batch that owns samples which are known to be sound."""
        batch = object.__new__(TensorListCPU if cls is TensorList else cls)
        batch._samples, batch._layout, batch._sources = samples, layout, sources
        batch._buffer, batch._borrowed = None, False
        return batch

    @classmethod
    def broadcast(cls, tensor: Tensor, num_samples: int) -> "TensorList":
        """A batch in which every sample is this tensor."""
        return cls([tensor] * num_samples)

    def resize(
        self,
        shapes: Iterable[Iterable[int]],
        dtype: DataType | None = None,
        layout: str | None = None,
    ) -> None:
        """Take a new shape for each sample, by the rules of `Tensor.resize`."""
        element = (dtype or self.dtype).numpy
        extents = [arrays.checked_shape(shape, element) for shape in shapes]
        if len({len(shape) for shape in extents}) != 1:
            raise ValueError("a batch needs at least one sample, and samples of one rank")
        labels = arrays.layout_after_resize(self._layout, layout, len(extents[0]))
        self._reshaped(np.array(extents, np.int64), element)
        self._layout, self._sources = labels, None

    def _reshaped(self, shapes: np.ndarray, dtype: np.dtype[Any]) -> None:
        def reuse(shape: tuple[int, ...], kind: np.dtype[Any]) -> np.ndarray:
            byte_count = int(np.prod(arrays.checked_shape(shape, kind))) * kind.itemsize
            self._buffer = arrays.buffer_for(byte_count, self._whole_buffer(), self._borrowed)
            return self._buffer[:byte_count].view(kind).reshape(shape)

        self._samples = allocate(reuse, shapes, dtype)

    def __len__(self) -> int:
        return len(self._samples)

    def at(self, index: int) -> np.ndarray:
        """One sample as an array on the batch's memory."""
        index = operator.index(index)
        if isinstance(self._samples, np.ndarray):
            return self._samples[index, ...]
        return self._samples[index]

    def __getitem__(self, index: int) -> Tensor:
        tensor = Tensor(self.at(index), self._layout)
        tensor._source = self._source_of(index)
        return tensor

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    @property
    def dtype(self) -> DataType:
        samples = self._samples
        return DataType.of(samples[0].dtype if isinstance(samples, list) else samples.dtype)

    def shape(self) -> list[tuple[int, ...]]:
        if isinstance(self._samples, list):
            return [sample.shape for sample in self._samples]
        return list(map(tuple, shapes_of(self._samples).tolist()))

    def ndim(self) -> int:
        samples = self._samples
        if isinstance(samples, Packed):
            return samples.shapes.shape[1]
        return samples.ndim - 1 if isinstance(samples, np.ndarray) else samples[0].ndim

    def layout(self) -> str:
        return self._layout

    def set_layout(self, layout: str | None) -> None:
        self._layout = arrays.checked_layout(layout, self.ndim())

    def is_dense_tensor(self) -> bool:
        """Whether all samples have one shape."""
        samples = self._samples
        if isinstance(samples, np.ndarray):
            return True
        if isinstance(samples, Packed):
            rows = samples.shapes.tolist()
            return rows.count(rows[0]) == len(rows)
        return samples[0].shape == samples[-1].shape and len(set(self.shape())) == 1

    def as_array(self) -> np.ndarray:
        """The batch as one array. A pipeline's output needs no copy for this."""
        if isinstance(self._samples, np.ndarray):
            return self._samples.view()
        if not self.is_dense_tensor():
            raise self._ragged()
        return np.array(list(self._samples))

    def as_tensor(self) -> Tensor:
        return Tensor(self.as_array(), self._layout and f"N{self._layout}")

    def as_reshaped_tensor(self, shape: Sequence[int]) -> Tensor:
        """All elements, sample after sample, in this shape."""
        if self.is_dense_tensor():
            return Tensor(self.as_array().reshape(shape))
        return Tensor(np.concatenate(list(self._samples), axis=None).reshape(shape))

    def as_cpu(self) -> "TensorList":
        return self

    def data_ptr(self) -> int:
        if not isinstance(self._samples, np.ndarray):
            raise RuntimeError("the samples are not in one dense buffer")
        return self._samples.ctypes.data

    def copy_to_external(self, ptr: Any) -> None:
        """Copy all samples, end to end, to an address."""
        self.as_reshaped_tensor([-1]).copy_to_external(ptr)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.as_array(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.as_array().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.at(0).__dlpack_device__()

    def __repr__(self) -> str:
        described = f"{self.dtype.numpy}, layout={self._layout!r}, shapes={self.shape()}"
        return f"{type(self).__name__}({len(self)} samples, {described})"

    def _repr_html_(self) -> str:
        """For notebooks."""
        from feedline._display.notebook import MOST_SAMPLES, samples_html

        tensors = [self[index].as_cpu() for index in range(min(len(self), MOST_SAMPLES))]
        samples = [(each._stored(), self._layout, each.source_info()) for each in tensors]
        title = f"{type(self).__name__}: {len(self)} samples of {self.dtype.numpy} {self._layout}"
        return samples_html(title.rstrip(), samples, len(self))

    def _ragged(self) -> RuntimeError:
        first, other = list(dict.fromkeys(self.shape()))[:2]
        return RuntimeError(f"samples of shapes {first} and {other} do not make one tensor")

    def _source_of(self, index: int) -> str:
        return "" if self._sources is None else self._sources[index]

    def _whole_buffer(self) -> np.ndarray | None:
        if self._buffer is not None:
            return self._buffer
        if isinstance(self._samples, list):
            return np.empty(0, arrays.BYTE) if self._borrowed else None
        return self._samples.buffer if isinstance(self._samples, Packed) else self._samples


class TensorListCPU(TensorList):
    """What `TensorList` makes. A batch on a GPU is not one."""

    __slots__ = ()


def matching(samples: list[Any]) -> list[Any]:
    if not samples:
        raise ValueError("a batch needs at least one sample")
    first = samples[0]
    for index, sample in enumerate(samples):
        if (sample.dtype, sample.ndim) != (first.dtype, first.ndim):
            raise TypeError(
                f"sample {index} is {sample.dtype} with {sample.ndim} axes, "
                f"but sample 0 is {first.dtype} with {first.ndim}"
            )
    return samples
