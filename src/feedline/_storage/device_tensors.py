"""Tensors and batches on a GPU, and arrays that other libraries keep there.

Each call waits for its work. So what a tensor holds is complete, and any stream may read it.
"""

import ctypes
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from feedline._devices.interface import DEFAULT_STREAM, Device, DeviceArray
from feedline._ir.tensor_type import DataType
from feedline._storage.batch import BYTE, Samples, copied
from feedline._storage.device_batch import DeviceSamples, DeviceWork, end_to_end
from feedline._storage.gpu import Gpu, lend, required_device, users_gpu
from feedline._storage.tensors import Tensor, TensorList, matching, same_size, with_batch_axis

_DLPACK_CUDA = 2


def is_on_gpu(data: Any) -> bool:
    """Whether this is a GPU array, or a list that starts with one."""
    if isinstance(data, list | tuple):
        return bool(data) and is_on_gpu(data[0])
    if isinstance(data, np.ndarray):
        return False
    if hasattr(data, "is_cuda"):  # PyTorch
        return bool(data.is_cuda)
    return hasattr(data, "__cuda_array_interface__") or _dlpack_device(data)[0] == _DLPACK_CUDA


def joined(gpu: Gpu, arrays: Sequence[DeviceArray]) -> DeviceSamples:
    """A copy of arrays of one type and rank, as a batch."""
    with DeviceWork(gpu) as work:
        shapes = np.array([each.shape for each in arrays], np.int64)
        batch = work.allocate(shapes, arrays[0].dtype)
        for index, array in enumerate(arrays):
            work.copy(batch._sample(index), array)
    return batch


def duplicated(gpu: Gpu, samples: DeviceSamples) -> DeviceSamples:
    dense = samples.dense()
    if dense is None:
        return joined(gpu, [samples._sample(index) for index in range(len(samples))])
    return DeviceSamples.of(joined(gpu, [dense])._sample(0))


def downloaded(samples: DeviceSamples) -> Samples:
    """A copy in ordinary memory, as users may keep any number of them."""
    device = samples.buffer.device
    await_users_work(samples.buffer)
    with DeviceWork(users_gpu(device)) as work:
        pinned = work.download(samples)
    return copied(np.empty, pinned)


def await_users_work(array: DeviceArray) -> None:
    for stream in list(getattr(array.owner, "streams", ())):
        array.device.record_on(stream).wait()


def buffer_for(byte_count: int, current: DeviceArray, borrows: bool) -> DeviceArray:
    """The current bytes if they are enough, and otherwise new ones."""
    if byte_count <= current.nbytes:
        return current.part(0, (current.nbytes,), BYTE)
    if borrows:
        raise ValueError(f"a borrowed buffer of {current.nbytes} bytes can't grow to {byte_count}")
    return users_gpu(current.device).empty((byte_count,), BYTE)


def stream_handle(stream: Any) -> int:
    """The number of a stream of PyTorch's, CuPy's or Numba's. None is the default stream."""
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    for name in ("cuda_stream", "ptr", "handle", "value"):
        stream = getattr(stream, name, stream)
    return max(int(stream or 0), DEFAULT_STREAM)


def _dlpack_device(data: Any) -> tuple[int, int | None]:
    return data.__dlpack_device__() if hasattr(data, "__dlpack_device__") else (0, None)


class _OnGpu:
    __slots__ = ()
    _stored: Callable[..., Any]

    def data_ptr(self) -> int:
        lend(array := self._stored())
        return array.address

    @property
    def stream(self) -> None:
        """The data is complete, so there is no stream to wait for."""

    def _as_int16(self) -> "TensorGPU":
        """The bits of bfloat16, which CuPy can't export."""
        array = self._stored()
        return TensorGPU(array.part(0, array.shape, np.dtype(np.int16)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError("the data is on a GPU; call `as_cpu()` first")

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        lend(array := self._stored())
        return {**array.described(), "stream": None}

    def __dlpack__(self, stream: Any = None, **options: Any) -> Any:
        """The data is complete, so the consumer's stream has nothing to wait for."""
        lend(array := self._stored(), stream_handle(stream))
        return array.device.export(array, **options)


class TensorGPU(_OnGpu, Tensor):
    """Made from any array with DLPack or `__cuda_array_interface__`, it borrows that memory."""

    def __init__(self, data: Any, layout: str | None = None, device_id: int | None = None) -> None:
        self._adopt(_array_of(data, None if device_id == -1 else device_id), layout)

    def _reshaped(self, shape: tuple[int, ...], dtype: np.dtype[Any], byte_count: int) -> None:
        self._buffer = buffer_for(byte_count, self._buffer, self._borrowed)
        self._array = self._buffer.part(0, shape, dtype)

    def reinterpret(self, new_type: DataType) -> None:
        self._array = self._array.part(0, self._array.shape, same_size(self.dtype, new_type))

    def device_id(self) -> int:
        return self._array.device.index

    def as_cpu(self) -> Tensor:
        array = self._array
        batch = DeviceSamples.of(array.part(0, (1, *array.shape), array.dtype))
        tensor = Tensor(downloaded(batch)[0], self._layout)
        tensor._source = self._source
        return tensor

    def copy_to_external(
        self,
        ptr: Any,
        cuda_stream: Any = None,
        non_blocking: bool = False,
        use_copy_kernel: bool = False,
    ) -> None:
        """Copy the bytes to an address on the GPU. The copy is complete on return."""
        array, device = self._array, self._array.device
        address = ptr if isinstance(ptr, int) else ctypes.cast(ptr, ctypes.c_void_p).value
        device.record_on(stream_handle(cuda_stream)).wait()  # its work may still use the target
        with DeviceWork(users_gpu(device)) as work:
            work.copy(DeviceArray(device, None, address or 0, array.shape, array.dtype), array)

    @property
    def __array_interface__(self) -> NoReturn:
        raise AttributeError("the data is on a GPU")

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.device.dlpack_device

    def __repr__(self) -> str:
        return f"TensorGPU({self._array.dtype}{self.shape()}, layout={self._layout!r})"


class TensorListGPU(_OnGpu, TensorList):
    """Made from a GPU array whose first axis is the batch, it borrows that memory.

    A list of GPU arrays or tensors is copied.
    """

    __slots__ = ()
    samples: DeviceSamples

    def __init__(
        self, data: Any, layout: str | None = None, device_id: Device | int | None = None
    ) -> None:
        self._buffer, self._borrowed = None, not isinstance(data, list | tuple)
        if isinstance(data, TensorListGPU):
            self.samples = data.samples
        elif isinstance(data, list | tuple):
            samples: list[Any] = []
            for each in data:
                samples.append(_array_of(each, samples[0].device if samples else device_id))
            samples = matching(samples)
            self.samples = joined(users_gpu(samples[0].device), samples)
        else:
            self.samples = DeviceSamples.of(with_batch_axis(_array_of(data, device_id)))
        self._label_as(data, layout)

    @classmethod
    def from_dlpack_list(  # type: ignore[override]
        cls,
        list_of_objects: Sequence[Any],
        layout: str | None = None,
        stream: Any = None,
        contiguous: bool = False,
    ) -> "TensorListGPU":
        """A copy of DLPack arrays. It is contiguous and complete, whatever the two hints say."""
        return cls(list(list_of_objects), layout)

    def _no_samples(self) -> DeviceSamples:
        return DeviceSamples.of(users_gpu(self.samples.buffer.device).empty((0,), BYTE))

    def _stored(self) -> DeviceArray:
        if not self.is_dense_tensor():
            raise self._ragged()
        dense = self.samples.dense() or self._end_to_end().dense()
        assert dense is not None
        return dense

    def _end_to_end(self) -> DeviceSamples:
        samples = self.samples
        if not samples.is_end_to_end():
            samples = duplicated(users_gpu(samples.buffer.device), samples)
            self.samples = samples  # an interface gives out an address, which must last
        return samples

    def _reshaped(self, shapes: np.ndarray, dtype: np.dtype[Any]) -> None:
        offsets, byte_count = end_to_end(shapes, dtype)
        buffer = buffer_for(byte_count, self.samples.buffer, self._borrowed)
        self.samples = DeviceSamples(buffer, offsets, shapes, dtype)

    def device_id(self) -> int:
        return self.samples.buffer.device.index

    def _tensor(self, index: int) -> TensorGPU:
        tensor = TensorGPU(self.samples[operator.index(index)], self._layout)
        tensor._source = self.source_of(index)
        return tensor

    at = __getitem__ = _tensor

    def as_array(self) -> NoReturn:
        self.__array__()

    def as_tensor(self) -> TensorGPU:
        return TensorGPU(self._stored(), self._layout and f"N{self._layout}")

    def as_reshaped_tensor(self, shape: Sequence[int]) -> TensorGPU:
        samples = self._end_to_end()
        extents = np.broadcast_to(0, samples.sizes().sum()).reshape(shape).shape
        return TensorGPU(samples.buffer.part(int(samples.offsets[0]), extents, samples.dtype))

    def as_cpu(self) -> TensorList:
        return TensorList.owning(downloaded(self.samples), self._layout, self.sources)

    def copy_to_external(self, ptr: Any, *others: Any, **named: Any) -> None:
        """Copy all samples, end to end, as `TensorGPU.copy_to_external` does."""
        self.as_reshaped_tensor([-1]).copy_to_external(ptr, *others, **named)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.samples.buffer.device.dlpack_device


def guard(batches: Sequence[TensorList], handle: int, stream: Any) -> None:
    """Once these are dropped, their memory rests until that stream has done what it had queued."""
    for batch in batches:
        if isinstance(batch, TensorListGPU):
            lend(batch.samples.buffer, handle, stream)


def _array_of(data: Any, device: Device | int | None) -> DeviceArray:
    """Ours, or another library's. Without a device or its number, the array says where it is."""
    if isinstance(data, DeviceArray):
        return data
    if isinstance(data, TensorGPU):
        await_users_work(data._array)
        return data._array
    if not is_on_gpu(data) or isinstance(data, list | tuple):
        raise TypeError(f"needs an array on a GPU, not a {type(data).__name__}")
    data = data.detach() if hasattr(data, "detach") else data
    if device is None or isinstance(device, int):
        device = required_device(_dlpack_device(data)[1] if device is None else device)
    array = device.borrow(data)
    DataType.of(array.dtype)
    return array
