"""Tensors and batches as users have them."""

import ctypes
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from feedline._ir.tensor_type import ENCODED_TYPES, DataType, TensorType
from feedline._storage import batch as arrays
from feedline._storage.batch import Batch, Packed, allocate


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

    def reinterpret(self, new_type: DataType) -> None:
        """Read the same bytes as another element type of the same size."""
        self._array = self._stored().view(same_size(self.dtype, new_type))

    def as_cpu(self) -> "Tensor":
        return self

    def data_ptr(self) -> int:
        return self._stored().ctypes.data

    def copy_to_external(self, ptr: Any) -> None:
        """Copy the bytes to an address, given as an integer or a `ctypes` pointer."""
        ctypes.memmove(ptr, self.data_ptr(), self._stored().nbytes)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._stored(), dtype, copy=copy)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        # Arrays made from this must hold the memory, not the tensor, which may be resized.
        array = self._stored()
        if array.dtype.kind == "V":  # NumPy then calls `__array__`, which keeps bfloat16
            raise AttributeError(f"the array interface has no {self.dtype.label}")
        return {**array.__array_interface__, "data": array.data}

    def __buffer__(self, flags: int) -> memoryview:  # Python 3.12 and later ask for this
        return self.__array__().data

    def __bytes__(self) -> bytes:
        return self.__array__().tobytes()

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
        from feedline._display import MOST_SAMPLES, samples_html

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


class TensorList(Batch):
    """Samples of one element type, rank and layout, in one buffer or several.

    Make one from an array whose first axis is the batch, or from a list of arrays or tensors.
    It borrows their memory, unless `contiguous` has it copy a list's into one buffer.
    A batch of text or of objects gives those in place of arrays.
    """

    __slots__ = ("_borrowed", "_buffer")

    def __new__(cls, *_: Any, **__: Any) -> Any:
        return object.__new__(TensorListCPU if cls is TensorList else cls)

    def __init__(
        self,
        data: Any,
        layout: str | None = None,
        is_pinned: bool = False,
        *,
        contiguous: bool = False,
    ) -> None:
        if isinstance(data, TensorList):
            self.samples = data.as_cpu().samples
        elif isinstance(data, list | tuple) or arrays.holds_values(data):
            self.samples = matching([arrays.sample_array(sample) for sample in data])
        else:
            self.samples = with_batch_axis(arrays.host_array(data))
        self._label_as(data, layout)
        self._buffer: np.ndarray | None = None
        self._borrowed = True
        if contiguous and not isinstance(self.samples, np.ndarray):
            self._join()

    @classmethod
    def from_dlpack_list(
        cls, list_of_objects: Sequence[Any], layout: str | None = None, contiguous: bool = False
    ) -> "TensorList":
        """A batch of DLPack arrays or capsules."""
        return cls(list(list_of_objects), layout, contiguous=contiguous)

    def _join(self) -> None:
        """Copy the samples end to end, into memory of the batch's own."""
        flat, shapes = np.concatenate(list(self.samples), axis=None), self.shape()
        parts = np.split(flat, np.cumsum([math.prod(shape) for shape in shapes[:-1]], dtype=int))
        self.samples = [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
        self._buffer, self._borrowed = flat.view(arrays.BYTE), False

    def _label_as(self, data: Any, layout: str | None) -> None:
        """Take the names that a batch or tensors bring, and their layout unless one is given."""
        self.sources = None
        if isinstance(data, TensorList):
            self.sources, layout = data.sources, layout or data._layout
        elif isinstance(data, list | tuple) and all(isinstance(each, Tensor) for each in data):
            self.sources = [sample.source_info() for sample in data]
            layout = layout or data[0].layout()
        self._layout = arrays.checked_layout(layout, self.ndim())

    @classmethod
    def owning(cls, samples: Any, layout: str = "", sources: Sequence[str] | None = None) -> Any:
        """One of samples that are known to be sound."""
        owner = object.__new__(TensorListCPU if cls is TensorList else cls)
        Batch.__init__(owner, samples, layout, sources)
        owner._buffer, owner._borrowed = None, False
        return owner

    def like(self, samples: Any, layout: str = "", sources: Sequence[str] | None = None) -> Any:
        return self.owning(samples, layout, sources)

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
        self._layout, self.sources = labels, None

    def _reshaped(self, shapes: np.ndarray, dtype: np.dtype[Any]) -> None:
        def reuse(shape: tuple[int, ...], kind: np.dtype[Any]) -> np.ndarray:
            byte_count = int(np.prod(arrays.checked_shape(shape, kind))) * kind.itemsize
            self._buffer = arrays.buffer_for(byte_count, self._whole_buffer(), self._borrowed)
            return self._buffer[:byte_count].view(kind).reshape(shape)

        self.samples = allocate(reuse, shapes, dtype)

    def reinterpret(self, new_type: DataType) -> None:
        """Read the same bytes as another element type of the same size."""
        samples, dtype = self.samples, same_size(self.dtype, new_type)
        if isinstance(samples, Packed):
            self.samples = type(samples)(samples.buffer, samples.offsets, samples.shapes, dtype)
        elif isinstance(samples, np.ndarray):
            self.samples = samples.view(dtype)
        else:
            self.samples = [each.view(dtype) for each in samples]

    def reset(self) -> None:
        """Let go of all samples, and of their memory."""
        self.samples = self._no_samples()
        self._layout, self.sources, self._buffer, self._borrowed = "", None, None, False

    def _no_samples(self) -> Any:
        return np.empty(0, arrays.BYTE)

    def at(self, index: int) -> Any:
        """One sample: an array on the batch's memory, a `str` or an object."""
        sample = super().at(index)
        try:
            return arrays.sample_value(sample)
        except ValueError as error:
            raise ValueError(f"{self.source_of(index) or f'sample {index}'}: {error}") from None

    def as_array(self) -> np.ndarray:
        """The batch as one array, with no copy for a pipeline's output of numbers."""
        if self.dtype in ENCODED_TYPES:
            return np.fromiter(self, object, len(self))
        return super().as_array()

    def __getitem__(self, index: int) -> Any:
        return self.at(index) if self.dtype in ENCODED_TYPES else self._tensor(index)

    def _tensor(self, index: int) -> Tensor:
        tensor = Tensor(super().at(index), self._layout)
        tensor._source = self.source_of(index)
        return tensor

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def as_tensor(self) -> Tensor:
        return Tensor(super().as_array(), self._layout and f"N{self._layout}")

    def as_reshaped_tensor(self, shape: Sequence[int]) -> Tensor:
        """All elements, sample after sample, in this shape."""
        if self.is_dense_tensor():
            return Tensor(super().as_array().reshape(shape))
        return Tensor(np.concatenate(list(self.samples), axis=None).reshape(shape))

    def as_cpu(self) -> "TensorList":
        return self

    def data_ptr(self) -> int:
        """Where the samples lie end to end. If they are scattered, they are moved together."""
        if isinstance(self.samples, np.ndarray):
            return self.samples.ctypes.data
        spans = [(each.ctypes.data, each.nbytes) for each in self.samples if each.size]
        if any(sum(before) != after[0] for before, after in itertools.pairwise(spans)):
            self._join()
            return self.data_ptr()
        return spans[0][0] if spans else 0

    def copy_to_external(self, ptr: Any) -> None:
        """Copy all samples, end to end, to an address."""
        self.as_reshaped_tensor([-1]).copy_to_external(ptr)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.as_array(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.as_array().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return super().at(0).__dlpack_device__()

    def __repr__(self) -> str:
        described = f"{self.dtype.label}, layout={self._layout!r}, shapes={self.shape()}"
        return f"{type(self).__name__}({len(self)} samples, {described})"

    def __str__(self) -> str:
        """With the values, as far as NumPy's print options show them."""
        on_host = self.as_cpu()
        samples = np.fromiter(map(on_host.at, range(len(self))), object, len(self))
        values = np.array2string(samples, separator=",\n ", threshold=6, formatter={"all": str})
        return f"{self!r}\n{values}"

    def _repr_html_(self) -> str:
        """For notebooks."""
        from feedline._display import MOST_SAMPLES, samples_html

        tensors = [self._tensor(index).as_cpu() for index in range(min(len(self), MOST_SAMPLES))]
        samples = [(each._stored(), self._layout, each.source_info()) for each in tensors]
        title = f"{type(self).__name__}: {len(self)} samples of {self.dtype.label} {self._layout}"
        return samples_html(title.rstrip(), samples, len(self))

    def _whole_buffer(self) -> np.ndarray | None:
        if self._buffer is not None:
            return self._buffer
        if isinstance(self.samples, list):
            return np.empty(0, arrays.BYTE) if self._borrowed else None
        return self.samples.buffer if isinstance(self.samples, Packed) else self.samples


class TensorListCPU(TensorList):
    """What `TensorList` makes. A batch on a GPU is not one."""

    __slots__ = ()


def same_size(old: DataType, new: DataType) -> np.dtype[Any]:
    if old.numpy.itemsize != new.numpy.itemsize:
        raise ValueError(f"{old.label} can't be read as {new.label}, as their sizes differ")
    return new.numpy


def with_batch_axis(dense: Any) -> Any:
    if dense.ndim == 0:
        raise ValueError("a batch needs an axis that counts its samples")
    return dense


def matching(samples: list[Any]) -> list[Any]:
    if not samples:
        raise ValueError("a batch needs at least one sample")
    first = samples[0]
    for index, sample in enumerate(samples):
        if (sample.dtype, sample.ndim) != (first.dtype, first.ndim):
            raise TypeError(
                f"sample {index} is {DataType.of(sample.dtype).label} with {sample.ndim} axes, "
                f"but sample 0 is {DataType.of(first.dtype).label} with {first.ndim}"
            )
    return samples


def for_steps(batch: TensorList) -> Batch:
    """Steps need the bytes of text and objects, where a `TensorList` would give the values."""
    is_encoded = isinstance(batch, TensorListCPU) and batch.dtype in ENCODED_TYPES
    return Batch(batch.samples, batch.layout(), batch.sources) if is_encoded else batch


def for_users(batch: Batch) -> TensorList:
    if isinstance(batch, TensorList):
        return batch
    return TensorList.owning(batch.samples, batch.layout(), batch.sources)
