"""A batch's memory on a GPU: one buffer there, and the offsets and shapes on the host."""

from typing import Any

import numpy as np

from feedline._devices.interface import DeviceArray
from feedline._storage.arrays import BYTE
from feedline._storage.batch import Packed


class DeviceSamples(Packed):
    buffer: DeviceArray

    @classmethod
    def of(cls, dense: DeviceArray) -> "DeviceSamples":
        """From an array whose first axis is the batch."""
        shapes = np.array([dense.shape[1:]], np.int64).repeat(dense.shape[0], 0)
        offsets, byte_count = end_to_end(shapes, dense.dtype)
        return cls(dense.part(0, (byte_count,), BYTE), offsets, shapes, dense.dtype)

    def _sample(self, index: int) -> Any:
        return self.buffer.part(int(self.offsets[index]), self.shapes[index].tolist(), self.dtype)

    def elements(self) -> DeviceArray:
        """The whole buffer, on one axis, for a kernel."""
        return self.buffer.part(0, (self.buffer.nbytes // self.dtype.itemsize,), self.dtype)

    def starts(self) -> np.ndarray:
        """Where in `elements` each sample begins."""
        return self.offsets // self.dtype.itemsize

    def sizes(self) -> np.ndarray:
        return self.shapes.prod(axis=1)

    def is_end_to_end(self) -> bool:
        return np.array_equal(
            self.offsets - self.offsets[0], end_to_end(self.shapes, self.dtype)[0]
        )

    def dense(self) -> DeviceArray | None:
        """The batch as one array, if it lies as one."""
        if not ((self.shapes == self.shapes[0]).all() and self.is_end_to_end()):
            return None
        shape = (len(self), *self.shapes[0].tolist())
        return self.buffer.part(int(self.offsets[0]), shape, self.dtype)

    def outline(self) -> Packed:
        """Host samples of the same shapes and type, whose memory is never touched."""
        largest = int(self.sizes().max(initial=0)) * self.dtype.itemsize
        return Packed(np.empty(largest, BYTE), np.zeros_like(self.offsets), self.shapes, self.dtype)


def end_to_end(shapes: np.ndarray, dtype: np.dtype[Any]) -> tuple[np.ndarray, int]:
    """The byte offsets of samples that follow one another, and their total size."""
    sizes = shapes.prod(axis=1, dtype=np.int64) * dtype.itemsize
    ends = sizes.cumsum()
    return ends - sizes, int(ends[-1]) if len(ends) else 0
