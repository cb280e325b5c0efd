"""The three copies that a graph can hold."""

import numpy as np

from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Operator
from feedline._operators.registry import register
from feedline._operators.schema import argument
from feedline._storage.batch import copied
from feedline._storage.tensor_list import TensorList


class _Unchanged(Operator):
    def infer(self, data: TensorType) -> TensorType:
        return data

    def run_batch(self, data: TensorList) -> TensorList:
        return data


@register("upload", public=False)
class Upload(_Unchanged):
    """Move a batch to the GPU. Where the CPU stands in for one, nothing has to move."""


@register("download", public=False)
class Download(_Unchanged):
    """Move a batch from the GPU."""


@register("keep", public=False)
class Keep(_Unchanged):
    """Use a value that is no output, so that no pass removes it."""


@register("make_contiguous", public=False)
class MakeContiguous(_Unchanged):
    """Gather samples of one shape into one buffer, unless they are there already."""

    always: bool = argument(False, "Copy in any case, as something else holds the same memory.")

    def run_batch(self, data: TensorList) -> TensorList:
        samples = data._samples
        if self.always or (not isinstance(samples, np.ndarray) and data.is_dense_tensor()):
            samples = copied(self.context.resources.pool.empty, samples)
        return TensorList._of(samples, data.layout(), data._sources)
