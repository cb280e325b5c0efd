"""Operators that move no data."""

from collections.abc import Sequence

import numpy as np

from feedline._operators.base import Operator
from feedline._operators.evaluation import require_one_kind
from feedline._operators.tensor.batchwise import BatchOperator
from feedline._storage.tensor_list import TensorList


class View(Operator):
    """Its output may lie in its first input's memory. `insert_copies` keeps outputs apart."""


class Reshaping(View, BatchOperator):
    def viewed(self, sample: np.ndarray, layout: str, *others: np.ndarray) -> np.ndarray:
        """A sample's memory in its new shape."""
        raise NotImplementedError

    def labels(self, layout: str, old_rank: int, new_rank: int) -> str:
        raise NotImplementedError

    def run_batch(self, data: TensorList, *others: TensorList) -> TensorList:
        samples, layout = data._samples, data.layout()
        views: np.ndarray | Sequence[np.ndarray]
        if isinstance(samples, np.ndarray) and len(self.node.operands) == 1:
            first = self.viewed(data.at(0), layout)
            views = samples.reshape(-1).view(first.dtype).reshape(len(samples), *first.shape)
        else:
            views = self.each_sample(
                lambda index: self.viewed(data.at(index), layout, *(x.at(index) for x in others))
            )
            require_one_kind(views)
        return TensorList._of(views, self.labels(layout, data.ndim(), views[0].ndim))
