import math

import numpy as np

from feedline._ir.element_type import DataType
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample, SampleOperator, require
from feedline._operators.detection.rows import require_integers
from feedline._operators.random.draws import RandomOperator, fill_draws, unit_draws
from feedline._operators.registry import register
from feedline._operators.schema import PerSample, argument
from feedline._storage.batch import shapes_of
from feedline._storage.tensor_list import TensorList

_EMPTY = "the mask has no pixels"
_LISTED_AT_ONCE = 4096


@register("segmentation.random_mask_pixel")
class RandomMaskPixel(RandomOperator, SampleOperator):
    """Draw the coordinates of one pixel of a mask."""

    family = "pixel"
    devices = ("cpu",)
    kernels = (fill_draws,)

    foreground: PerSample[int] = argument(
        0, "Nonzero to draw from the foreground, if there is any."
    )
    threshold: PerSample[float] = argument(0.0, "The foreground is the pixels above this.")
    value: PerSample[int | None] = argument(None, "Or those equal to this, in a mask of integers.")

    @property
    def by_sample(self) -> bool:
        return bool(self.foreground or self.node.arguments or self.given("value"))

    def check(self) -> None:
        self.exclusive("threshold", "value")

    def infer(self, mask: TensorType) -> TensorType:
        self._check_type(mask.dtype)
        return TensorType(DataType.INT64, PartialShape([mask.shape.rank]), "")

    def run(self, mask: Sample) -> Sample:
        pixels = mask.array
        self._check_type(DataType.of(pixels.dtype))
        if not pixels.size:
            raise ValueError(_EMPTY)
        draw = unit_draws(self.key(), range(self.sample_index, self.sample_index + 1), 1).item()
        place = _marked_place(self._foreground(pixels.ravel()), draw) if self.foreground else None
        place = int(draw * pixels.size) if place is None else place
        return Sample(np.array(np.unravel_index(place, pixels.shape), np.int64))

    def run_batch(self, masks: TensorList) -> TensorList:
        shapes = shapes_of(masks._samples)
        require(shapes > 0, _EMPTY)
        sizes = shapes.prod(1, keepdims=True)
        places = (unit_draws(self.key(), range(len(shapes)), 1) * sizes).astype(np.int64)
        return TensorList._of(places // (sizes // shapes.cumprod(1)) % shapes)

    def _check_type(self, element: DataType | None) -> None:
        if self.given("value") and element is not DataType.BOOL:
            require_integers(element, "with 'value', the mask")

    def _foreground(self, pixels: np.ndarray) -> np.ndarray:
        if self.value is not None:
            return (pixels.view(np.uint8) if pixels.dtype == bool else pixels) == self.value
        if pixels.dtype.kind in "iu" and math.isfinite(self.threshold):
            return pixels > math.floor(self.threshold)  # spares turning the pixels to floats
        with np.errstate(over="ignore"):
            return pixels > self.threshold


def _marked_place(marks: np.ndarray, draw: float) -> int | None:
    """Counting marks is much quicker than listing them, so the search halves them first."""
    count, first = int(np.count_nonzero(marks)), 0
    if not count:
        return None
    wanted = int(draw * count)
    while len(marks) > _LISTED_AT_ONCE:
        half = len(marks) // 2
        count = int(np.count_nonzero(marks[:half]))
        if wanted < count:
            marks = marks[:half]
        else:
            marks, first, wanted = marks[half:], first + half, wanted - count
    return first + int(marks.nonzero()[0][wanted])
