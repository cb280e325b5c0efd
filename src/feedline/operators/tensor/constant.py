import numpy as np

from feedline.ir.tensor_type import TensorType
from feedline.operators.base import Operator
from feedline.operators.registry import register
from feedline.operators.schema import REQUIRED, argument
from feedline.storage.tensor_list import TensorList


@register("constant", public=False)
class Constant(Operator):
    """The same tensor as every sample."""

    arity = (0, 0)

    value: np.ndarray = argument(REQUIRED, "The tensor.")
    layout: str = argument("", "Its axis labels.")

    def check(self) -> None:
        if not isinstance(self.value, np.ndarray):
            raise ValueError("'value' must be an array")
        self.infer()

    def infer(self) -> TensorType:
        return TensorType.of(self.value, self.layout)

    def run_batch(self) -> TensorList:
        # A fresh copy, as the user may write to an output.
        shape = (self.context.tick.size, *self.value.shape)
        batch = self.context.resources.pool.empty(shape, self.value.dtype)
        batch[:] = self.value
        return TensorList._of(batch, self.layout)
