"""The sampler that all warps share, written plainly as the reference for the tuned one.

Positions are (x, y, z), and pixel `i` covers `[i, i + 1)`.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from feedline._operators.conversion import convert
from feedline._operators.enums import Interpolation

BORDERS = ("constant", "replicate", "reflect", "reflect_101", "wrap")
CONSTANT, REPLICATE, REFLECT, REFLECT_101, WRAP = range(len(BORDERS))
FAR = float(1 << 24)  # positions are held to this, up to which float32 counts exactly

SHARPNESS = -0.75  # of the cubic filter, as in OpenCV


class Reading(NamedTuple):
    """How pixels are read between their centres, and beyond the image."""

    interpolation: Interpolation
    border: int
    fill: np.ndarray
    """One pixel of the input's type, for the constant border."""


def warp(pixels: np.ndarray, positions: np.ndarray, reading: Reading, out: np.ndarray) -> None:
    """Fill `out` from `pixels`. Both are HWC, or both DHWC.

    `positions` is a 4 x 4 projective matrix, which takes the centre of an output pixel to its
    place in the input, or it is those places: a float32 plane of x and one of y.
    """
    extents = pixels.shape[:-1]
    padded = np.empty((*(extent + 2 for extent in extents), pixels.shape[-1]), pixels.dtype)
    padded[...] = reading.fill
    padded[(slice(1, -1),) * len(extents)] = pixels
    with np.errstate(all="ignore"):
        planes = positions if positions.ndim == 3 else _projected(positions, out.shape[:-1])
        taps = [
            [(_bordered(index, extent, reading.border) + 1, weight) for index, weight in axis]
            for plane, extent in zip(planes[::-1], extents, strict=True)
            for axis in [_taps(plane, reading.interpolation)]
        ]
        if reading.interpolation is Interpolation.INTERP_NN:
            convert(padded[tuple(axis[0][0] for axis in taps)], out)
            return
        total = np.zeros(out.shape)
        for corner in itertools.product(*taps):
            indices, weights = zip(*corner, strict=True)
            total += padded[indices] * np.expand_dims(math.prod(weights), -1)
    convert(total, out)


def _projected(matrix: np.ndarray, extents: Sequence[int]) -> np.ndarray:
    z, y, x = (each + 0.5 for each in np.indices((1, *extents)[-3:], sparse=True))
    *planes, scale = (row[0] * x + (row[1] * y + row[2] * z + row[3]) for row in matrix)
    places = np.array(planes[: len(extents)]) / scale
    return places.astype(np.float32).reshape(len(extents), *extents)


def _taps(plane: np.ndarray, interpolation: Interpolation) -> list[tuple[np.ndarray, np.ndarray]]:
    """The pixels along one axis that make each output, and their weights."""
    places = np.fmin(np.fmax(plane.astype(np.float64), -FAR), FAR)
    if interpolation is Interpolation.INTERP_NN:
        return [(np.floor(places).astype(np.intp), np.ones(()))]
    before = np.floor(places - 0.5).astype(np.intp)
    past = places - 0.5 - before
    if interpolation is Interpolation.INTERP_LINEAR:
        return [(before, 1 - past), (before + 1, past)]
    return [(before + step, _cubic(np.abs(past - step))) for step in range(-1, 3)]


def _cubic(t: np.ndarray) -> np.ndarray:
    near = ((SHARPNESS + 2) * t - (SHARPNESS + 3)) * t * t + 1
    return np.where(t < 1, near, SHARPNESS * (t - 1) * (t - 2) ** 2)


def _bordered(index: np.ndarray, extent: int, border: int) -> np.ndarray:
    """The pixel that stands for each index. -1 and `extent` stand for the fill."""
    if border == CONSTANT:
        return np.clip(index, -1, extent)
    if border == REPLICATE or extent == 1:
        return np.clip(index, 0, extent - 1)
    if border == WRAP:
        return index % extent
    if border == REFLECT:
        return np.minimum(index % (2 * extent), (-1 - index) % (2 * extent))
    return np.minimum(index % (2 * extent - 2), -index % (2 * extent - 2))
