import cv2
import numpy as np

from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample, SampleOperator
from feedline._operators.color.opencv_strips import convert_color
from feedline._operators.image_forms import ImageForms, as_planes, require_channels
from feedline._operators.registry import register
from feedline._operators.schema import REQUIRED, argument

LEVELS = 256

_FORMS = ImageForms("uint8", "HW HWC FHWC")
_MOST_TILES = 256


@register("clahe")
class Clahe(SampleOperator):
    """Equalize each tile of a grey or RGB uint8 image with a limit on contrast, and blend tiles."""

    tiles_x: int = argument(REQUIRED, "How many tiles across, at most 256.", minimum=1)
    tiles_y: int = argument(REQUIRED, "How many tiles down, at most 256.", minimum=1)
    clip_limit: float = argument(
        REQUIRED, "The most that a bin may hold, as a multiple of the mean. 0 sets no limit."
    )
    bins: int = argument(LEVELS, "The histogram's size. Only 256 is offered.", choices=[LEVELS])
    luma_only: bool = argument(
        True, "Equalize the lightness of an RGB image, L of Lab, rather than each channel."
    )

    def check(self) -> None:
        for name in ("tiles_x", "tiles_y"):
            if getattr(self, name) > _MOST_TILES:
                raise ValueError(f"{name!r} must be at most {_MOST_TILES}")

    def infer(self, image: TensorType) -> TensorType:
        image = _FORMS.checked_type(image)
        if image.layout and "C" in image.layout:
            require_channels(image, 1, 3)
        return image

    def run(self, image: Sample) -> Sample:
        pixels, layout = image.array, self.infer(TensorType.of(*image)).layout or ""
        out = self.output(pixels.shape, pixels.dtype)
        if out.size:
            for pair in zip(as_planes(pixels, layout), as_planes(out, layout), strict=True):
                self._equalize_frame(*pair)
        return Sample(out, layout)

    @property
    def limit(self) -> float:
        """A bin can't hold more than all the pixels, so larger limits are the same."""
        return min(max(self.clip_limit, 0), LEVELS)

    def equalize_channel(self, pixels: np.ndarray, channel: int, out: np.ndarray) -> None:
        """The two arrays may be the same."""
        equalizer = cv2.createCLAHE(self.limit, (self.tiles_x, self.tiles_y))
        out[..., channel] = equalizer.apply(pixels[..., channel])

    def _equalize_frame(self, pixels: np.ndarray, out: np.ndarray) -> None:
        if self.luma_only and pixels.shape[2] == 3:
            convert_color(pixels, cv2.COLOR_RGB2Lab, out)
            self.equalize_channel(out, 0, out)
            convert_color(out, cv2.COLOR_Lab2RGB, out)
        else:
            for channel in range(pixels.shape[2]):
                self.equalize_channel(pixels, channel, out)
