"""Finding and opening a GPU. On a machine without one, no extra is imported."""

import ctypes
import functools
import os

from feedline._devices.interface import Device
from feedline._devices.mode import Mode, mode
from feedline._ir.errors import ArgumentError, PipelineError

_DRIVER = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"
_NO_USABLE_GPU = (34, 100)  # the driver is a stub; it finds no device
_NOT_INITIALIZED = 3


def open_device(index: int | None) -> Device | None:
    """That GPU, or the current one. None if the machine has none."""
    count = {Mode.OFF: 0, Mode.SIMULATOR: 1}[mode()] if mode().value else _gpu_count()
    if count == 0:
        return None
    if index is not None and index >= count:
        visible = "only GPU 0 is" if count == 1 else f"only GPUs 0 to {count - 1} are"
        raise ArgumentError(f"'device_id' is {index}, but {visible} visible")
    if mode() is Mode.SIMULATOR:
        from feedline._devices.simulator import simulated_device

        return simulated_device()
    try:
        from feedline._devices.cupy_device import cupy_device
    except ImportError as error:
        raise PipelineError(
            f'using the GPU needs an extra: pip install "feedline[cuda]" ({error}). '
            "To run on the CPU instead, set FEEDLINE_CUDA=off."
        ) from None
    return cupy_device(index)


@functools.cache
def _gpu_count() -> int:
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError:
        return 0
    count = ctypes.c_int(0)
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status and status not in _NO_USABLE_GPU:
        cause = ", as after a fork from a process that used it" * (status == _NOT_INITIALIZED)
        raise PipelineError(
            f"the NVIDIA driver can't start (CUDA error {status}{cause}). "
            "To run on the CPU instead, set FEEDLINE_CUDA=off."
        )
    return count.value
