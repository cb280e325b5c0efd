from typing import cast

import cv2
import numpy as np

from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample, SampleOperator
from feedline._operators.color.opencv_strips import convert_color
from feedline._operators.image_forms import ImageForms, as_planes, require_channels
from feedline._operators.registry import register
from feedline._operators.schema import PerSample, argument

_FORMS = ImageForms("uint8", "HWC FHWC")
_LONGEST_SIDE = 65500  # libjpeg's limit


@register("jpeg_compression_distortion")
class JpegCompressionDistortion(SampleOperator):
    """Encode an RGB uint8 image as a 4:2:0 JPEG and decode it again."""

    quality: PerSample[int] = argument(50, "1 is the worst and 100 the best. Others are clamped.")

    def infer(self, image: TensorType) -> TensorType:
        image = _FORMS.checked_type(image)
        require_channels(image, 3)
        return image

    def run(self, image: Sample) -> Sample:
        pixels, layout = image.array, self.infer(TensorType.of(*image)).layout or ""
        if max(pixels.shape[-3:]) > _LONGEST_SIDE:
            raise ValueError(f"a JPEG can't have a side of more than {_LONGEST_SIDE} pixels")
        out = self.output(pixels.shape, pixels.dtype)
        options = [cv2.IMWRITE_JPEG_QUALITY, min(max(self.quality, 1), 100)]
        if out.size:
            for frame, result in zip(
                as_planes(pixels, layout), as_planes(out, layout), strict=True
            ):
                _, file = cv2.imencode(
                    ".jpg", convert_color(frame, cv2.COLOR_RGB2BGR, result), options
                )
                result[...] = cast(np.ndarray, cv2.imdecode(file, cv2.IMREAD_COLOR_RGB))
        return Sample(out, layout)
