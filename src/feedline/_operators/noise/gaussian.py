import numpy as np

from feedline._operators.base import Sample
from feedline._operators.conversion import convert
from feedline._operators.noise.noise import Noise
from feedline._operators.registry import register
from feedline._operators.schema import PerSample, argument


@register("noise.gaussian")
class GaussianNoise(Noise):
    """Add a draw from a normal distribution to each value."""

    family = "gaussian noise"

    mean: PerSample[float] = argument(0.0, "The centre of the distribution.")
    stddev: PerSample[float] = argument(1.0, "Its standard deviation.", minimum=0)

    @np.errstate(all="ignore")
    def run(self, values: Sample) -> np.ndarray:
        clean = values.array
        out = self.output(clean.shape, clean.dtype)
        noisy = self.generator().standard_normal(clean.size, np.result_type(clean, np.float32))
        noisy *= self.stddev
        noisy += self.mean
        noisy += clean.ravel()
        convert(noisy, out.reshape(-1))
        return out
