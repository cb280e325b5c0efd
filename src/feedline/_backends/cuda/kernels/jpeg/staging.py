"""The one pinned buffer in which a batch crosses to the GPU: its tables, and then its slots."""

import math
from typing import Any, NamedTuple

import numpy as np

from feedline._backends.cuda.kernels.jpeg import layout
from feedline._formats.jpeg.frame import BLOCK_SIZE, MAX_COMPONENTS
from feedline._storage.arrays import BYTE
from feedline._storage.batch import Packed
from feedline._storage.device_work import DeviceWork
from feedline._storage.pool import BufferPool


class Parts(NamedTuple):
    """Arrays on the host, or the same ones on the GPU."""

    images: Any
    planes: Any
    quantizers: Any
    slots: Any


class Staging:
    def __init__(self, pinned: BufferPool, frames: np.ndarray, windows: np.ndarray) -> None:
        images = np.zeros((len(frames), layout.IMAGE_FIELDS), layout.WORD)
        planes = np.zeros((len(frames) * MAX_COMPONENTS, layout.PLANE_FIELDS), layout.WORD)
        slot_bytes, self.plane_bytes = layout.lay_out(frames, windows, images, planes)
        forms: list[tuple[tuple[int, ...], np.dtype[Any]]] = [
            (images.shape, images.dtype),
            (planes.shape, planes.dtype),
            ((len(planes) * BLOCK_SIZE,), np.dtype(np.int16)),
            ((slot_bytes // layout.WORD_BYTES,), layout.WORD),
        ]
        self._places, end = [], 0
        for shape, dtype in forms:
            self._places.append((end, shape, dtype))
            end += math.prod(shape) * dtype.itemsize
            end += -end % layout.SLOT_ALIGNMENT
        self._buffer = pinned.empty((end,), BYTE)
        self.parts = Parts(
            *(np.ndarray(shape, dtype, self._buffer, at) for at, shape, dtype in self._places)
        )
        self.parts.images[...], self.parts.planes[...] = images, planes

    def as_pixels(self, shapes: np.ndarray) -> Packed:
        """The slots as images, for the samples that a library decodes."""
        offsets = self.parts.images[:, layout.SLOT].copy()
        return Packed(self.parts.slots.view(BYTE), offsets, shapes, BYTE)

    def upload(self, work: DeviceWork) -> Parts:
        there = work.upload_array(self._buffer)
        return Parts(*(there.part(*place) for place in self._places))
