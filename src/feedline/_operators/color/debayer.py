import cv2

from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample
from feedline._operators.color.opencv_strips import convert_color
from feedline._operators.frames import FrameOperator
from feedline._operators.image_forms import ImageForms, as_planes, require_channels
from feedline._operators.registry import register
from feedline._operators.schema import REQUIRED, Ints, PerSample, argument

_LAYOUTS = "HW HWC FHW FHWC"
_FORMS, _VNG_FORMS = ImageForms("uint8 uint16", _LAYOUTS), ImageForms("uint8", _LAYOUTS)
_PATTERNS: dict[Ints, str] = {(0, 0): "BG", (0, 1): "GB", (1, 0): "GR", (1, 1): "RG"}
_TARGETS = {
    "bilinear_ocv": "RGB",
    "edgeaware_ocv": "RGB_EA",
    "vng_ocv": "RGB_VNG",
    "gray_ocv": "GRAY",
}
_MARGIN, _VNG_MARGIN = 2, 8  # the rows that an algorithm reads, or treats as a border


@register("debayer")
class Debayer(FrameOperator):
    """Make an RGB or grey image from the one channel of a Bayer sensor. Its sides must be even."""

    blue_position: PerSample[Ints] = argument(
        REQUIRED, "The row and column of blue in the 2 x 2 tile that starts at pixel (1, 1)."
    )
    algorithm: str = argument(
        "bilinear_ocv",
        "Which of OpenCV's methods fills in the missing colours. `vng_ocv` takes only uint8, and "
        "`gray_ocv` gives one channel.",
        choices=_TARGETS,
    )

    def check(self) -> None:
        if self.known("blue_position"):
            self._code()

    def infer(self, image: TensorType, *_: TensorType) -> TensorType:
        image = (_VNG_FORMS if self.algorithm == "vng_ocv" else _FORMS).checked_type(image)
        if not image.layout:
            return TensorType(image.dtype)
        if "C" in image.layout:
            require_channels(image, 1)
        labels = image.layout.removesuffix("C")
        if any(x.is_static and x.min_length % 2 for x in map(image.extent, "HW")):
            raise ValueError(f"the height and width must be even, not those of {image}")
        shape = [*map(image.extent, labels), 1 if self.algorithm == "gray_ocv" else 3]
        return TensorType(image.dtype, PartialShape(shape), f"{labels}C")

    def run(self, image: Sample) -> Sample:
        kind, code = self.infer(TensorType.of(*image)), self._code()
        out, layout = self.output(kind.shape.to_shape(), image.array.dtype), kind.layout or ""
        if out.size:
            mosaics = as_planes(image.array, layout)
            margin = _VNG_MARGIN if self.algorithm == "vng_ocv" else _MARGIN
            for mosaic, result in zip(mosaics, as_planes(out, layout), strict=True):
                convert_color(mosaic, code, result, margin)
        return Sample(out, layout)

    def _code(self) -> int:
        position = self.blue_position * 2 if len(self.blue_position) == 1 else self.blue_position
        if position not in _PATTERNS:
            found = list(self.blue_position)
            raise ValueError(f"'blue_position' must be two numbers, each 0 or 1, not {found}")
        return getattr(cv2, f"COLOR_Bayer{_PATTERNS[position]}2{_TARGETS[self.algorithm]}")
