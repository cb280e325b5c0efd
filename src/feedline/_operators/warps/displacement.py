"""Warps that move each pixel by a formula or at random."""

import numpy as np

from feedline._operators.base import Sample
from feedline._operators.enums import Interpolation
from feedline._operators.random.draws import RandomOperator, fill_draws, unit_draws
from feedline._operators.registry import register
from feedline._operators.schema import PerSample, argument
from feedline._operators.warps.sampler import FAR
from feedline._operators.warps.warp import LINEAR, NEAREST, Warp

_FREQUENCY = 0.049087  # a wave in 128 pixels


class Displacement(Warp):
    interp_type: Interpolation = argument(NEAREST, "The filter.", choices=[NEAREST, LINEAR])
    fill_value: float = argument(0.0, "The value of everything outside the input.")
    mask: PerSample[int] = argument(1, "Samples for which this is 0 stay as they are.")

    def locate(self, x: np.ndarray, y: np.ndarray, places: np.ndarray) -> None:
        """Fill the planes of x and y, from a row of column numbers and a column of row numbers."""
        raise NotImplementedError

    def run(self, image: Sample) -> Sample:
        height, width = self.extents_of(image)
        if not (self.mask and image.array.size):
            return Sample(image.array, "HWC")
        places = self.context.resources.pool.empty((2, height, width), np.dtype(np.float32))
        x, y = np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)
        with np.errstate(all="ignore"):
            self.locate(x, y[:, np.newaxis], places)
        return self.warped(image, places, (height, width), self.interp_type, (self.fill_value,))


@register("water")
class Water(Displacement):
    """Ripple an image: rows shift along a sine wave, and columns along a cosine wave."""

    ampl_x: float = argument(10.0, "How far a row shifts at most, in pixels.")
    ampl_y: float = argument(10.0, "How far a column shifts at most, in pixels.")
    freq_x: float = argument(_FREQUENCY, "The radians from one row to the next.")
    freq_y: float = argument(_FREQUENCY, "The radians from one column to the next.")
    phase_x: float = argument(0.0, "The radians at the first row.")
    phase_y: float = argument(0.0, "The radians at the first column.")

    def locate(self, x: np.ndarray, y: np.ndarray, places: np.ndarray) -> None:
        np.add(x, self.ampl_x * np.sin(self.freq_x * y + self.phase_x), out=places[0])
        np.add(y, self.ampl_y * np.cos(self.freq_y * x + self.phase_y), out=places[1])


@register("sphere")
class Sphere(Displacement):
    """Bulge an image, as if it were wrapped on a ball."""

    def locate(self, x: np.ndarray, y: np.ndarray, places: np.ndarray) -> None:
        middle_x, middle_y = len(x) / 2, len(y) / 2
        x, y, radius = x + 0.5 - middle_x, y + 0.5 - middle_y, max(len(x), len(y), 2) // 2
        distance = np.sqrt(np.add(x * x, y * y, out=places[1]), out=places[1])
        np.multiply(distance, x / radius, out=places[0])
        np.multiply(distance, y / radius, out=places[1])
        places[0] += middle_x
        places[1] += middle_y


@register("jitter")
class Jitter(Displacement, RandomOperator):
    """Take each pixel from a random place nearby. The frames of a sequence move alike."""

    family = "jitter"
    kernels = (fill_draws,)

    nDegree: int = argument(
        2, "Each coordinate moves by one of this many whole steps, about 0.", minimum=1
    )

    def check(self) -> None:
        if self.nDegree > FAR:
            raise ValueError(f"'nDegree' must be at most {FAR:.0f}")

    def locate(self, x: np.ndarray, y: np.ndarray, places: np.ndarray) -> None:
        sample = range(self.sample_index, self.sample_index + 1)
        draws = unit_draws(self.key(), sample, places.size).reshape(places.shape)
        np.floor(np.multiply(draws, self.nDegree, out=draws), out=places)
        for plane, own, extent in zip(places, (x, y), (len(x), len(y)), strict=True):
            plane += own + (0.5 - self.nDegree // 2)
            np.clip(plane, 0.5, extent - 0.5, out=plane)
