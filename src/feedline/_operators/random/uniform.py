import math

import numpy as np

from feedline._operators.base import require
from feedline._operators.random.distribution import Distribution
from feedline._operators.registry import register
from feedline._operators.schema import Floats, PerSample, argument

_RANGE_RULE = "'range' must be two finite numbers, the smaller first"


@register("random.uniform")
class Uniform(Distribution):
    """Draw evenly from an interval, or from a list of values."""

    family = "uniform"

    range: PerSample[Floats] = argument(
        (-1.0, 1.0),
        "The interval, without its upper end. For an integer type the ends lose their fractions"
        " and draws are rounded, so both ends occur, half as often as the values between.",
    )
    values: PerSample[Floats | None] = argument(None, "Choices to draw from instead.")

    @property
    def by_sample(self) -> bool:
        return super().by_sample or not self.known("values")

    def check(self) -> None:
        super().check()
        self.exclusive("range", "values")
        if len(self.range) != 2 or not -math.inf < self.range[0] <= self.range[1] < math.inf:
            raise ValueError(f"{_RANGE_RULE}, not {self.range}")
        if self.values == ():
            raise ValueError("'values' is empty")

    def transform(self, draws: np.ndarray) -> np.ndarray:
        if self.values is not None:
            self.check()
            return np.array(self.values)[(draws * len(self.values)).astype(np.intp)]
        ends = self.column("range")
        if ends.shape[1] != 2:
            raise ValueError(_RANGE_RULE)
        low, high = ends[:, :1], ends[:, 1:]
        require(low <= high, _RANGE_RULE)
        element = self.element.numpy
        if element.kind != "f":
            return np.trunc(low) + draws * (np.trunc(high) - np.trunc(low))
        drawn = low + draws * (high - low)
        # Rounding to the output type must not reach the upper end.
        return np.minimum(drawn, np.nextafter(high.astype(element), low.astype(element)))
