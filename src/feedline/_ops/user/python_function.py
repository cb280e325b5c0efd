"""Operators that call a user's Python."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._ir.errors import SampleError
from feedline._ir.tensor_type import TensorType
from feedline._ops.base import Effect, Operator
from feedline._ops.registry import register
from feedline._ops.schema import REQUIRED, Strings, argument
from feedline._storage.batch import Batch, sample_array, sample_value
from feedline._storage.tensors import TensorList, for_steps

_MOST = 256  # inputs, and outputs


@register("python_function", public=False)
class PythonFunction(Operator):
    """Call a Python function on NumPy arrays, even if its result is not used.

    Calls come one at a time and in order, on a worker thread. The function gets copies, so it may
    change them. It holds the GIL; `feedline.custom` makes operators that do not. Text comes as a
    `str` and an object parsed, and it may return those or `bytes` in place of an array.
    """

    effect = Effect.RANDOM  # its results need not follow from its inputs
    arity = (0, _MOST)
    hints = Operator.hints | {"synchronize_stream"}
    in_order = depends_on_batch = True
    unnamed_layout: str | None = ""

    function: Any = argument(REQUIRED, "It returns an array, or a tuple of `num_outputs`.")
    num_outputs: int = argument(1, "How many values it returns.", minimum=0)
    batch_processing: bool = argument(False, "Call it once, with a list of samples an input.")
    output_layouts: Strings = argument((), "The axis labels, of all outputs or of the first ones.")

    def check(self) -> None:
        if not callable(self.function):
            raise ValueError(f"'function' must be callable, not a {type(self.function).__name__}")
        if self.num_outputs > _MOST or len(self.output_layouts) > self.output_count():
            raise ValueError(f"'num_outputs' must be from the number of layouts to {_MOST}")

    def output_count(self) -> int:
        return max(self.num_outputs, 1)  # with none, an empty one marks that the call is made

    def infer(self, *_: TensorType) -> Sequence[TensorType]:
        layouts = [*self.output_layouts, *[self.unnamed_layout] * self.output_count()]
        return [TensorType(layout=layout) for layout in layouts[: self.output_count()]]

    def run_batch(self, *inputs: Batch) -> Sequence[Batch]:
        samples = range(self.context.tick.size)
        columns: list[Any]
        if self.batch_processing:
            results = self._call(0, [[_given(batch, i) for i in samples] for batch in inputs])
            columns = [[_kept(i, each) for i, each in enumerate(_listed(x))] for x in results]
        else:
            rows = (self._call(i, [_given(batch, i) for batch in inputs]) for i in samples)
            kept = [[_kept(i, each) for each in row] for i, row in enumerate(rows)]
            columns = list(zip(*kept, strict=True))
        if not columns:
            return [Batch(np.empty((len(samples), 0), np.uint8))]
        return [self._batch(*each) for each in zip(columns, self.node.types, strict=True)]

    def _call(self, index: int, arguments: Sequence[Any]) -> Sequence[Any]:
        try:
            returned = self.function(*arguments)
        except Exception as error:
            raise RuntimeError(f"at sample {index} the function raised {error!r}") from error
        if self.num_outputs == 0:
            return ()
        if self.num_outputs == 1 and not isinstance(returned, tuple):
            return (returned,)
        if not isinstance(returned, tuple | list) or len(returned) != self.num_outputs:
            problem = f"'num_outputs' is {self.num_outputs}, so 'function' must return that many"
            raise SampleError(index, problem)
        return returned

    def _batch(self, samples: Sequence[np.ndarray], declared: TensorType) -> Batch:
        if len(samples) != self.context.tick.size:
            counts = f"{len(samples)} samples for a batch of {self.context.tick.size}"
            raise ValueError(f"'function' returned {counts}")
        try:
            return for_steps(TensorList(samples, declared.layout))
        except TypeError as error:
            raise ValueError(f"of what 'function' returned, {error}") from None


def _listed(batch: Any) -> Sequence[Any]:
    if not hasattr(batch, "__len__") or isinstance(batch, str | bytes | dict):
        raise ValueError(f"'function' must return a list of samples, not a {type(batch).__name__}")
    return batch


def _given(batch: Batch, index: int) -> Any:
    try:
        return sample_value(batch.at(index).copy())
    except ValueError as error:
        raise SampleError(index, str(error)) from None


def _kept(index: int, sample: Any) -> np.ndarray:
    """A copy, as the function may write its next result to the same array."""
    try:
        if sample is None:  # more likely a forgotten `return` than an object
            raise TypeError("it needs a `return`")
        return sample_array(sample).copy()
    except (TypeError, ValueError) as error:
        problem = f"'function' returned a {type(sample).__name__}, which is no array of numbers"
        raise SampleError(index, f"{problem}, text or dictionary: {error}") from None


@register("array_function", public=False)
class ArrayFunction(PythonFunction):
    """`python_function` for a function that takes and returns each batch as one array."""

    unnamed_layout = None

    def run_batch(self, *inputs: Batch) -> Sequence[Batch]:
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
        return outputs or [Batch(np.empty((self.context.tick.size, 0), np.uint8))]
