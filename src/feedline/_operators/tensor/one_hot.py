import math

import numpy as np

from feedline._ir.dimension import Dimension
from feedline._ir.element_type import DataType
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.registry import register
from feedline._operators.schema import REQUIRED, argument
from feedline._operators.tensor.axes import inserted
from feedline._operators.tensor.batchwise import BatchOperator
from feedline._operators.tensor.truncation import as_elements
from feedline._storage.batch import allocate
from feedline._storage.tensor_list import TensorList

_MOST_AT_ONCE = 1 << 20  # elements; a larger batch goes a sample at a time, to stay in cache


@register("one_hot")
class OneHot(BatchOperator):
    """Add an axis of classes, and mark on it the class that each element names.

    If every sample has one element and 'axis' is not given, that axis is the only one.
    """

    num_classes: int = argument(REQUIRED, "The extent of the new axis.", minimum=1)
    axis: int = argument(-1, "Where the new axis goes. -1 puts it last.", minimum=-1)
    axis_name: str | None = argument(None, "Its label. Without one, the output has no layout.")
    on_value: float = argument(1.0, "The value of the named class.")
    off_value: float = argument(0.0, "The value of the others.")
    dtype: DataType = argument(DataType.FLOAT, "The output's element type.")

    def check(self) -> None:
        if self.axis_name is not None and len(self.axis_name) != 1:
            raise ValueError(f"'axis_name' must be one label, not {self.axis_name!r}")

    def infer(self, classes: TensorType) -> TensorType:
        shape = classes.shape
        may_be_scalar = not self.given("axis") and all(
            1 in x for x in (shape if shape.rank else ())
        )
        if shape.rank is None or (may_be_scalar and shape.is_dynamic):
            return TensorType(self.dtype, layout=None if self.axis_name else "")
        extents = [] if may_be_scalar else list(shape)
        rank = len(extents)
        is_known = classes.layout is not None or not self.axis_name
        layout = self._labels(classes.layout or "", rank) if is_known else None
        widened = inserted(extents, (self._place(rank),), [Dimension(self.num_classes)])
        return TensorType(self.dtype, PartialShape(widened), layout)

    def run_batch(self, classes: TensorList) -> TensorList:
        shapes = classes.shape()
        if not self.given("axis") and set(shapes) == {(1,) * classes.ndim()}:
            classes, shapes = TensorList._of(classes.as_array().ravel()), [()] * len(shapes)
        rank, dtype = len(shapes[0]), self.dtype.numpy
        axis, layout = self._place(rank), self._labels(classes.layout(), rank)
        table = self.shape_table([(*x[:axis], self.num_classes, *x[axis:]) for x in shapes])
        batch = allocate(self.context.resources.pool.empty, table, dtype)
        levels = as_elements((self.off_value, self.on_value), dtype)
        if isinstance(batch, np.ndarray) and batch.size <= _MOST_AT_ONCE:
            _mark(batch, classes.as_array(), axis + 1, levels)
        else:
            for index, out in enumerate(batch):
                _mark(out, classes.at(index), axis, levels)
        return TensorList._of(batch, layout)

    def _place(self, rank: int) -> int:
        if self.axis > rank:
            raise ValueError(f"'axis' is {self.axis}, but the output has {rank + 1} axes")
        return rank if self.axis == -1 else self.axis

    def _labels(self, layout: str, rank: int) -> str:
        if not self.axis_name:
            return ""
        if len(layout) < rank:
            raise ValueError("'axis_name' needs an input that has a layout")
        return "".join(inserted(layout[:rank], (self._place(rank),), self.axis_name))


def _mark(out: np.ndarray, classes: np.ndarray, axis: int, levels: np.ndarray) -> None:
    """A class that is out of range marks nothing."""
    count, flat = out.shape[axis], classes.ravel()
    out.fill(levels[0])
    (places,) = np.nonzero((flat > -1) & (flat < count))
    inner = max(math.prod(out.shape[axis + 1 :]), 1)
    offsets = (places // inner * (count - 1) + flat[places].astype(np.intp)) * inner + places
    out.reshape(-1)[offsets] = levels[1]
