"""An NVIDIA GPU. CuPy gives memory, streams, events and DLPack, and Numba launches kernels."""

import functools
from collections.abc import Sequence
from typing import Any

import cupy
from cupy.cuda import runtime

from feedline._devices.dialect import IS_SIMULATED, cuda
from feedline._devices.interface import DeviceArray, OutOfMemory
from feedline._ir.errors import PipelineError

_DLPACK_CUDA = 2
_ALLOCATION_FAILED = 2  # cudaErrorMemoryAllocation
_THREADS_PER_BLOCK = 256
_MOST_BLOCKS_ACROSS = 4096
_MOST_BLOCKS_DOWN = 65535  # CUDA's limit
_NO_ORDERING = -1  # DLPack's stream for "do not synchronize"


class _Event:
    def __init__(self, gpu: Any, stream: int) -> None:
        self._gpu = gpu
        with gpu():
            self._event = cupy.cuda.Event(block=True)  # a waiting thread sleeps
            self.handle = self._event.ptr
            runtime.eventRecord(self.handle, stream)

    def is_done(self) -> bool:
        with self._gpu():
            return bool(self._event.done)

    def wait(self) -> None:
        with self._gpu():
            self._event.synchronize()

    def seconds_since(self, earlier: "_Event") -> float:
        with self._gpu():
            return float(cupy.cuda.get_elapsed_time(earlier._event, self._event)) / 1000


class _Stream:
    def __init__(self, device: "CupyDevice") -> None:
        self._index, self._gpu = device.index, device.selected
        with self._gpu(), cuda.gpus[self._index]:
            self._stream = cupy.cuda.Stream(non_blocking=True)
            self._for_numba = cuda.external_stream(self._stream.ptr)

    def copy(self, target: int, source: int, byte_count: int) -> None:
        with self._gpu():
            runtime.memcpyAsync(target, source, byte_count, runtime.memcpyDefault, self._stream.ptr)

    def launch(self, kernel: Any, items: int, samples: int, arguments: Sequence[Any]) -> None:
        across = min(-(-items // _THREADS_PER_BLOCK), _MOST_BLOCKS_ACROSS)
        blocks = (across, min(samples, _MOST_BLOCKS_DOWN))
        with self._gpu(), cuda.gpus[self._index]:
            passed = [
                cuda.from_cuda_array_interface(each.described(), sync=False)
                if isinstance(each, DeviceArray)
                else each
                for each in arguments
            ]
            kernel.dispatcher[blocks, (_THREADS_PER_BLOCK, 1), self._for_numba](*passed)

    def record(self) -> _Event:
        return _Event(self._gpu, self._stream.ptr)


class CupyDevice:
    def __init__(self, index: int) -> None:
        self.index, self.dlpack_device = index, (_DLPACK_CUDA, index)
        self._borrowing = self.stream()

    def selected(self) -> Any:
        """A block in which this is the thread's current device."""
        return cupy.cuda.Device(self.index)

    def allocate(self, byte_count: int) -> Any:
        return self._allocated(cupy.cuda.Memory, byte_count)

    def allocate_pinned(self, byte_count: int) -> Any:
        return self._allocated(cupy.cuda.PinnedMemory, byte_count)

    def stream(self) -> _Stream:
        return _Stream(self)

    def record_on(self, handle: int) -> _Event:
        return _Event(self.selected, handle)

    def synchronize(self) -> None:
        with self.selected() as gpu:
            gpu.synchronize()

    def export(self, array: DeviceArray, **options: Any) -> Any:
        # CuPy would make the consumer wait for its own current stream, which is not ours.
        is_copied = options.get("copy") or options.get("dl_device") not in (
            None,
            self.dlpack_device,
        )
        with self.selected():
            memory = cupy.cuda.UnownedMemory(array.address, array.nbytes, array.owner, self.index)
            view = cupy.ndarray(array.shape, array.dtype, cupy.cuda.MemoryPointer(memory, 0))
            return view.__dlpack__(stream=None if is_copied else _NO_ORDERING, **options)

    def borrow(self, data: Any) -> DeviceArray:
        # Both protocols order the producer's work before CuPy's current stream.
        with self.selected(), self._borrowing._stream as stream:
            array = cupy.from_dlpack(data) if hasattr(data, "__dlpack__") else cupy.asarray(data)
            if array.device.id != self.index:
                raise ValueError(f"the data is on GPU {array.device.id}, not on {self.index}")
            array = cupy.asarray(array, order="C")
            stream.synchronize()
        return DeviceArray(self, array, array.data.ptr, array.shape, array.dtype)

    def _allocated(self, kind: Any, byte_count: int) -> Any:
        try:
            with self.selected():
                return kind(byte_count)
        except runtime.CUDARuntimeError as error:
            if error.status != _ALLOCATION_FAILED:
                raise
            raise OutOfMemory(str(error)) from None


_opened = functools.cache(CupyDevice)


def cupy_device(index: int | None) -> CupyDevice:
    if IS_SIMULATED:
        raise PipelineError("numba.cuda is the simulator in this process, so it has no GPU")
    try:
        return _opened(runtime.getDevice() if index is None else index)
    except runtime.CUDARuntimeError as error:
        raise PipelineError(f"the GPU can't be used: {error}") from None
