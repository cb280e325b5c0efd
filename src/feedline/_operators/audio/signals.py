"""The forms that the audio operators take and give."""

import numpy as np

from feedline._ir.dimension import Dimension
from feedline._ir.element_type import DataType
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType


def as_floats(array: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return array.astype(np.float32, copy=False)


def require_one_channel(signal: TensorType) -> None:
    if signal.shape.rank is not None and sum(1 not in each for each in signal.shape) > 1:
        raise ValueError(f"needs one channel, but the input is {signal}; decode with downmix=True")


def one_channel(array: np.ndarray) -> np.ndarray:
    if array.ndim > 1:
        require_one_channel(TensorType.of(array))
    return array.ravel()


def axis_in(rank: int, axis: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"'axis' is {axis}, but the input has {rank} axes")
    return axis % rank


def floats_with(source: TensorType, axis: int, extent: Dimension | int | None) -> TensorType:
    """The type of a transform along one axis."""
    shape = [extent if place == axis else each for place, each in enumerate(source.shape)]
    return TensorType(DataType.FLOAT, PartialShape(shape), source.layout)
