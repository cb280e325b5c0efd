import cv2
import numpy as np

from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample, SampleOperator
from feedline._operators.image_forms import ImageForms, as_planes
from feedline._operators.registry import register

_FORMS = ImageForms("uint8", "HW HWC CHW FHW FHWC FCHW")


@register("equalize")
class Equalize(SampleOperator):
    """Flatten the histogram of each channel of a uint8 image, or of each frame."""

    def infer(self, image: TensorType) -> TensorType:
        return _FORMS.checked_type(image)

    def run(self, image: Sample) -> Sample:
        pixels, layout = _FORMS.checked(image)
        out = self.output(pixels.shape, pixels.dtype)
        if out.size:
            for pair in zip(as_planes(pixels, layout), as_planes(out, layout), strict=True):
                self.equalize(*pair)
        return Sample(out, layout)

    def equalize(self, pixels: np.ndarray, out: np.ndarray) -> None:
        for channel in range(pixels.shape[2]):
            out[..., channel] = cv2.equalizeHist(pixels[..., channel])
