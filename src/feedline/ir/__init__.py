"""Types of values, and the graph that computes them. The names listed here are public."""

from feedline.ir.dimension import Dimension
from feedline.ir.element_type import DataType
from feedline.ir.shape import PartialShape
from feedline.ir.tensor_type import TensorType

__all__ = ["DataType", "Dimension", "PartialShape", "TensorType"]
