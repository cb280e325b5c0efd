"""A batch's memory as steps see it: dense, packed in one buffer, or scattered."""

import ctypes
import json
import math
import operator
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, overload

import numpy as np

from feedline._ir.tensor_type import ENCODED_TYPES, DataType
from feedline._native import recording

BYTE = np.dtype(np.uint8)


class _Exporter:
    """NumPy imports from objects that make capsules, and not from capsules."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # the CPU; NumPy refuses a capsule that says otherwise


def from_capsule(value: Any) -> Any:
    """A DLPack capsule as an array. Any other value is given back."""
    return np.from_dlpack(_Exporter(value)) if type(value).__name__ == "PyCapsule" else value


def host_array(data: Any) -> np.ndarray:
    """A dense row-major array of any array-like object, without a copy where it is one."""
    if hasattr(data, "detach"):  # PyTorch does not export a tensor that records gradients
        data = data.detach().cpu()
        if str(data.dtype) == "torch.bfloat16":  # nor one of a type that NumPy lacks
            data = data.view(sys.modules["torch"].int16).numpy().view(DataType.BFLOAT16.numpy)
    elif hasattr(data, "as_cpu"):
        data = data.as_cpu()
    only_dlpack = hasattr(data, "__dlpack__") and not hasattr(data, "__array__")
    array = np.from_dlpack(data) if only_dlpack else np.asarray(from_capsule(data))
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    DataType.of(native)
    return np.asarray(array, native, order="C")


def sample_array(value: Any) -> np.ndarray:
    """One Python value as a sample. An array is not copied.

    `bytes` give uint8 and a `str` gives STRING. A dictionary, None, and a list that makes no array
    of numbers give PYTHON_OBJECT. Anything else must be array-like, or it is a TypeError.
    """
    if isinstance(value, np.ndarray) and value.ndim == 0 and value.dtype.kind in "OSTU":
        value = value.item()
    if isinstance(value, bytes):
        return np.frombuffer(bytearray(value), BYTE)
    if isinstance(value, str):
        return np.frombuffer(bytearray(value, "utf-8", "surrogateescape"), DataType.STRING.numpy)
    if isinstance(value, list | tuple):
        with suppress(TypeError, ValueError):
            if DataType.of((array := host_array(value)).dtype) not in ENCODED_TYPES:
                return array
    elif not (value is None or isinstance(value, dict)):
        return host_array(value)
    text = json.dumps(value, default=_number_in_json)
    return np.frombuffer(bytearray(text, "ascii"), DataType.PYTHON_OBJECT.numpy)


def _number_in_json(value: Any) -> Any:
    if getattr(value, "ndim", None) == 0:
        return value.item()
    raise TypeError(f"an object is kept as JSON, so it can't hold a {type(value).__name__}")


def sample_value(sample: np.ndarray) -> Any:
    """What users get for a sample: the text, the object, or else the array itself."""
    if sample.dtype == DataType.STRING.numpy:
        return sample.tobytes().decode(errors="surrogateescape")
    if sample.dtype != DataType.PYTHON_OBJECT.numpy:
        return sample
    try:
        return json.loads(sample.tobytes()) if sample.size else None  # as for a missing member
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the sample is not JSON: {error}") from None


def holds_values(data: Any) -> bool:
    """Whether this is an array of strings or objects, each of which is a sample."""
    return isinstance(data, np.ndarray) and data.ndim == 1 and data.dtype.kind in "OSTU"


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


class Packed(Sequence[np.ndarray]):
    """Samples of different shapes in one byte buffer. No array exists until one is asked for."""

    def __init__(
        self,
        buffer: Any,
        offsets: np.ndarray,
        shapes: np.ndarray,
        dtype: np.dtype[Any],
        addresses: np.ndarray | None = None,
    ) -> None:
        self.buffer, self.offsets, self.shapes, self.dtype = buffer, offsets, shapes, dtype
        self.addresses = addresses  # if its maker happens to know them

    def __len__(self) -> int:
        return len(self.offsets)

    @overload
    def __getitem__(self, index: int) -> np.ndarray: ...
    @overload
    def __getitem__(self, index: slice) -> "Packed": ...
    def __getitem__(self, index: int | slice) -> "np.ndarray | Packed":
        if isinstance(index, slice):
            return self.select(index)
        return self._sample(index)

    def select(self, rows: slice | np.ndarray) -> "Packed":
        return type(self)(self.buffer, self.offsets[rows], self.shapes[rows], self.dtype)

    def span(self) -> tuple[int, int]:
        """The bytes of the buffer from the first sample's start to the last one's end."""
        ends = self.offsets + self.shapes.prod(axis=1) * self.dtype.itemsize
        return int(self.offsets.min()), int(ends.max())

    def _sample(self, index: int) -> Any:
        shape = tuple(self.shapes[index].tolist())
        return np.ndarray(shape, self.dtype, self.buffer, int(self.offsets[index]))

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.__getitem__, range(len(self)))


class Pending(Packed):
    """Samples whose shapes are known, but which are yet to be computed."""

    def __init__(self, shapes: np.ndarray, dtype: np.dtype[Any]) -> None:
        super().__init__(None, shapes, shapes, dtype)

    def _sample(self, index: int) -> Any:
        raise ValueError("the samples are not computed yet")


Samples = np.ndarray | Packed | list[np.ndarray]
"""Dense row-major samples of one element type and rank. An array's first axis is the batch."""


def shapes_of(samples: Samples) -> np.ndarray:
    """An int64 table with a row for each sample."""
    if isinstance(samples, Packed):
        return samples.shapes
    if isinstance(samples, np.ndarray):
        return np.array([samples.shape[1:]], np.int64).repeat(len(samples), 0)
    return np.array([sample.shape for sample in samples], np.int64)


def packed(samples: Any) -> Packed:
    """Samples that are in one buffer, dense or not."""
    if isinstance(samples, Packed):
        return samples
    offsets = np.arange(len(samples), dtype=np.int64) * samples[:1].nbytes
    return Packed(samples.reshape(-1).view(BYTE), offsets, shapes_of(samples), samples.dtype)


def addresses_of(samples: Samples) -> np.ndarray:
    """Where each sample starts, for kernels. The addresses last as long as the samples."""
    if isinstance(samples, Packed) and samples.addresses is not None:
        return samples.addresses
    recording.give_up()
    if isinstance(samples, Packed):
        return samples.offsets + samples.buffer.ctypes.data
    if isinstance(samples, np.ndarray):
        return np.arange(len(samples), dtype=np.int64) * samples.strides[0] + samples.ctypes.data
    if not all(issubclass(kind, np.ndarray) for kind in set(map(type, samples))):
        raise TypeError("only arrays have addresses")
    # An array's first field is its address. `ctypes.data` would run Python for each sample.
    fields = map(ctypes.c_int64.from_address, map(object.__basicsize__.__add__, map(id, samples)))
    return np.frombuffer(bytearray().join(fields), np.int64)


def allocate(empty: Any, shapes: np.ndarray, dtype: np.dtype[Any]) -> Samples:
    """Storage from `empty(shape, dtype)` for samples of these shapes: dense if they are equal."""
    rows = shapes.tolist()
    if rows.count(rows[0]) == len(rows):
        return empty((len(rows), *rows[0]), dtype)
    sizes = shapes.prod(axis=1) * dtype.itemsize
    return Packed(empty((int(sizes.sum()),), BYTE), sizes.cumsum() - sizes, shapes, dtype)


def copied(empty: Any, samples: Samples) -> Samples:
    """A copy in one buffer from `empty(shape, dtype)`."""
    copy = allocate(empty, shapes_of(samples), samples[0].dtype)
    if isinstance(samples, np.ndarray):
        np.copyto(np.asarray(copy), samples)
    elif isinstance(copy, np.ndarray):
        np.stack(list(samples), out=copy)
    else:
        for place, sample in zip(copy, samples, strict=True):
            place[...] = sample
    return copy


class Batch:
    """What steps take and give: samples of one element type, rank and layout, and their names."""

    __slots__ = ("_layout", "samples", "sources")

    def __init__(
        self, samples: Samples, layout: str = "", sources: Sequence[str] | None = None
    ) -> None:
        self.samples, self._layout, self.sources = samples, layout, sources

    def like(self, samples: Any, layout: str = "", sources: Sequence[str] | None = None) -> Any:
        """Another batch on the same device."""
        return Batch(samples, layout, sources)

    def shapes(self) -> np.ndarray:
        return shapes_of(self.samples)

    def __len__(self) -> int:
        return len(self.samples)

    def at(self, index: int) -> np.ndarray:
        """One sample as an array on the batch's memory."""
        index = operator.index(index)
        if isinstance(self.samples, np.ndarray):
            return self.samples[index, ...]
        return self.samples[index]

    @property
    def dtype(self) -> DataType:
        samples = self.samples
        return DataType.of(samples[0].dtype if isinstance(samples, list) else samples.dtype)

    def shape(self) -> list[tuple[int, ...]]:
        if isinstance(self.samples, list):
            return [sample.shape for sample in self.samples]
        return list(map(tuple, shapes_of(self.samples).tolist()))

    def ndim(self) -> int:
        samples = self.samples
        if isinstance(samples, Packed):
            return samples.shapes.shape[1]
        return samples.ndim - 1 if isinstance(samples, np.ndarray) else samples[0].ndim

    def layout(self) -> str:
        return self._layout

    def set_layout(self, layout: str | None) -> None:
        self._layout = checked_layout(layout, self.ndim())

    def is_dense_tensor(self) -> bool:
        """Whether all samples have one shape."""
        samples = self.samples
        if isinstance(samples, np.ndarray):
            return True
        if isinstance(samples, Packed):
            rows = samples.shapes.tolist()
            return rows.count(rows[0]) == len(rows)
        return samples[0].shape == samples[-1].shape and len(set(self.shape())) == 1

    def as_array(self) -> np.ndarray:
        """The batch as one array. A pipeline's output needs no copy for this."""
        if isinstance(self.samples, np.ndarray):
            return self.samples.view()
        if not self.is_dense_tensor():
            raise self._ragged()
        return np.array(list(self.samples))

    def source_of(self, index: int) -> str:
        return "" if self.sources is None else self.sources[index]

    def _ragged(self) -> RuntimeError:
        first, other = list(dict.fromkeys(self.shape()))[:2]
        return RuntimeError(f"samples of shapes {first} and {other} do not make one tensor")
