from feedline._ir.element_type import DataType
from feedline._ir.graph import Value
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Operator
from feedline._operators.decoders.primitives import check_encoded, header_of
from feedline._operators.enums import ImageType
from feedline._operators.registry import derive, register
from feedline._operators.schema import argument


@register("peek_image_shape")
class PeekImageShape(Operator):
    """Give the height, width and channels that each file would decode to, from its header."""

    devices = ("cpu",)

    image_type: ImageType = argument(ImageType.RGB, "The colour space it would be decoded to.")
    adjust_orientation: bool = argument(True, "Whether it would be turned upright.")
    dtype: DataType = argument(DataType.INT64, "The element type of the extents.")

    def infer(self, file: TensorType) -> TensorType:
        check_encoded(file.shape, file.dtype)
        return TensorType(self.dtype, PartialShape([3]), "")

    def lower(self) -> Value:
        header = header_of(self.node, self.image_type, self.adjust_orientation)
        return derive(self.node, "extents", header, dtype=self.dtype)
