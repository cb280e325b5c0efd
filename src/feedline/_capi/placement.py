"""Where memory is, and arrays of bytes there: ours, or the caller's on loan."""

import ctypes
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from feedline._capi.pointers import c
from feedline._capi.results import Refusal, Result
from feedline._devices.interface import DEFAULT_STREAM, Device, DeviceArray
from feedline._frontend.settings import CPU_ONLY_DEVICE_ID
from feedline._ir.errors import PipelineError
from feedline._storage.arrays import BYTE
from feedline._storage.device_work import DeviceWork
from feedline._storage.gpu import required_device, users_gpu

STORAGES = ("cpu", "gpu")

opened_devices: set[Device] = set()


def storage_named(number: int) -> str:
    if not 0 <= number < len(STORAGES):
        raise ValueError(f"the storage must be DALI_STORAGE_CPU or DALI_STORAGE_GPU, not {number}")
    return STORAGES[number]


def gpu_numbered(index: int) -> Device:
    try:
        device = required_device(index if index >= 0 else None)
    except PipelineError as error:
        raise Refusal(Result.CUDA_ERROR, str(error)) from None
    opened_devices.add(device)
    return device


def await_stream(device: Device | None, stream: int | None) -> None:
    if device and stream is not None:
        device.record_on(stream or DEFAULT_STREAM).wait()


class Loan:
    """The owner of every array on attached memory, so it goes when the last of them does."""

    def __init__(self, data: Any, deleter: Any) -> None:
        # The caller's struct is gone after its call, so the fields are read now.
        self._data, self._context = data, deleter.deleter_ctx
        self._delete, self._destroy = deleter.delete_buffer, deleter.destroy_context
        self._no_stream = c.ffi.NULL
        self.is_accepted = False

    def __del__(self) -> None:
        if self.is_accepted and self._delete:
            self._delete(self._context, self._data, self._no_stream)
        if self.is_accepted and self._destroy and self._context:
            self._destroy(self._context)


class Placement(NamedTuple):
    on_gpu: bool = False
    device: Device | None = None
    """For pinned memory too."""

    @classmethod
    def of(cls, given: Any) -> "Placement":
        on_gpu = storage_named(given.device_type) == "gpu"
        return cls(on_gpu, gpu_numbered(given.device_id) if on_gpu or given.pinned else None)

    def describe(self, out: Any) -> None:
        out.device_type = int(self.on_gpu)
        out.device_id = self.device.index if self.device else CPU_ONLY_DEVICE_ID
        out.pinned = self.device is not None and not self.on_gpu

    def empty(self, byte_count: int) -> Any:
        if self.device is None or not byte_count:
            return self.array_at(0, (0,), BYTE) if self.device else np.empty(byte_count, BYTE)
        gpu = users_gpu(self.device)
        return (gpu if self.on_gpu else gpu.pinned).empty((byte_count,), BYTE)

    def array_at(
        self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any], owner: Any = None
    ) -> Any:
        if self.on_gpu and self.device:
            return DeviceArray(self.device, owner, address, shape, dtype)
        if 0 in shape:
            return np.empty(shape, dtype)
        interface = {"version": 3, "data": (address, False), "shape": shape, "typestr": dtype.str}
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))

    def copy(self, spans: Iterable[tuple[int, int]], target: int, there: "Placement") -> None:
        """Copy from here, given addresses and sizes, to lie end to end from the target."""
        device = self.device if self.on_gpu else there.device if there.on_gpu else None
        if device is None:
            for address, size in spans:
                ctypes.memmove(target, address, size)
                target += size
            return
        with DeviceWork(users_gpu(device)) as work:
            for address, size in spans:
                work.copy(*(DeviceArray(device, None, x, (size,), BYTE) for x in (target, address)))
                target += size


def start_of(array: Any) -> int:
    return array.address if isinstance(array, DeviceArray) else array.ctypes.data
