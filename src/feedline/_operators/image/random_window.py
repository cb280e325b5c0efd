"""The window of random area and aspect, which the ImageNet recipe cuts."""

import math

import numpy as np

from feedline._native.hashing import unit_draw
from feedline._native.jit import Float64Cube, kernel, routine
from feedline._operators.random.draws import RandomOperator
from feedline._operators.sampling.plan import HIGH, ORIGIN, SIZE
from feedline._operators.schema import Floats, argument

_MAX_ATTEMPTS = 1_000_000
_CORNER_DRAWS = 2  # they come first, so that they do not depend on the number of attempts
_ASPECT_SLACK = 1e-6  # the default 1.333333 is meant to admit 4:3


@routine
def _draw_size(
    key: int,
    sample: int,
    image: tuple[float, float],
    areas: tuple[float, float],
    aspects: tuple[float, float],
    attempts: int,
) -> tuple[float, float]:
    rows, columns = image
    least, most = aspects[0] * (1 - _ASPECT_SLACK), aspects[1] * (1 + _ASPECT_SLACK)
    for attempt in range(attempts):
        first_draw = _CORNER_DRAWS + 2 * attempt
        share = areas[0] + (areas[1] - areas[0]) * unit_draw(key, sample, first_draw)
        aspect = aspects[0] * (aspects[1] / aspects[0]) ** unit_draw(key, sample, first_draw + 1)
        height = max(np.floor(math.sqrt(share * rows * columns / aspect) + 0.5), 1.0)
        width = max(np.floor(math.sqrt(share * rows * columns * aspect) + 0.5), 1.0)
        if height <= rows and width <= columns and least <= width / height <= most:
            return height, width
    # No attempt fitted: take the largest window of an allowed aspect, within the largest area.
    width = max(min(columns, np.floor(rows * most)), 1.0)
    height = max(min(rows, np.floor(columns / least)), 1.0)
    shrink = min(math.sqrt(areas[1] * rows * columns / (width * height)), 1.0)
    return max(np.floor(height * shrink), 1.0), max(np.floor(width * shrink), 1.0)


@kernel()
def draw_windows(
    plans: Float64Cube,
    row_axis: int,
    column_axis: int,
    key: int,
    least_area: float,
    most_area: float,
    least_aspect: float,
    most_aspect: float,
    attempts: int,
) -> None:
    areas, aspects = (least_area, most_area), (least_aspect, most_aspect)
    for sample in range(len(plans)):
        rows, columns = plans[sample, row_axis], plans[sample, column_axis]
        if rows[HIGH] == 0 or columns[HIGH] == 0:
            continue
        image = (rows[HIGH], columns[HIGH])
        rows[SIZE], columns[SIZE] = _draw_size(key, sample, image, areas, aspects, attempts)
        for number, axis in enumerate((rows, columns)):
            axis[ORIGIN] = np.floor((axis[HIGH] - axis[SIZE] + 1) * unit_draw(key, sample, number))


class RandomWindow(RandomOperator):
    family = "window"

    random_area: Floats = argument((0.08, 1.0), "The range of the window's share of the area.")
    random_aspect_ratio: Floats = argument((0.75, 1.333333), "The range of its width over height.")
    num_attempts: int = argument(10, "Draws before the largest allowed window is taken.", minimum=1)

    def check_window(self) -> None:
        for name in ("random_area", "random_aspect_ratio"):
            ends = getattr(self, name)
            if len(ends) not in (1, 2) or not 0 <= ends[0] <= ends[-1] < math.inf or not ends[-1]:
                raise ValueError(f"{name!r} must be a positive range, smaller first, not {ends}")
        if self.random_aspect_ratio[0] == 0:
            raise ValueError("'random_aspect_ratio' must be above zero")
        if self.num_attempts > _MAX_ATTEMPTS:
            raise ValueError(f"'num_attempts' must be at most {_MAX_ATTEMPTS}")

    def draw_window(self, plans: np.ndarray, layout: str) -> None:
        areas, aspects = self.random_area, self.random_aspect_ratio
        ranges = (areas[0], areas[-1], aspects[0], aspects[-1])
        axes = layout.index("H"), layout.index("W")
        draw_windows(plans, *axes, self.key(), *ranges, self.num_attempts)
