"""The crop of the SSD paper, in one operator for the image, its boxes and their labels."""

from collections.abc import Sequence

import numpy as np

from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._ops.base import Sample, SampleOperator
from feedline._ops.random.draws import RandomOperator
from feedline._ops.registry import register
from feedline._ops.schema import argument

_LEAST_OVERLAPS = (None, 0.0, 0.1, 0.3, 0.5, 0.7, 0.9)  # None keeps the whole image
_LEAST_SIDE = 0.3
_ATTEMPTS_AT_ONCE = 64


@register("ssd_random_crop")
class SsdRandomCrop(RandomOperator, SampleOperator):
    """Crop an HWC image so that all its boxes overlap the window by a share that is drawn too.

    The inputs and the outputs are the image, its boxes as relative ltrb, and their labels. Boxes
    whose centres are outside are dropped. `random_bbox_crop` has more choices, and can be fused
    with the decoder.
    """

    family = "ssd_random_crop"
    arity = (3, 3)
    devices = ("cpu",)

    num_attempts: int = argument(1, "The windows to try before drawing another share.", minimum=1)

    def output_count(self) -> int:
        return 3

    def infer(
        self, image: TensorType, boxes: TensorType, labels: TensorType
    ) -> Sequence[TensorType]:
        return [
            TensorType(image.dtype, PartialShape.dynamic(3), image.layout),
            TensorType(DataType.FLOAT, PartialShape([None, 4]), ""),
            TensorType(labels.dtype, PartialShape.dynamic(labels.shape.rank), ""),
        ]

    def run(self, image: Sample, boxes: Sample, labels: Sample) -> list[np.ndarray | Sample]:
        pixels, corners, classes = image.array, boxes.array.astype(np.float32), labels.array
        if pixels.ndim != 3 or image.layout not in ("", "HWC"):
            raise ValueError(f"needs an HWC image, not {TensorType.of(pixels, image.layout)}")
        if corners.shape[1:] != (4,) or classes.shape[:1] != corners.shape[:1]:
            shapes = f"{list(corners.shape)} and {list(classes.shape)}"
            raise ValueError(f"needs boxes of the shape [n, 4] and n labels, not {shapes}")
        if (found := self._window(corners)) is not None:
            window, kept = found
            start, end = np.tile(window[:2], 2), np.tile(window[2:], 2)
            corners = ((corners[kept].clip(start, end) - start) / (end - start)).astype(np.float32)
            left, top, right, bottom = np.rint(window * np.tile(pixels.shape[1::-1], 2)).astype(int)
            pixels, classes = pixels[top:bottom, left:right], classes[kept]
        return [Sample(pixels.copy(), image.layout), Sample(corners), Sample(classes.copy())]

    def _window(self, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """The window as relative ltrb, and which boxes it keeps."""
        draw = np.random.Generator(np.random.SFC64([self.key(), self.sample_index])).random
        while (least := _LEAST_OVERLAPS[int(draw() * len(_LEAST_OVERLAPS))]) is not None:
            for tried in range(0, self.num_attempts, _ATTEMPTS_AT_ONCE):
                count = min(self.num_attempts - tried, _ATTEMPTS_AT_ONCE)
                sides = _LEAST_SIDE + (1 - _LEAST_SIDE) * draw((count, 1, 2))
                starts = (1 - sides) * draw((count, 1, 2))
                ends, centres = starts + sides, (boxes[:, :2] + boxes[:, 2:]) / 2
                kept = ((centres >= starts) & (centres <= ends)).all(axis=2)
                suits = (sides.max(axis=2) <= 2 * sides.min(axis=2))[:, 0] & kept.any(axis=1)
                suits &= (_overlaps(boxes, starts, ends) >= least).all(axis=1)
                if suits.any():
                    first = suits.argmax()
                    return np.append(starts[first], ends[first]), kept[first]
        return None


def _overlaps(boxes: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Intersection over union, with a row for each window and a column for each box."""
    shared = (np.minimum(boxes[:, 2:], ends) - np.maximum(boxes[:, :2], starts)).clip(0).prod(2)
    return shared / ((boxes[:, 2:] - boxes[:, :2]).prod(1) + (ends - starts).prod(2) - shared)
