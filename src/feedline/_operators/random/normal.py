import numpy as np

from feedline._operators.random.distribution import Distribution
from feedline._operators.registry import register
from feedline._operators.schema import PerSample, argument


@register("random.normal")
class Normal(Distribution):
    """Draw from a normal distribution."""

    family = "normal"
    draws_per_value = 2

    mean: PerSample[float] = argument(0.0, "The centre.")
    stddev: PerSample[float] = argument(1.0, "The standard deviation.", minimum=0)

    def transform(self, draws: np.ndarray) -> np.ndarray:
        # The Box-Muller transform.
        radius = np.sqrt(-2 * np.log1p(-draws[:, 0::2]))
        standard = radius * np.cos(2 * np.pi * draws[:, 1::2])
        return self.column("mean") + self.column("stddev") * standard
