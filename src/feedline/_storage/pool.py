"""Large buffers that return to a pool when their last array is dropped."""

import functools
import math
import mmap
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from feedline._devices.interface import Event, Memory

_SMALLEST_POOLED = 32 << 10  # below this, the system allocator is as good
_SMALLEST_BLOCK = 4 << 10
# A huge page is cleared whole when first touched, which takes milliseconds in a virtual machine.
# So it must be a small part of its buffer, whose end is seldom reached.
_LEAST_FOR_HUGE_PAGES = 16 << 20
_IDLE_ITERATIONS = 64  # a buffer that is unused for longer goes back to the system
_SIZES_PER_DOUBLING = 4


class _Mapped:
    """Mapped memory, which unlike heap memory always goes back to the system when dropped."""

    def __init__(self, size: int) -> None:
        self.memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        if size >= _LEAST_FOR_HUGE_PAGES and hasattr(mmap, "MADV_HUGEPAGE"):
            with suppress(OSError):
                self.memory.madvise(mmap.MADV_HUGEPAGE)
        self.ptr = np.frombuffer(self.memory, np.uint8).ctypes.data


class Block:
    def __init__(self, memory: Memory, size: int) -> None:
        self.memory, self.address, self.size = memory, memory.ptr, size
        self.last_used = 0
        self.in_use_until: Sequence[Event] = ()


class Lease:
    """The base of every array on a block, so it lives exactly as long as any of them."""

    __slots__ = ("__array_interface__", "block", "pool")
    __array_interface__: dict[str, Any]

    def __init__(self, pool: "BufferPool", block: Block) -> None:
        self.pool, self.block = pool, block

    def __del__(self) -> None:
        self.pool._give_back(self.block)


class BufferPool:
    """Hands out arrays. Memory is reused only after every view of it is gone."""

    def __init__(
        self, allocate: Callable[[int], Memory] = _Mapped, smallest: int = _SMALLEST_POOLED
    ) -> None:
        self._allocate, self._smallest = allocate, smallest
        self._idle: dict[int, deque[Block]] = {}
        self._lock = threading.Lock()
        self._iteration = 0
        self._closed = False
        self.allocations = 0
        """How many times memory was taken from the system."""

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> np.ndarray:
        byte_count = math.prod(shape) * dtype.itemsize
        if byte_count < self._smallest:
            return np.empty(shape, dtype)
        lease = Lease(self, self.take(byte_count))
        lease.__array_interface__ = _interface(lease.block.address, tuple(shape), dtype)
        array = np.asarray(lease)
        return array.view(dtype) if dtype.kind == "V" else array  # the interface has no bfloat16

    def lent(self, array: np.ndarray) -> bool:
        """Whether an array lies in this pool's memory."""
        base: Any = array
        while isinstance(base, np.ndarray):
            base = base.base
        return isinstance(base, Lease) and base.pool is self

    def age(self) -> None:
        """Count an iteration, and let go of the buffers that have long been idle."""
        self._iteration += 1
        if self._iteration % _IDLE_ITERATIONS == 0:
            self.trim(_IDLE_ITERATIONS)

    def trim(self, idle_iterations: int = -1) -> None:
        """Free the buffers that have been idle for longer than this."""
        with self._lock:
            for blocks in self._idle.values():
                while blocks and blocks[0].last_used < self._iteration - idle_iterations:
                    blocks.popleft()

    def close(self) -> None:
        """Free idle memory now, and the rest as it comes back."""
        self._closed = True
        self._idle = {}

    def take(self, byte_count: int) -> Block:
        """A block for a lease."""
        size = fitting = _round_up(max(byte_count, _SMALLEST_BLOCK))
        with self._lock:
            while fitting <= 2 * size:
                if (blocks := self._idle.get(fitting)) and (block := _unused(blocks)):
                    return block
                fitting = _round_up(fitting + 1)
            self._idle.setdefault(size, deque())
            self.allocations += 1
        return Block(self._allocate(size), size)

    def _give_back(self, block: Block) -> None:
        # The garbage collector can call this anywhere, so it must take no lock.
        blocks = self._idle.get(block.size)
        if blocks is not None and not self._closed:
            block.last_used = self._iteration
            blocks.append(block)


@functools.lru_cache(maxsize=256)
def _interface(address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> dict[str, Any]:
    return {"version": 3, "data": (address, False), "shape": shape, "typestr": dtype.str}


def _unused(blocks: deque[Block]) -> Block | None:
    """Take the latest block that no stream of the user's may still be working on."""
    for place in reversed(range(len(blocks))):
        block = blocks[place]
        if not block.in_use_until or all(event.is_done() for event in block.in_use_until):
            del blocks[place]
            return block
    return None


def _round_up(byte_count: int) -> int:
    step = (1 << (byte_count.bit_length() - 1)) // _SIZES_PER_DOUBLING
    return -(-byte_count // step) * step
