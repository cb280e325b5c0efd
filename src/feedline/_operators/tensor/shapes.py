from feedline._ir.element_type import DataType
from feedline._ir.graph import Value
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Operator
from feedline._operators.registry import derive, register
from feedline._operators.schema import argument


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
