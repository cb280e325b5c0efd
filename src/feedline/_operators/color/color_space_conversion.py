import numpy as np

from feedline._ir.graph import Value
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Operator
from feedline._operators.color.coefficients import MATRIX_SIZE, ROW_SIZE
from feedline._operators.color.matrix import Stage
from feedline._operators.enums import ImageType
from feedline._operators.registry import derive, register
from feedline._operators.schema import REQUIRED, argument

_LUMA_SPAN = 219 / 255  # BT.601 keeps Y between 16 and 235

# Affine maps of (first, second, third, 1). A grey level is the first, and is written to all three.
_FROM_RGB = {
    ImageType.RGB: np.eye(4),
    ImageType.BGR: np.eye(4)[[2, 1, 0, 3]],
    ImageType.GRAY: np.array([[0.299, 0.587, 0.114, 0]] * 3 + [[0, 0, 0, 1]]),
    ImageType.YCbCr: np.array(
        [
            [0.299 * _LUMA_SPAN, 0.587 * _LUMA_SPAN, 0.114 * _LUMA_SPAN, 16],
            np.array([-0.299, -0.587, 0.886, 0]) * 112 / 255 / 0.886 + [0, 0, 0, 128],
            np.array([0.701, -0.587, -0.114, 0]) * 112 / 255 / 0.701 + [0, 0, 0, 128],
            [0, 0, 0, 1],
        ]
    ),
}
_GREY_TO_RGB = np.eye(4)[[0, 0, 0, 3]]


@register("color_space_conversion")
class ColorSpaceConversion(Operator):
    """Convert uint8 images between RGB, BGR, grey and limited-range BT.601 YCbCr."""

    image_type: ImageType = argument(REQUIRED, "The input's colour space.", choices=_FROM_RGB)
    output_type: ImageType = argument(REQUIRED, "The output's colour space.", choices=_FROM_RGB)

    def infer(self, image: TensorType) -> TensorType:
        return self._stage().infer(image)

    def lower(self) -> Value:
        is_grey = self.image_type is ImageType.GRAY
        to_rgb = _GREY_TO_RGB if is_grey else np.linalg.inv(_FROM_RGB[self.image_type])
        row = np.zeros(ROW_SIZE)
        row[:MATRIX_SIZE] = (_FROM_RGB[self.output_type] @ to_rgb)[:3].ravel()
        rows = derive(self.node, "constant", device="cpu", value=row, layout="")
        return derive(self.node, "color_matrix", *self.node.inputs, rows, stages=(self._stage(),))

    def _stage(self) -> Stage:
        read, written = (
            1 if space is ImageType.GRAY else 3 for space in (self.image_type, self.output_type)
        )
        return Stage(channels=(read, written), needs_bytes=True)
