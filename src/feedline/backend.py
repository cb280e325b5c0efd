"""Another of DALI's import paths for the tensor classes and types, its lists of operators and its
settings for memory.
"""

import gc as _gc

from feedline import ops as _ops
from feedline import tfrecord, types
from feedline._dali_alias import missing_names_of as _missing_names_of
from feedline._storage.pool import BufferPool as _BufferPool
from feedline.tensors import TensorCPU, TensorGPU, TensorListCPU, TensorListGPU

__all__ = [
    "GetDeviceBufferGrowthFactor",
    "GetHostBufferGrowthFactor",
    "GetHostBufferShrinkThreshold",
    "PreallocateDeviceMemory",
    "PreallocatePinnedMemory",
    "RegisteredCPUOps",
    "RegisteredGPUOps",
    "RegisteredMixedOps",
    "ReleaseUnusedMemory",
    "SetBufferGrowthFactor",
    "SetDeviceBufferGrowthFactor",
    "SetHostBufferGrowthFactor",
    "SetHostBufferShrinkThreshold",
    "TensorCPU",
    "TensorGPU",
    "TensorListCPU",
    "TensorListGPU",
    "tfrecord",
    "types",
]
__getattr__ = _missing_names_of(__name__)

# Tuning hints, kept only to be read back: Feedline's pools size themselves.
_hints = {"host growth": 1.1, "device growth": 1.1, "host shrinking": 0.5}


def ReleaseUnusedMemory() -> None:
    """Free the idle buffers of every pipeline: host, pinned and GPU. Pipelines may be running."""
    for each in _gc.get_objects():
        if issubclass(type(each), _BufferPool):  # `isinstance` would wake lazy proxies
            each.trim()


def RegisteredCPUOps() -> list[str]:
    return sorted(_ops.cpu_ops())


def RegisteredGPUOps() -> list[str]:
    return sorted(_ops.gpu_ops())


def RegisteredMixedOps() -> list[str]:
    return sorted(_ops.mixed_ops())


def GetHostBufferGrowthFactor() -> float:
    return _hints["host growth"]


def SetHostBufferGrowthFactor(value: float, /) -> None:
    _hints["host growth"] = float(value)


def GetDeviceBufferGrowthFactor() -> float:
    return _hints["device growth"]


def SetDeviceBufferGrowthFactor(value: float, /) -> None:
    _hints["device growth"] = float(value)


def GetHostBufferShrinkThreshold() -> float:
    return _hints["host shrinking"]


def SetHostBufferShrinkThreshold(value: float, /) -> None:
    _hints["host shrinking"] = float(value)


def SetBufferGrowthFactor(value: float, /) -> None:
    SetHostBufferGrowthFactor(value)
    SetDeviceBufferGrowthFactor(value)


def PreallocateDeviceMemory(bytes: int, device_id: int) -> None:
    """A tuning hint. The pools grow in the first batches, and then keep their memory."""


def PreallocatePinnedMemory(bytes: int) -> None:
    """A tuning hint, as `PreallocateDeviceMemory` is."""
