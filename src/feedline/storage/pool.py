"""Large buffers that return to a pool when their last array is dropped."""

import math
import mmap
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

_SMALLEST_POOLED = 32 << 10  # below this, the system allocator is as good
_HUGE_PAGE = 2 << 20
_IDLE_ITERATIONS = 64  # a buffer that is unused for longer goes back to the system
_SIZES_PER_DOUBLING = 4


class _Block:
    """Mapped memory, which unlike heap memory always goes back to the system when dropped."""

    def __init__(self, size: int) -> None:
        self.memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        if size >= _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
            with suppress(OSError):
                self.memory.madvise(mmap.MADV_HUGEPAGE)
        self.address = np.frombuffer(self.memory, np.uint8).ctypes.data
        self.size = size
        self.last_used = 0


class _Lease:
    """The base of every array on a block, so it lives exactly as long as any of them."""

    __slots__ = ("__array_interface__", "_block", "_pool")

    def __init__(self, pool: "BufferPool", block: _Block, interface: dict[str, Any]) -> None:
        self._pool, self._block = pool, block
        self.__array_interface__ = interface

    def __del__(self) -> None:
        self._pool._give_back(self._block)


class BufferPool:
    """Hands out arrays. Memory is reused only after every view of it is gone."""

    def __init__(self) -> None:
        self._idle: dict[int, deque[_Block]] = {}
        self._lock = threading.Lock()
        self._iteration = 0
        self._closed = False
        self.allocations = 0
        """How many times memory was taken from the system."""

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> np.ndarray:
        byte_count = math.prod(shape) * dtype.itemsize
        if byte_count < _SMALLEST_POOLED:
            return np.empty(shape, dtype)
        block = self._take(byte_count)
        interface = {
            "version": 3,
            "data": (block.address, False),
            "shape": tuple(shape),
            "typestr": dtype.str,
        }
        return np.asarray(_Lease(self, block, interface))

    def age(self) -> None:
        """Count an iteration, and let go of the buffers that have long been idle."""
        self._iteration += 1
        if self._iteration % _IDLE_ITERATIONS == 0:
            with self._lock:
                for blocks in self._idle.values():
                    while blocks and blocks[0].last_used < self._iteration - _IDLE_ITERATIONS:
                        blocks.popleft()

    def close(self) -> None:
        """Free idle memory now, and the rest as it comes back."""
        self._closed = True
        self._idle = {}

    def _take(self, byte_count: int) -> _Block:
        size = fitting = _round_up(byte_count)
        with self._lock:
            while fitting <= 2 * size:
                if blocks := self._idle.get(fitting):
                    return blocks.pop()
                fitting = _round_up(fitting + 1)
            self._idle.setdefault(size, deque())
            self.allocations += 1
        return _Block(size)

    def _give_back(self, block: _Block) -> None:
        # The garbage collector can call this anywhere, so it must take no lock.
        blocks = self._idle.get(block.size)
        if blocks is not None and not self._closed:
            block.last_used = self._iteration
            blocks.append(block)


def _round_up(byte_count: int) -> int:
    step = (1 << (byte_count.bit_length() - 1)) // _SIZES_PER_DOUBLING
    return -(-byte_count // step) * step
