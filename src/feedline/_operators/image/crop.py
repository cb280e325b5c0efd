from dataclasses import replace

from feedline._ir.element_type import DataType
from feedline._ir.graph import Value
from feedline._ir.tensor_type import TensorType
from feedline._operators.image.crop_window import CropWindow
from feedline._operators.registry import derive
from feedline._operators.sampling.fill import check_fill_count
from feedline._operators.sampling.geometric import register_geometric
from feedline._operators.schema import Floats, argument


class PaddingCrop(CropWindow):
    """A crop whose window may reach outside the image."""

    out_of_bounds_policy: str = argument(
        "error",
        "What a window larger than the input does: fail, fill the rest, or shrink.",
        choices=["error", "pad", "constant", "trim_to_shape"],
    )
    fill_values: Floats = argument((0.0,), "What to pad with: one value, or one a channel.")

    def check_fill(self, result: TensorType) -> TensorType:
        if self.pads and "C" in (result.layout or "") and result.extent("C").is_static:
            check_fill_count(self.fill_values, result.extent("C").get_length())
        return result

    def inside(self, dtype: DataType | None = None) -> Value:
        """The part of the window that lies in the image."""
        image = self.node.inputs[0]
        changes = {"out_of_bounds_policy": "trim_to_shape"} if self.pads else {}
        return self.sampled(image, self.planned(image, **changes), dtype=dtype)

    def filled(self, inside: Value, pad_channels: bool = False) -> Value:
        if not (self.pads or pad_channels):
            return inside
        window = self.planned(self.node.inputs[0])
        return derive(
            self.node,
            "fill_around",
            inside,
            window,
            fill_values=(self.pads and self.fill_values) or None,
            pad_channels=pad_channels,
        )


@register_geometric("crop")
class Crop(PaddingCrop):
    """Cut a window of a given size out of each sample."""

    dtype: DataType | None = argument(None, "Another element type. Fractions are cut off.")

    def infer(self, image: TensorType, *_: TensorType) -> TensorType:
        return self.check_fill(replace(super().infer(image), dtype=self.dtype or image.dtype))

    def lower(self) -> Value | None:
        return self.filled(self.inside(self.dtype))
