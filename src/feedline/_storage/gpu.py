"""A device with pools of its memory, of pinned memory and of streams."""

import math
import os
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline._devices import choice
from feedline._devices.interface import (
    DEFAULT_STREAM,
    Device,
    DeviceArray,
    Memory,
    OutOfMemory,
    Stream,
)
from feedline._ir.errors import PipelineError
from feedline._storage.pool import Block, BufferPool, Lease


class _DeviceLease(Lease):
    """Its block rests until the streams that were lent it have done what they had queued."""

    __slots__ = ("device", "process", "streams")

    def __init__(self, pool: BufferPool, block: Block, device: Device) -> None:
        super().__init__(pool, block)
        self.device, self.process = device, os.getpid()
        self.streams: set[int] = set()

    def __del__(self, getpid: Callable[[], int] = os.getpid) -> None:
        if self.process == getpid():
            self.block.in_use_until = [self.device.record_on(each) for each in self.streams]
            super().__del__()


def lend(array: DeviceArray, stream: int | None = None) -> None:
    """Note that the user may queue work on an array, on that stream or the default one."""
    if isinstance(array.owner, _DeviceLease):
        array.owner.streams.add(stream if stream and stream > 0 else DEFAULT_STREAM)


class _DevicePool(BufferPool):
    def __init__(self, allocate: Callable[[int], Memory], place: str) -> None:
        super().__init__(allocate, smallest=0)
        self._place = place

    def take(self, byte_count: int) -> Block:
        try:
            return super().take(byte_count)
        except OutOfMemory:
            self.trim()
        try:
            return super().take(byte_count)
        except OutOfMemory:
            raise OutOfMemory(
                f"out of {self._place}, when asking for {byte_count / 2**20:.1f} MiB. Lower "
                "'batch_size' or 'prefetch_queue_depth', or keep fewer batches."
            ) from None


class Gpu:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.memory = _DevicePool(device.allocate, f"memory on GPU {device.index}")
        self.pinned = _DevicePool(device.allocate_pinned, "pinned host memory")
        self.idle_streams: deque[Stream] = deque()

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> DeviceArray:
        block = self.memory.take(math.prod(shape) * dtype.itemsize)
        lease = _DeviceLease(self.memory, block, self.device)
        return DeviceArray(self.device, lease, block.address, tuple(shape), dtype)

    def stream(self) -> Stream:
        try:
            return self.idle_streams.pop()
        except IndexError:
            return self.device.stream()

    def age(self) -> None:
        self.memory.age()
        self.pinned.age()

    def close(self) -> None:
        self.memory.close()
        self.pinned.close()
        self.idle_streams = deque(maxlen=0)


_users_gpus: dict[Device, Gpu] = {}


def users_gpu(device: Device) -> Gpu:
    """The pools for what the user does with tensors, outside any iteration."""
    gpu = _users_gpus.get(device) or _users_gpus.setdefault(device, Gpu(device))
    gpu.age()
    return gpu


def required_device(index: int | None) -> Device:
    if device := choice.open_device(index):
        return device
    raise PipelineError("there is no GPU to hold the data")
