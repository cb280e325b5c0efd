"""GPU arrays as they pass between Feedline and the user. Each call here waits for its work."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._devices.interface import DEFAULT_STREAM, Device, DeviceArray
from feedline._ir.element_type import DataType
from feedline._storage.arrays import BYTE
from feedline._storage.batch import Samples, copied
from feedline._storage.device_batch import DeviceSamples
from feedline._storage.device_work import DeviceWork
from feedline._storage.gpu import Gpu, lend, required_device, users_gpu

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


def borrowed(data: Any, device: Device | int | None) -> DeviceArray:
    """Another library's GPU array. Without a device or its number, the array says where it is."""
    if not is_on_gpu(data) or isinstance(data, list | tuple):
        raise TypeError(f"needs an array on a GPU, not a {type(data).__name__}")
    data = data.detach() if hasattr(data, "detach") else data
    if device is None or isinstance(device, int):
        device = required_device(_dlpack_device(data)[1] if device is None else device)
    array = device.borrow(data)
    DataType.of(array.dtype)
    return array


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


def exported(array: DeviceArray, stream: Any = None, **options: Any) -> Any:
    """A DLPack capsule. The data is complete, so the consumer's stream has nothing to wait for."""
    lend(array, stream_handle(stream))
    return array.device.export(array, **options)


def described(array: DeviceArray) -> dict[str, Any]:
    lend(array)
    return {**array.described(), "stream": None}


def copy_to_address(array: DeviceArray, pointer: Any, stream: Any) -> None:
    """After what is queued on the user's stream, which may still use the target."""
    address = pointer if isinstance(pointer, int) else ctypes.cast(pointer, ctypes.c_void_p).value
    array.device.record_on(stream_handle(stream)).wait()
    with DeviceWork(users_gpu(array.device)) as work:
        work.copy(DeviceArray(array.device, None, address or 0, array.shape, array.dtype), array)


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
