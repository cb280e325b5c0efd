"""Every warp, with the compiled sampler in place of the plain one."""

from typing import Any

import numpy as np

from feedline._backends.cpu.tuned import warp_kernel
from feedline._backends.cpu.tuning import tuned_operator
from feedline._operators.conversion import convert
from feedline._operators.registry import public_operators
from feedline._operators.warps.sampler import FAR, Reading
from feedline._operators.warps.warp import LINEAR, NEAREST, Warp
from feedline._storage.arrays import BYTE

_FLOAT = np.dtype(np.float32)
_NO_MATRIX, _NO_PLANES = np.empty((0, 0)), np.empty((0, 0, 0), _FLOAT)


class _CompiledWarp(Warp):
    """Takes the nearest pixel of any type, and blends the types that float32 holds exactly."""

    def open(self) -> None:
        super().open()
        warp_kernel.warp_rows.load()

    def sample(
        self, pixels: np.ndarray, positions: np.ndarray, reading: Reading, out: np.ndarray
    ) -> None:
        method = _method(pixels, reading, out)
        if method is None:
            return super().sample(pixels, positions, reading, out)
        pool = self.context.resources.pool
        dtype = _FLOAT if method == warp_kernel.BLEND_FLOATS else pixels.dtype
        result = out if out.dtype == dtype else pool.empty(out.shape, dtype)
        fill, extents = _as_bytes(reading.fill, dtype), (0, *pixels.shape)[-4:-1]
        scratch = pool.empty((warp_kernel.scratch_size(extents, len(fill), out.shape[-2]),), BYTE)
        matrix, planes = (positions, _NO_PLANES) if positions.ndim == 2 else (_NO_MATRIX, positions)
        depth, height, width = extents
        warp_kernel.warp_rows(
            _as_bytes(pixels, dtype),
            depth,
            height,
            width,
            matrix,
            planes,
            method,
            reading.border,
            fill,
            scratch,
            result.reshape(-1).view(BYTE),
            out.shape[-3],
            out.shape[-2],
        )
        if result is not out:
            convert(result, out)
        return None


def _method(pixels: np.ndarray, reading: Reading, out: np.ndarray) -> int | None:
    if max(pixels.shape) >= FAR:
        return None
    if reading.interpolation is NEAREST:
        return warp_kernel.NEAREST
    if reading.interpolation is not LINEAR:
        return None
    is_image = pixels.ndim == 3 and pixels.shape[2] <= warp_kernel.MAX_BYTE_CHANNELS
    if is_image and pixels.dtype == out.dtype == BYTE:
        return warp_kernel.BLEND_BYTES
    return warp_kernel.BLEND_FLOATS if np.can_cast(pixels.dtype, _FLOAT) else None


def _as_bytes(values: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    # The kernel's signature takes only arrays that may be written.
    return values.astype(dtype, "C", copy=not values.flags.writeable).reshape(-1).view(BYTE)


for _name, _kind in public_operators().items():
    if issubclass(_kind, Warp):
        tuned_operator(_name)(type(_kind.__name__, (_CompiledWarp, _kind), {}))
