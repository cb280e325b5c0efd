"""Tensors and batches, and the call of an operator on them."""

import builtins
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from feedline._frontend import eager
from feedline._frontend.calls import call
from feedline._frontend.constants import NewAxis, constant_array, truncated, written_index
from feedline._ir.tensor_type import DataType
from feedline._ops.context import Tick
from feedline._storage import tensors as stored
from feedline._storage.batch import checked_layout, host_array
from feedline._storage.tensors import TensorList
from feedline.data_node import DataNode, _applied
from feedline.experimental.dynamic._types import Device, DType, place_on, type_id

_BINARY = "add sub mul truediv floordiv mod pow and or xor lshift rshift"


class _Operand:
    """What tensors and batches share."""

    device = Device.CPU
    _layout: str

    @property
    def layout(self) -> str | None:
        return self._layout or None

    def to_device(self, device: Any, force_copy: bool = False) -> Any:
        return type(self)(self, device=device, copy=force_copy)  # type: ignore[call-arg]

    def cpu(self) -> Any:
        return self

    def gpu(self, index: int | None = None) -> Any:
        return self.to_device(Device("gpu", index))

    def evaluate(self) -> Any:
        """Every value is computed when it is made."""
        return self


class Tensor(_Operand):
    """One sample. It borrows the memory of an array unless `copy` is set."""

    def __init__(
        self,
        data: Any = None,
        dtype: Any = None,
        device: Any = None,
        layout: str | None = None,
        batch: Any = None,
        index_in_batch: int | None = None,
        invocation_result: None = None,
        copy: bool = False,
    ) -> None:
        place_on(device)
        if batch is not None:
            data = batch.select(index_in_batch)
        if data is None or invocation_result is not None:
            raise ValueError("a tensor needs 'data', or a 'batch' and an index in it")
        self._source = ""
        if isinstance(data, Tensor | stored.Tensor):
            layout, self._source = layout or data._layout, data._source
        array = _array_of(data, dtype)
        self._array: np.ndarray = array.copy() if copy else array
        self._layout = checked_layout(layout, array.ndim)

    ndim = property(lambda self: self._array.ndim)
    shape = property(lambda self: self._array.shape)
    size = property(lambda self: self._array.size)
    nbytes = property(lambda self: self._array.nbytes)
    itemsize = property(lambda self: self._array.itemsize)
    dtype = property(lambda self: DType.from_fw_type(self._array.dtype))

    def item(self) -> Any:
        return self._array.item()

    def torch(self, copy: bool = False) -> Any:
        import torch

        return torch.from_numpy(self._array.copy() if copy else self._array)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._array, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def __bool__(self) -> bool:
        return bool(self._array)

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __getitem__(self, index: Any) -> Any:
        return _subscript(self, index)

    def __iter__(self) -> Iterator["Tensor"]:
        return (Tensor(np.asarray(row), layout=self._layout[1:]) for row in self._array)

    def __repr__(self) -> str:
        return f"Tensor({self._array}, dtype={self.dtype}, layout={self.layout!r})"

    def _repeated(self, count: int) -> TensorList:
        return TensorList.owning([self._array] * count, self._layout, [self._source] * count)


class Batch(_Operand):
    """Samples of one element type, rank and layout, whose shapes may differ."""

    __array_ufunc__ = None  # so that `array + batch` comes here, and not to NumPy

    def __init__(
        self,
        tensors: Any = None,
        dtype: Any = None,
        device: Any = None,
        layout: str | None = None,
        invocation_result: None = None,
        copy: bool = False,
    ) -> None:
        place_on(device)
        if tensors is None or invocation_result is not None:
            raise ValueError("a batch needs 'tensors'")
        if isinstance(tensors, TensorList):
            tensors = Batch._of(tensors.as_cpu())
        elif hasattr(tensors, "__dlpack__"):
            tensors, dtype, copy = Tensor(tensors, dtype, copy=copy), None, False
        elif dtype is None:
            tensors = list(tensors)
            if all(isinstance(each, int | float | list | tuple) for each in tensors):
                kinds = {Tensor(each)._array.dtype.kind for each in tensors}
                dtype = DataType.FLOAT if "f" in kinds and len(kinds) > 1 else None
        samples = [Tensor(each, dtype, None, layout, copy=copy) for each in tensors]
        arrays: Any = stored.matching([each._array for each in samples])
        if isinstance(tensors, Tensor) and tensors._array.flags.c_contiguous:
            arrays = tensors._array
        self._layout = samples[0]._layout
        self._list = TensorList.owning(arrays, self._layout, [each._source for each in samples])

    @staticmethod
    def _of(samples: TensorList) -> "Batch":
        made = object.__new__(Batch)
        made._list, made._layout = samples, samples.layout()
        return made

    @staticmethod
    def broadcast(sample: Any, batch_size: int, device: Any = None, dtype: Any = None) -> "Batch":
        return Batch([Tensor(sample, dtype, device)] * batch_size)

    ndim = property(lambda self: self._list.ndim())
    shape = property(lambda self: self._list.shape())
    batch_size = property(lambda self: len(self._list))
    dtype = property(lambda self: DType.from_type_id(self._list.dtype))
    tensors = property(lambda self: _Samples(self))

    @property
    def slice(self) -> "_Slicer":
        """`batch.slice[...]` indexes each sample. A number in the index may be a batch."""
        return _Slicer(self)

    def select(self, sample_range: Any) -> Any:
        """A tensor for a number, and a batch for a slice or a list."""
        if isinstance(sample_range, builtins.slice):
            sample_range = range(self.batch_size)[sample_range]
        if isinstance(sample_range, Sequence):
            return Batch(map(self.select, sample_range))
        return Tensor(self._list._tensor(int(sample_range)))

    def torch(self, copy: bool | None = None, pad: bool = False) -> Any:
        is_one_array = isinstance(self._list.samples, np.ndarray)
        if copy is False and not is_one_array:
            raise ValueError("the samples are not in one array, so they must be copied")
        return as_tensor(self, pad=pad).torch(bool(copy) and is_one_array)

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.select, range(self.batch_size))

    def __bool__(self) -> bool:
        raise TypeError("a batch has no one truth value; test its samples")

    def __repr__(self) -> str:
        return f"Batch(shape={self.shape}, dtype={self.dtype}, layout={self.layout!r})"


class _Samples(list[Tensor]):
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice | Sequence):
            numbers = range(len(self))[index] if isinstance(index, slice) else index
            return _Samples(map(super().__getitem__, numbers))
        return super().__getitem__(index)

    select = __getitem__

    def tolist(self) -> list[Tensor]:
        return list(self)

    def as_batch(self, copy: bool = False) -> Batch:
        return Batch(self, copy=copy)


class _Slicer:
    def __init__(self, batch: Batch) -> None:
        self._batch = batch

    def __getitem__(self, index: Any) -> Any:
        return _subscript(self._batch, index)


def tensor(
    data: Any, dtype: Any = None, device: Any = None, layout: str | None = None, pad: bool = False
) -> Tensor:
    """A copy of an array, or of a batch's samples along a new first axis."""
    return Tensor(as_tensor(data, dtype, device, layout, pad), copy=True)


def as_tensor(
    data: Any, dtype: Any = None, device: Any = None, layout: str | None = None, pad: bool = False
) -> Tensor:
    """`tensor`, with no copy where none is needed. `pad` fills smaller samples up with zeros."""
    if isinstance(data, Batch):
        if not data._list.is_dense_tensor():
            if not pad:
                raise ValueError("the samples differ in shape; pass `pad=True`")
            data = apply("pad", [data], {})
        data = data._list.as_tensor()
    return Tensor(data, dtype, device, layout)


def batch(tensors: Any, dtype: Any = None, device: Any = None, layout: str | None = None) -> Batch:
    """A copy of a list of samples, or of an array whose first axis counts them."""
    return Batch(tensors, dtype, device, layout, copy=True)


def as_batch(
    tensors: Any, dtype: Any = None, device: Any = None, layout: str | None = None
) -> Batch:
    """`batch`, with no copy where none is needed."""
    return Batch(tensors, dtype, device, layout)


def _array_of(data: Any, dtype: Any) -> np.ndarray:
    element = None if dtype is None else type_id(dtype)
    if isinstance(data, str | bytes | os.PathLike):
        data = np.frombuffer(bytearray(os.fsencode(data)), np.uint8)
    if not (hasattr(data, "__array__") or hasattr(data, "__dlpack__")):
        return constant_array(truncated(data, element), element)
    array = host_array(data)
    return (
        array if element is None or array.dtype == element.numpy else constant_array(array, element)
    )


def apply(
    op: str,
    inputs: Sequence[Any],
    arguments: Mapping[str, Any],
    batch_size: int | None = None,
    draws: tuple[int, int] = (0, 0),
    define: eager.Define = call,
) -> Any:
    """Batches if any operand is one or `batch_size` is given, and otherwise tensors."""
    sizes = {x.batch_size for x in (*inputs, *arguments.values()) if isinstance(x, Batch)}
    sizes |= set() if batch_size is None else {batch_size}
    if len(sizes) > 1 or min(sizes, default=1) < 1:
        raise ValueError(f"{op} needs one positive batch size, not {sorted(sizes)}")
    size = min(sizes, default=1)

    def operand(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value._repeated(size)
        return value._list if isinstance(value, Batch) else value

    named = {name: operand(value) for name, value in arguments.items()}
    results = eager.run(op, list(map(operand, inputs)), named, Tick(*draws, size), define)
    made = [Batch._of(each) if sizes else Tensor(each._tensor(0)) for each in results]
    return made[0] if len(made) == 1 else tuple(made)


def as_input(value: Any) -> Any:
    if isinstance(value, TensorList):
        return Batch(value)
    return value if value is None or isinstance(value, _Operand) else Tensor(value)


def _node_method(name: str, inputs: Sequence[Any], _: Any) -> Any:
    return getattr(DataNode, name)(*inputs)


def _arithmetic(name: str) -> Any:
    def method(*operands: Any) -> Any:
        # A bare number stays one, so that it takes part in promotion as it does in a pipeline.
        inputs = [x if type(x) in (bool, int, float) else as_input(x) for x in operands]
        if any(each is None for each in inputs):
            return NotImplemented
        return apply(name, inputs, {}, define=_node_method)

    return method


_REFLECTED = " ".join(f"r{name}" for name in _BINARY.split())
for _name in f"{_BINARY} {_REFLECTED} eq ne lt le gt ge neg pos abs invert".split():
    setattr(_Operand, f"__{_name}__", _arithmetic(f"__{_name}__"))


def _subscript(value: Tensor | Batch, index: Any) -> Any:
    items = index if isinstance(index, tuple) else (index,)
    for axis, item in enumerate(items):
        if isinstance(value, Batch) or item is ... or isinstance(item, NewAxis):
            break
        if isinstance(item, int) and not -(extent := value.shape[axis]) <= item < extent:
            raise IndexError(f"index {item} is outside axis {axis} of extent {extent}")
    entries, numbers = written_index(tuple(map(_with_tensors, items)), _Operand)
    return apply("indexing", [value, *numbers], {"entries": entries}, define=_node_subscript)


def _with_tensors(item: Any) -> Any:
    """As tensors, other numbers need no other program."""
    if isinstance(item, slice):
        return slice(*map(as_input, (item.start, item.stop, item.step)))
    return item if item is ... or isinstance(item, NewAxis) else as_input(item)


def _node_subscript(title: str, inputs: Sequence[Any], arguments: Mapping[str, Any]) -> DataNode:
    return _applied("subscript", title, inputs, **arguments)
