"""A device in host memory, whose kernels run in Numba's simulator.

Its streams are threads, so their work comes as late as a GPU's does.
"""

import ctypes
import functools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from types import SimpleNamespace
from typing import Any

import numpy as np

from feedline._devices import dialect
from feedline._devices.interface import DeviceArray, OutOfMemory
from feedline._ir.errors import PipelineError

_BLOCKS, _THREADS = (1, 2), (2, 1)  # few, as each is a Python thread
_ALIGNMENT = 256  # as CUDA's allocations have
_UNWRITTEN = 0xCD  # so that a read of fresh memory shows
_DLPACK_CPU = 1

_one_launch = threading.Lock()  # the simulator keeps the running kernel in a global


def host_view(array: DeviceArray) -> np.ndarray:
    if not array.nbytes:
        return np.empty(array.shape, array.dtype)
    return np.asarray(SimpleNamespace(__array_interface__=array.described(), owner=array.owner))


class _Event:
    def __init__(self) -> None:
        self.reached: Future[float] = Future()

    def is_done(self) -> bool:
        return self.reached.done()

    def wait(self) -> None:
        self.reached.result()

    def seconds_since(self, earlier: "_Event") -> float:
        return self.reached.result() - earlier.reached.result()


class SimulatedStream:
    def __init__(self) -> None:
        self._tasks: SimpleQueue[Callable[[], object] | _Event | None] = SimpleQueue()
        threading.Thread(target=_serve, args=[self._tasks], name="stream", daemon=True).start()

    def __del__(self) -> None:
        self._tasks.put(None)

    def enqueue(self, task: Callable[[], object]) -> None:
        self._tasks.put(task)

    def copy(self, target: int, source: int, byte_count: int) -> None:
        self.enqueue(functools.partial(ctypes.memmove, target, source, byte_count))

    def launch(self, kernel: Any, items: int, samples: int, arguments: Sequence[Any]) -> None:
        # As on a GPU, work in a stream keeps no memory alive.
        bare = [
            host_view(DeviceArray(x.device, None, x.address, x.shape, x.dtype))
            if isinstance(x, DeviceArray)
            else x
            for x in arguments
        ]
        self.enqueue(functools.partial(self.execute, kernel, bare))

    @staticmethod
    def execute(kernel: dialect.DeviceKernel, arguments: Sequence[Any]) -> None:
        with _one_launch:
            kernel.dispatcher[_BLOCKS, _THREADS](*arguments)

    def record(self) -> _Event:
        self._tasks.put(event := _Event())
        return event


def _serve(tasks: "SimpleQueue[Callable[[], object] | _Event | None]") -> None:
    failure: Exception | None = None
    while (task := tasks.get()) is not None:
        if isinstance(task, _Event) and failure:
            task.reached.set_exception(failure)
            failure = None
        elif isinstance(task, _Event):
            task.reached.set_result(time.perf_counter())
        elif failure is None:
            try:
                task()
            except Exception as error:
                failure = error


class SimulatedDevice:
    index = 0
    dlpack_device = (_DLPACK_CPU, 0)
    identity = "Numba's CUDA simulator"

    def __init__(self) -> None:
        if not dialect.IS_SIMULATED:
            raise PipelineError("set FEEDLINE_CUDA=simulator before anything imports numba.cuda")

    def allocate(self, byte_count: int) -> Any:
        try:
            memory = np.full(byte_count + _ALIGNMENT, _UNWRITTEN, np.uint8)
        except MemoryError as error:
            raise OutOfMemory(str(error)) from None
        start = memory.ctypes.data + -memory.ctypes.data % _ALIGNMENT
        return SimpleNamespace(ptr=start, memory=memory)

    allocate_pinned = allocate

    def stream(self) -> SimulatedStream:
        return SimulatedStream()

    def record_on(self, handle: int) -> _Event:
        # Other libraries see this memory as the host's, and finish their work on it at once.
        event = _Event()
        event.reached.set_result(time.perf_counter())
        return event

    def synchronize(self) -> None:
        """Other libraries have no work pending here."""

    def export(self, array: DeviceArray, **options: Any) -> Any:
        return host_view(array).__dlpack__(**options)

    def borrow(self, data: Any) -> DeviceArray:
        array = np.asarray(np.from_dlpack(data), order="C")
        return DeviceArray(self, array, array.ctypes.data, array.shape, array.dtype)


simulated_device = functools.cache(SimulatedDevice)
