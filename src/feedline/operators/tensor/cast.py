import numpy as np

from feedline.ir.element_type import DataType
from feedline.operators.conversion import convert
from feedline.operators.registry import register
from feedline.operators.schema import REQUIRED, argument
from feedline.operators.tensor.elementwise import Elementwise


@register("cast")
class Cast(Elementwise):
    """Change the element type. Halves round away from zero, and values saturate."""

    dtype: DataType = argument(REQUIRED, "The new element type.")

    def result_type(self, _: DataType | None) -> DataType:
        return self.dtype

    def compute(self, out: np.ndarray, values: np.ndarray) -> None:
        convert(values, out)
