"""Brightness, contrast, hue and saturation, each of them a colour matrix."""

from typing import ClassVar

from feedline._ir.element_type import DataType
from feedline._ir.graph import Value
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Operator
from feedline._operators.color.coefficients import (
    BrightnessArgument,
    CenterArgument,
    ContrastArgument,
    HueArgument,
    SaturationArgument,
    ShiftArgument,
    ValueArgument,
)
from feedline._operators.color.matrix import ELEMENTS, Stage
from feedline._operators.registry import derive, register
from feedline._operators.schema import argument


class Adjustment(Operator):
    takes_frames = True
    channels: ClassVar[tuple[int, int] | None] = None

    dtype: DataType | None = argument(
        None,
        "The output's element type, by default the input's. Levels are not rescaled.",
        choices=ELEMENTS,
    )

    def infer(self, image: TensorType) -> TensorType:
        return Stage(self.dtype, self.channels).infer(image)

    def lower(self) -> Value:
        node, stages = self.node, (Stage(self.dtype, self.channels),)
        fixed = {name: value for name, value in node.attributes.items() if name != "dtype"}
        rows = derive(node, "color_coefficients", device="cpu", arguments=node.arguments, **fixed)
        return derive(node, "color_matrix", *node.inputs, rows, stages=stages)


class RgbAdjustment(Adjustment):
    channels = (3, 3)


@register("brightness")
class Brightness(BrightnessArgument, ShiftArgument, Adjustment):
    """Multiply every level by `brightness`, then add `brightness_shift`."""


@register("contrast")
class Contrast(ContrastArgument, CenterArgument, Adjustment):
    """Move every level away from a centre, or toward it."""


@register("brightness_contrast")
class BrightnessContrast(Brightness, Contrast):
    """Apply `contrast` and then `brightness`, with no rounding between them."""


@register("hue")
class Hue(HueArgument, RgbAdjustment):
    """Turn RGB colours about the grey axis of the YIQ space."""


@register("saturation")
class Saturation(SaturationArgument, RgbAdjustment):
    """Move RGB colours away from the grey of the same luma, or toward it."""


@register("hsv")
class Hsv(Hue, Saturation, ValueArgument):
    """Change the hue, saturation and value of RGB images, as one linear map in the YIQ space."""

    dtype: DataType = argument(
        DataType.UINT8, "The output's element type. Levels are not rescaled.", choices=ELEMENTS
    )


@register("color_twist")
class ColorTwist(Hue, Saturation, ContrastArgument, BrightnessArgument):
    """Change the hue and saturation of RGB images, then their contrast and brightness.

    Mid grey is 128 for integers and 0.5 for floats.
    """
