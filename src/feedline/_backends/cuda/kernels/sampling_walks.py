"""The table that takes a thread from the number of an output pixel to its places in memory.

Each sample has a row for its start and a row for each axis. Crops, flips and a new order of the
axes are all in its strides, so one kernel serves every layout and rank.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline._devices.dialect import device_routine
from feedline._operators.sampling import plan
from feedline._storage.device_batch import DeviceSamples

COUNT, SOURCE, TARGET = range(3)  # columns: an extent, and the strides on either side
START = 0  # the row that has the number of pixels, and the places of the first
CHANNELS, ACROSS, DOWN, _FIRST_OUTER = range(1, 5)

ABSENT = -1  # stands for an axis that the samples lack


class Roles(NamedTuple):
    """Which axis of the source each row of the table is for."""

    channels: int
    across: int
    down: int
    outer: tuple[int, ...]

    @classmethod
    def of(cls, order: Sequence[int], channels: int, filtered: Sequence[int]) -> "Roles":
        """Neighbouring threads get neighbouring outputs, as far as the filtered axes allow."""
        inner_first = [axis for axis in reversed(order) if axis != channels]
        plane = sorted(inner_first, key=lambda axis: axis not in filtered)[:2]
        across, down, *_ = (*sorted(plane, key=inner_first.index), ABSENT, ABSENT)
        return cls(channels, across, down, tuple(x for x in inner_first if x not in plane))


def walks_of(
    source: DeviceSamples,
    target: DeviceSamples,
    plans: np.ndarray,
    order: Sequence[int],
    roles: Roles,
    filters: bool,
) -> np.ndarray:
    """With `filters`, the source's plane is left whole, as the taps say where to read in it."""
    count, rank = source.shapes.shape
    is_flipped = plans[..., plan.STEP] < 0
    firsts = plans[..., plan.ORIGIN].astype(np.int64) - is_flipped
    if filters:
        plane = [axis for axis in (roles.across, roles.down) if axis != ABSENT]
        is_flipped[:, plane], firsts[:, plane] = False, 0
    strides = _strides(source.shapes)

    axes = np.zeros((count, rank + 1, 3), np.int64)
    axes[:, ABSENT, COUNT] = 1
    axes[:, order, COUNT] = target.shapes
    axes[:, order, TARGET] = _strides(target.shapes)
    axes[:, :rank, SOURCE] = np.where(is_flipped, -strides, strides)

    walks = axes.take([ABSENT, roles.channels, roles.across, roles.down, *roles.outer], axis=1)
    walks[:, START, COUNT] = walks[:, ACROSS:, COUNT].prod(axis=1) * (walks[:, CHANNELS, COUNT] > 0)
    walks[:, START, SOURCE] = source.starts() + (firsts * strides).sum(axis=1)
    walks[:, START, TARGET] = target.starts()
    return walks


def _strides(shapes: np.ndarray) -> np.ndarray:
    strides = np.ones_like(shapes)
    strides[:, :-1] = shapes[:, :0:-1].cumprod(axis=1)[:, ::-1]
    return strides


@device_routine
def row_of(walks: Any, sample: int, row: int) -> tuple[int, int, int]:
    return walks[sample, row, COUNT], walks[sample, row, SOURCE], walks[sample, row, TARGET]


@device_routine
def _peeled(number: int, extent: int) -> tuple[int, int]:
    """The position on an axis, and the number that is left for the axes outside it."""
    rest = np.int64(np.uint64(number) // np.uint64(extent))  # unsigned needs no fix for signs
    return number - rest * extent, rest  # type: ignore[return-value]


@device_routine
def located(walks: Any, sample: int, pixel: int) -> tuple[int, int, int, int]:
    """A pixel's column and row, where its plane is in the source, and its place in the target."""
    _, plane, place = row_of(walks, sample, START)
    x, y = _peeled(pixel, walks[sample, ACROSS, COUNT])
    if walks.shape[1] > _FIRST_OUTER:
        y, rest = _peeled(y, walks[sample, DOWN, COUNT])
        for row in range(_FIRST_OUTER, walks.shape[1]):
            extent, source_stride, target_stride = row_of(walks, sample, row)
            position, rest = _peeled(rest, extent)
            plane += position * source_stride
            place += position * target_stride
    place += x * walks[sample, ACROSS, TARGET] + y * walks[sample, DOWN, TARGET]
    return x, y, plane, place
