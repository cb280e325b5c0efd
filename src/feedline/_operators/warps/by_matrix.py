"""Warps by a matrix that the user gives."""

import math

import numpy as np

from feedline._operators.base import Sample
from feedline._operators.enums import Interpolation
from feedline._operators.registry import register
from feedline._operators.schema import Floats, PerSample, argument
from feedline._operators.warps.sampler import BORDERS
from feedline._operators.warps.warp import LINEAR, NEAREST, AffineWarp, SizedWarp

# Where the values of a matrix of each size go in one of 4 x 4.
_PLACES = {6: np.array([0, 1, 3, 4, 5, 7]), 9: np.array([0, 1, 3, 4, 5, 7, 12, 13, 15])}
_PLACES[12] = np.arange(12)
_IDENTITY = np.eye(4)
_HALF_PIXEL = np.array([[0, 0, 0, 0.5], [0, 0, 0, 0.5], [0, 0, 0, 0], [0, 0, 0, 0]])


class _ByMatrix(SizedWarp):
    arity = (1, 2)

    matrix: PerSample[Floats] = argument((), "The matrix, row by row. A second input may give it.")
    inverse_map: bool = argument(
        True, "Whether the matrix maps the output to the input, and not the input to the output."
    )

    def check(self) -> None:
        if self.given("matrix") == (len(self.node.inputs) == 2):
            raise ValueError("needs either 'matrix' or a second input")
        if not all(map(math.isfinite, self.matrix)):
            raise ValueError("'matrix' must be finite")

    def backward_matrix(self, given: Sample | None, count: int) -> np.ndarray:
        """From the user's matrix of `count` values, the one of 4 x 4 that maps output to input."""
        values = self.schema["matrix"].convert_sample(given.array) if given else self.matrix
        if len(values) != count:
            raise ValueError(f"'matrix' needs {count} values for this input, not {len(values)}")
        matrix = _IDENTITY.copy()
        matrix.put(_PLACES[count], values)
        try:
            return matrix if self.inverse_map else np.linalg.inv(matrix)
        except np.linalg.LinAlgError:
            raise ValueError("'matrix' has no inverse, which 'inverse_map' asks for") from None


@register("warp_affine")
class WarpAffine(_ByMatrix, AffineWarp):
    """Warp images by a 2 x 3 matrix on (x, y), or volumes by a 3 x 4 matrix on (x, y, z).

    The origin is the outer corner of the first pixel.
    """

    def run(self, image: Sample, given: Sample | None = None) -> Sample:
        extents = self.extents_of(image)
        matrix = self.backward_matrix(given, len(extents) * (len(extents) + 1))
        return self.transformed(image, matrix, self.chosen_size(len(extents)) or extents)


@register("experimental.warp_perspective")
class WarpPerspective(_ByMatrix):
    """Warp images by a 3 x 3 projective matrix on (x, y, 1)."""

    layouts = ("HWC", "HW", "CHW")

    interp_type: Interpolation = argument(
        LINEAR, "The filter.", choices=[NEAREST, LINEAR, Interpolation.INTERP_CUBIC]
    )
    border_mode: str = argument("constant", "What lies outside the input.", choices=BORDERS)
    fill_value: Floats = argument((), "The constant border: one value, or one a channel.")
    pixel_origin: str = argument(
        "corner", "Which point of the first pixel is (0, 0).", choices=["corner", "center"]
    )

    def run(self, image: Sample, given: Sample | None = None) -> Sample:
        matrix = self.backward_matrix(given, 9)
        if self.pixel_origin == "center":
            matrix = (_IDENTITY + _HALF_PIXEL) @ matrix @ (_IDENTITY - _HALF_PIXEL)
        extents = self.chosen_size(2) or self.extents_of(image)
        fill, border = self.fill_value or (0.0,), BORDERS.index(self.border_mode)
        return self.warped(image, matrix, extents, self.interp_type, fill, border)
