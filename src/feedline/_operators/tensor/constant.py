import math

import numpy as np

from feedline._ir.element_type import DataType
from feedline._ir.graph import Value
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Operator
from feedline._operators.context import Resources
from feedline._operators.conversion import convert
from feedline._operators.registry import derive, register
from feedline._operators.schema import Floats, Ints, argument
from feedline._operators.tensor.axes import fitting_layout
from feedline._storage.tensor_list import TensorList

_CONTENTS = ("value", "fdata", "idata")


@register("constant")
class Constant(Operator):
    """The same tensor as every sample. `types.Constant` is the handier way to make one."""

    arity = (0, 0)

    value: np.ndarray = argument(None, "The tensor, as an array.")
    fdata: Floats | None = argument(None, "Its elements, in a row. One fills any shape.")
    idata: Ints | None = argument(None, "The same, as integers.")
    shape: Ints | None = argument(None, "The shape that they take, if not one axis.", minimum=0)
    dtype: DataType | None = argument(None, "Their type, if not FLOAT or INT32.")
    layout: str = argument("", "The axis labels.")

    def check(self) -> None:
        self.exclusive(*_CONTENTS)
        self.exclusive("value", ["shape", "dtype"])
        if not any(map(self.given, _CONTENTS)):
            raise ValueError("needs 'fdata' or 'idata'")
        is_tensor = isinstance(self.value, np.ndarray) and self.value.dtype.kind in "biuf"
        if self.given("value") and not is_tensor:
            raise ValueError("'value' must be an array of numbers")
        self.infer()

    def infer(self) -> TensorType:
        if self.given("value"):
            return TensorType.of(self.value, self.layout)
        count = len(self.fdata or self.idata or ())
        shape = Resources().allowed((count,) if self.shape is None else self.shape)
        if count not in (1, math.prod(shape)):
            raise ValueError(f"'shape' is {list(shape)}, but there are {count} elements")
        dtype = self.dtype or (DataType.FLOAT if self.given("fdata") else DataType.INT32)
        layout = fitting_layout("layout", self.layout, len(shape))
        return TensorType(dtype, PartialShape(shape), layout)

    def lower(self) -> Value | None:
        if self.given("value"):
            return None
        kind = self.infer()
        try:
            given = np.array(self.fdata) if self.idata is None else np.array(self.idata, np.int64)
        except OverflowError:
            raise ValueError("'idata' does not fit in 64 bits") from None
        elements = convert(given, np.empty(given.shape, (kind.dtype or DataType.NO_TYPE).numpy))
        shape = kind.shape.to_shape()
        value = np.full(shape, elements[0]) if len(elements) == 1 else elements.reshape(shape)
        return derive(self.node, "constant", value=value, layout=self.layout)

    def run_batch(self) -> TensorList:
        # A fresh copy, as the user may write to an output.
        shape = (self.context.tick.size, *self.value.shape)
        batch = self.context.resources.pool.empty(shape, self.value.dtype)
        batch[:] = self.value
        return TensorList._of(batch, self.layout)
