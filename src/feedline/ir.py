"""The types of values, as `Pipeline.output_types` gives them."""

from feedline._ir.dimension import Dimension
from feedline._ir.element_type import DataType
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType

__all__ = ["DataType", "Dimension", "PartialShape", "TensorType"]
