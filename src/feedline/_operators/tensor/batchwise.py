"""Bases for operators that spare small or unmoved data the cost of a call for each sample."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from feedline._ir.errors import SampleError
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Operator, Sample, SampleOperator
from feedline._storage.tensor_list import TensorList

_Result = TypeVar("_Result")

_TINY_SIZE = 64  # up to here, one NumPy call for the batch beats one for each sample


def is_tiny(kind: TensorType) -> bool:
    return kind.shape.is_static and (kind.shape.max_size or 0) <= _TINY_SIZE


class Stackable(SampleOperator):
    """Its `run` also takes a whole batch of tiny samples, stacked along one more axis in front."""

    batch_axes = 0

    @property
    def by_sample(self) -> bool:
        return bool(self.node.arguments) or not all(is_tiny(x.type) for x in self.node.inputs)

    def shape_of(self, sample: Sample) -> tuple[int, ...]:
        return sample.array.shape[self.batch_axes :]

    def run(self, *inputs: Any) -> Sample:
        raise NotImplementedError

    def run_batch(self, *inputs: TensorList) -> TensorList:
        resources, size = self.context.resources, self.context.tick.size
        self.output = lambda shape, dtype: np.empty((size, *resources.allowed(shape)), dtype)
        self.batch_axes = 1
        return TensorList._of(*self.run(*(Sample(x.as_array(), x.layout()) for x in inputs)))


def each_sample(operator: Operator, function: Callable[[int], _Result]) -> list[_Result]:
    """Call a function with each sample's index, while the arguments are that sample's."""
    results = []
    for index in range(operator.context.tick.size):
        try:
            for name, batch in operator._fed.items():
                setattr(operator, name, operator.schema[name].convert_sample(batch.at(index)))
            results.append(function(index))
        except ValueError as error:
            raise SampleError(index, str(error)) from None
    return results


class BatchOperator(Operator):
    def each_sample(self, function: Callable[[int], _Result]) -> list[_Result]:
        return each_sample(self, function)

    def shape_table(self, shapes: Sequence[Sequence[int]]) -> np.ndarray:
        """The shapes of samples that are about to be allocated, a row each."""
        for shape in dict.fromkeys(map(tuple, shapes)):
            self.context.resources.allowed(shape)
            if len(shape) != len(shapes[0]):
                raise ValueError("'shape' must have the same number of axes for every sample")
        return np.array(shapes, np.int64)
