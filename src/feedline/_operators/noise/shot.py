import numpy as np

from feedline._operators.base import Sample
from feedline._operators.conversion import convert
from feedline._operators.noise.noise import Noise
from feedline._operators.registry import register
from feedline._operators.schema import PerSample, argument

_MOST_EVENTS = 1e15  # past this the noise is below the precision of float32


@register("noise.shot")
class ShotNoise(Noise):
    """Replace each value by `factor` times a Poisson count with the mean `value / factor`.

    A mean below 0 counts as 0.
    """

    family = "shot noise"

    # DALI documents a default of 20, but its outputs are multiples of 12.
    factor: PerSample[float] = argument(12.0, "What one event adds. 0 leaves the input as it is.")

    @np.errstate(all="ignore")
    def run(self, values: Sample) -> np.ndarray:
        clean = values.array
        out = self.output(clean.shape, clean.dtype)
        if self.factor == 0:
            return convert(clean, out)
        means = np.divide(clean.ravel(), self.factor, dtype=np.float64)
        noisy = self.generator().poisson(np.fmin(np.fmax(means, 0), _MOST_EVENTS)) * self.factor
        np.copyto(noisy, clean.ravel(), where=means > _MOST_EVENTS)
        convert(noisy, out.reshape(-1))
        return out
