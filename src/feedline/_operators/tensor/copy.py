"""Copies of samples, in their order or another."""

import numpy as np

from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Operator, Sample, require
from feedline._operators.registry import register
from feedline._operators.schema import REQUIRED, Ints, PerSample, argument
from feedline._operators.tensor.batchwise import Stackable
from feedline._storage.batch import copied
from feedline._storage.tensor_list import TensorList


@register("copy")
class Copy(Stackable):
    """Copy each sample."""

    def infer(self, data: TensorType) -> TensorType:
        return data

    def run(self, data: Sample) -> Sample:
        out = self.output(self.shape_of(data), data.array.dtype)
        out[...] = data.array
        return Sample(out, data.layout)


@register("permute_batch")
class PermuteBatch(Operator):
    """Reorder, repeat or drop the samples of the batch."""

    indices: PerSample[Ints] = argument(
        REQUIRED, "The input sample that each is. A node gives one index a sample.", minimum=0
    )

    def infer(self, data: TensorType) -> TensorType:
        return data

    def run_batch(self, data: TensorList) -> TensorList:
        table, size = self.column("indices").ravel(), len(data)
        if len(table) != size:
            raise ValueError(f"'indices' has {len(table)} values for a batch of {size}")
        require(table < size, f"'indices' must be less than the batch's size, {size}")
        order = table.astype(np.intp).tolist()
        samples = copied(self.context.resources.pool.empty, [data.at(index) for index in order])
        return TensorList._of(samples, data.layout(), [data._source_of(x) for x in order])
