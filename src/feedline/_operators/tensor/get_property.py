import os

import numpy as np

from feedline._ir.element_type import DataType
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Operator
from feedline._operators.registry import register
from feedline._operators.schema import REQUIRED, argument
from feedline._storage.tensor_list import TensorList


@register("get_property")
class GetProperty(Operator):
    """Give where each sample came from, or its layout, as the bytes of a string."""

    reads_data = False

    key: str = argument(REQUIRED, "The property.", choices=["source_info", "layout"])

    def infer(self, _: TensorType) -> TensorType:
        return TensorType(DataType.UINT8, PartialShape([None]), "")

    def run_batch(self, data: TensorList) -> TensorList:
        is_layout = self.key == "layout"
        texts = [data.layout() if is_layout else data._source_of(x) for x in range(len(data))]
        return TensorList._of([np.frombuffer(os.fsencode(x), np.uint8).copy() for x in texts])
