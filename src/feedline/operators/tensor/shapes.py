from feedline.ir.element_type import DataType
from feedline.ir.graph import Value
from feedline.ir.shape import PartialShape
from feedline.ir.tensor_type import TensorType
from feedline.operators.base import Operator
from feedline.operators.registry import derive, register
from feedline.operators.schema import argument


@register("shapes")
class Shapes(Operator):
    """Give the shape of each sample."""

    reads_data = False

    dtype: DataType = argument(DataType.INT64, "The element type of the extents.")

    def infer(self, data: TensorType) -> TensorType:
        return TensorType(self.dtype, PartialShape([data.shape.rank]), "")

    def lower(self) -> Value:
        whole = derive(self.node, "whole", *self.node.inputs, device="cpu")
        return derive(self.node, "extents", whole, dtype=self.dtype)
