"""Operators that make plans from shapes, and from other plans."""

import functools

import numpy as np

from feedline._ir.element_type import DataType
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Operator
from feedline._operators.conversion import convert
from feedline._operators.registry import register
from feedline._operators.sampling import plan
from feedline._operators.schema import argument
from feedline._storage.batch import shapes_of
from feedline._storage.tensor_list import TensorList


@functools.cache
def plan_type(rank: int | None) -> TensorType:
    return TensorType(DataType.FLOAT64, PartialShape([rank, plan.FIELD_COUNT]), "")


@register("whole", public=False)
class Whole(Operator):
    """The plan that keeps all of each sample."""

    reads_data = False

    def infer(self, data: TensorType) -> TensorType:
        return plan_type(data.shape.rank)

    def run_batch(self, data: TensorList) -> TensorList:
        return TensorList._of(plan.whole_plans(shapes_of(data._samples), data.layout()))


@register("extents", public=False)
class Extents(Operator):
    """The shape that a plan gives."""

    dtype: DataType = argument(DataType.INT64, "The element type of the extents.")
    labels: str | None = argument(None, "Give only the axes that have these labels.")

    def infer(self, plans: TensorType) -> TensorType:
        return TensorType(self.dtype, PartialShape([None if self.labels else plans.shape[0]]), "")

    def run_batch(self, plans: TensorList) -> TensorList:
        table = plans.as_array()
        if self.labels:
            table = table[:, [label in self.labels for label in plan.layout_of(table[0])]]
        sizes = table[..., plan.SIZE].astype(np.int64)
        return TensorList._of(convert(sizes, np.empty(sizes.shape, self.dtype.numpy)))


class _OnPlans(Operator):
    def infer(self, first: TensorType, *_: TensorType) -> TensorType:
        return first


@register("compose", public=False)
class Compose(_OnPlans):
    """One plan that does the work of two in a row."""

    kernels = (plan.compose,)

    def run_batch(self, first: TensorList, second: TensorList) -> TensorList:
        out = np.empty(first.as_array().shape)
        plan.compose(first.as_array(), second.as_array(), out)
        return TensorList._of(out)


@register("footprint", public=False)
class Footprint(_OnPlans):
    """The least window of what the first plan makes that holds all that the other plans read."""

    kernels = (plan.keep_outputs_whole, plan.cover)

    def run_batch(self, source: TensorList, *readers: TensorList) -> TensorList:
        windows = np.empty(source.as_array().shape)
        plan.keep_outputs_whole(source.as_array(), windows)
        for number, reader in enumerate(readers):
            plan.cover(reader.as_array(), number > 0, windows)
        return TensorList._of(windows)


@register("rebase", public=False)
class Rebase(_OnPlans):
    """A plan, for a source that has been cut down to a window."""

    kernels = (plan.rebase,)

    def run_batch(self, plans: TensorList, windows: TensorList) -> TensorList:
        out = np.empty(plans.as_array().shape)
        plan.rebase(plans.as_array(), windows.as_array(), out)
        return TensorList._of(out)
