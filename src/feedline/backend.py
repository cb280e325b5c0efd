"""Another of DALI's import paths for the tensor classes and types, and a way to free memory."""

import gc as _gc

from feedline import tfrecord, types
from feedline._storage.pool import BufferPool as _BufferPool
from feedline.tensors import TensorCPU, TensorGPU, TensorListCPU, TensorListGPU

__all__ = [
    "ReleaseUnusedMemory",
    "TensorCPU",
    "TensorGPU",
    "TensorListCPU",
    "TensorListGPU",
    "tfrecord",
    "types",
]


def ReleaseUnusedMemory() -> None:
    """Free the idle buffers of every pipeline: host, pinned and GPU. Pipelines may be running."""
    for each in _gc.get_objects():
        if issubclass(type(each), _BufferPool):  # `isinstance` would wake lazy proxies
            each.trim()
