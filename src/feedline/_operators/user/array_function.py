from collections.abc import Sequence

import numpy as np

from feedline._ir.tensor_type import TensorType
from feedline._operators.registry import register
from feedline._operators.user.python_function import PythonFunction, _kept
from feedline._storage.tensor_list import TensorList


@register("array_function", public=False)
class ArrayFunction(PythonFunction):
    """`python_function` for a function that takes and returns each batch as one array."""

    def infer(self, *_: TensorType) -> Sequence[TensorType]:
        layouts = [*self.output_layouts, *[None] * self.output_count()]
        return [TensorType(layout=layout) for layout in layouts[: self.output_count()]]

    def run_batch(self, *inputs: TensorList) -> Sequence[TensorList]:
        if not all(batch.is_dense_tensor() for batch in inputs):
            raise ValueError("the samples of each input must be of one shape")
        outputs = []
        for number, result in enumerate(self._call(0, [x.as_array().copy() for x in inputs])):
            array, layout = _kept(0, result), self.node.types[number].layout
            if array.shape[:1] != (self.context.tick.size,):
                counts = f"the shape {array.shape} for a batch of {self.context.tick.size}"
                raise ValueError(f"'function' returned {counts}")
            if layout is None and number < len(inputs) and inputs[number].ndim() == array.ndim - 1:
                layout = inputs[number].layout()
            outputs.append(TensorList(array, layout))
        return outputs or [TensorList._of(np.empty((self.context.tick.size, 0), np.uint8))]
