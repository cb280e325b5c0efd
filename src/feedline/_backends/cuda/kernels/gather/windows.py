"""Tables that say where in its source each element of a result lies.

A window has a row for each sample and each axis of the result. Along an axis the result has SIZE
elements. The first is at ORIGIN in the source, which has EXTENT of them, STRIDE apart.
"""

from typing import Any

import numpy as np

from feedline._devices.dialect import device_routine

COLUMNS = 4
SIZE, STRIDE, ORIGIN, EXTENT = range(COLUMNS)


def dense_strides(shapes: np.ndarray) -> np.ndarray:
    strides = np.ones_like(shapes)
    strides[:, :-1] = shapes[:, :0:-1].cumprod(axis=1)[:, ::-1]
    return strides


def window(sizes: np.ndarray, strides: np.ndarray) -> np.ndarray:
    """One that lies wholly in its source."""
    return np.stack([sizes, strides, np.zeros_like(sizes), sizes], axis=2)


def window_on(shapes: np.ndarray, origins: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """One on dense samples, which may reach outside them."""
    return np.stack([sizes, dense_strides(shapes), origins, shapes], axis=2)


def reaches_outside(axes: np.ndarray) -> np.ndarray:
    return (axes[..., ORIGIN] < 0) | (axes[..., ORIGIN] + axes[..., SIZE] > axes[..., EXTENT])


def merged(axes: np.ndarray, *, repeats: bool = False) -> np.ndarray:
    """As kernels take a window: the innermost axis first, and as few as can be.

    Each axis but the last costs a division. One whose border `repeats` keeps its own.
    """
    if not axes.shape[1]:
        return window(*np.ones((2, len(axes), 1), np.int64))
    inner, outer = axes[:, 1:], axes[:, :-1]
    joins = (inner[..., ORIGIN] == 0) & (inner[..., SIZE] == inner[..., EXTENT])
    joins &= outer[..., STRIDE] == inner[..., STRIDE] * inner[..., EXTENT]
    if repeats:
        joins &= ~reaches_outside(outer)
    runs = [axes[:, -1]]
    for axis, is_joined in reversed(list(enumerate(joins.all(axis=0).tolist()))):
        if is_joined:
            run = axes[:, axis] * runs[-1][:, SIZE, np.newaxis]
            run[:, STRIDE] = runs[-1][:, STRIDE]
            runs[-1] = run
        else:
            runs.append(axes[:, axis])
    return np.stack(runs, axis=1)


@device_routine
def divided(count: Any, divisor: Any) -> Any:
    """`divmod` of numbers that are not negative, which spares the corrections for signs."""
    quotient = np.int64(np.uint64(count) // np.uint64(divisor))
    return quotient, np.int64(count) - quotient * divisor


@device_routine
def place_of(item: Any, axes: Any) -> Any:
    """Where an element is in a source that holds the whole of this merged window."""
    rest, place, axis = np.int64(item), np.int64(0), 0
    while rest >= axes[axis, SIZE]:
        rest, position = divided(rest, axes[axis, SIZE])
        place += position * axes[axis, STRIDE]
        axis += 1
    return place + rest * axes[axis, STRIDE]
