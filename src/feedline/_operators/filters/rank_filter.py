"""What the filters that pick one value from a rectangle have in common."""

import numpy as np

from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample
from feedline._operators.filters.correlation import per_axis
from feedline._operators.frames import FrameOperator
from feedline._operators.image_forms import ImageForms, as_planes

_FORMS = ImageForms("uint8 int8 uint16 int16 int32 float32", "HW HWC CHW FHW FHWC FCHW")


class RankFilter(FrameOperator):
    def infer(self, image: TensorType, *_: TensorType) -> TensorType:
        return _FORMS.checked_type(image)

    def run(self, image: Sample) -> Sample:
        pixels, layout = _FORMS.checked(image)
        self.check()
        out = self.output(pixels.shape, pixels.dtype)
        if out.size:
            self.pick(as_planes(pixels, layout), as_planes(out, layout))
        return Sample(out, layout)

    def pick(self, planes: np.ndarray, out: np.ndarray) -> None:
        """Both arrays have the axes (plane, row, column, channel), and are not empty."""
        raise NotImplementedError

    def down_and_across(self, name: str) -> tuple[int, int]:
        """An argument that is written with the horizontal value first."""
        across, down = per_axis(name, getattr(self, name), 2)
        return down, across
