"""The largest or smallest value of a rectangle, found an axis at a time."""

from typing import ClassVar

import numpy as np

from feedline._operators.filters.borders import padding
from feedline._operators.filters.rank_filter import RankFilter
from feedline._operators.registry import register
from feedline._operators.schema import Ints, PerSample, argument

# Pixels outside a constant border never win, and neither do repeats of the edge.
_BORDERS = {
    "constant": "clamp",
    "replicate": "clamp",
    "reflect": "reflect_1001",
    "reflect_101": "reflect_101",
    "wrap": "wrap",
}


class Morphology(RankFilter):
    winner: ClassVar[np.ufunc]

    mask_size: PerSample[Ints] = argument(
        (3, 3), "The rectangle's width and height, or one size for both.", minimum=1
    )
    anchor: PerSample[Ints] = argument(
        (-1, -1), "The x and y in the rectangle of the output pixel. -1 is the middle.", minimum=-1
    )
    iterations: int = argument(
        1, "How many times over. The rectangle is grown to match, and applied once.", minimum=0
    )
    border_mode: str = argument(
        "constant", "What lies beyond the edge. `constant` leaves it out.", choices=_BORDERS
    )

    def check(self) -> None:
        if self.known("mask_size", "anchor"):
            self._margins()

    def pick(self, planes: np.ndarray, out: np.ndarray) -> None:
        for axis, margins in enumerate(self._margins(), start=1):
            size = planes.shape[axis]
            before, after = (min(margin, 2 * size) for margin in margins)  # more only repeats
            padded = padding(size, before, after, _BORDERS[self.border_mode])
            self.context.resources.allowed((planes.size // size, len(padded.sources)))
            lines, covered = padded.applied(planes, axis, 0).swapaxes(0, axis), 1
            while covered <= before + after:  # each round doubles the span that a value covers
                shift = min(covered, before + after + 1 - covered)
                lines, covered = self.winner(lines[:-shift], lines[shift:]), covered + shift
            planes = lines.swapaxes(0, axis)
        out[...] = planes

    def _margins(self) -> list[tuple[int, int]]:
        margins = []
        sizes, anchors = self.down_and_across("mask_size"), self.down_and_across("anchor")
        for size, anchor in zip(sizes, anchors, strict=True):
            if anchor >= size:
                raise ValueError(f"'anchor' is {anchor}, outside a 'mask_size' of {size}")
            before = size // 2 if anchor < 0 else anchor
            margins.append((before * self.iterations, (size - 1 - before) * self.iterations))
        return margins


@register("experimental.dilate")
class Dilate(Morphology):
    """Give each value the largest of a rectangle around it."""

    winner = np.maximum


@register("experimental.erode")
class Erode(Morphology):
    """Give each value the smallest of a rectangle around it."""

    winner = np.minimum
