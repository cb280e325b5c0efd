"""The path under which many scripts find what is in `backend`."""

import sys as _sys

from feedline.backend import (
    ReleaseUnusedMemory,
    TensorCPU,
    TensorGPU,
    TensorListCPU,
    TensorListGPU,
    tfrecord,
    types,
)

__all__ = [
    "ReleaseUnusedMemory",
    "TensorCPU",
    "TensorGPU",
    "TensorListCPU",
    "TensorListGPU",
    "tfrecord",
    "types",
]

# Scripts also import from these two as from submodules.
__path__: list[str] = []
_sys.modules.update({f"{__name__}.tfrecord": tfrecord, f"{__name__}.types": types})
