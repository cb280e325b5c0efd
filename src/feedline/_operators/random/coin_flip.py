import numpy as np

from feedline._ir.element_type import DataType
from feedline._operators.base import require
from feedline._operators.random.distribution import Distribution
from feedline._operators.registry import register
from feedline._operators.schema import PerSample, argument


@register("random.coin_flip")
class CoinFlip(Distribution):
    """Draw ones and zeros."""

    family = "coin"
    default_type = DataType.INT32

    probability: PerSample[float] = argument(0.5, "The chance of a one.", minimum=0)

    def check(self) -> None:
        super().check()
        if self.probability > 1:
            raise ValueError(f"'probability' must be at most 1, not {self.probability}")

    def transform(self, draws: np.ndarray) -> np.ndarray:
        probability = self.column("probability")
        if not self.known("probability"):
            require(probability <= 1, "'probability' must be at most 1")
        return draws < probability
