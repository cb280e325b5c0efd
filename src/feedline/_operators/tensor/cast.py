import numpy as np

from feedline._ir.element_type import DataType
from feedline._ir.graph import Value
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Sample
from feedline._operators.conversion import convert
from feedline._operators.registry import derive, register
from feedline._operators.schema import REQUIRED, argument
from feedline._operators.tensor.batchwise import Stackable
from feedline._operators.tensor.elementwise import Elementwise


@register("cast")
class Cast(Elementwise):
    """Change the element type. Halves round away from zero, and values saturate."""

    dtype: DataType = argument(REQUIRED, "The new element type.")

    def result_type(self, _: DataType | None) -> DataType:
        return self.dtype

    def compute(self, out: np.ndarray, values: np.ndarray) -> None:
        convert(values, out)


@register("cast_like")
class CastLike(Stackable):
    """Cast the first input to the element type of the second."""

    arity = (2, 2)

    def infer(self, data: TensorType, like: TensorType) -> TensorType:
        return TensorType(like.dtype, data.shape, data.layout)

    def lower(self) -> Value | None:
        data, like = self.node.inputs
        return derive(self.node, "cast", data, dtype=like.type.dtype) if like.type.dtype else None

    def run(self, data: Sample, like: Sample) -> Sample:
        out = self.output(self.shape_of(data), like.array.dtype)
        return Sample(convert(data.array, out), data.layout)
