"""Running one primitive the plain way, on one thread."""

import functools
from collections.abc import Sequence

import numpy as np

from feedline._ir.errors import SampleError
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._ops.base import Operator, Sample, SampleOperator
from feedline._ops.context import Context
from feedline._storage.batch import Batch


def evaluate(operator: Operator, context: Context, operands: Sequence[Batch]) -> Sequence[Batch]:
    if isinstance(operator, SampleOperator) and operator.by_sample:
        return as_batches(
            [_one_sample(operator, context, operands, i) for i in range(context.tick.size)]
        )
    return evaluate_batch(operator, context, operands)


def evaluate_batch(
    operator: Operator, context: Context, operands: Sequence[Batch]
) -> Sequence[Batch]:
    node = operator.node
    count = len(node.inputs)
    fed = dict(zip(node.arguments, operands[count:], strict=True)) if node.arguments else {}
    results = operator.bind(context, fed).run_batch(*operands[:count])
    return (results,) if isinstance(results, Batch) else results


def as_batches(rows: Sequence[Sequence[Sample]]) -> list[Batch]:
    """From each sample's results to each output's batch."""
    batches = []
    for column in zip(*rows, strict=True):
        arrays = [np.asarray(each.array, order="C") for each in column]
        require_one_kind(arrays)
        batches.append(Batch(arrays, column[0].layout))
    return batches


_any_shape = functools.cache(PartialShape.dynamic)


def require_type(declared: TensorType, batch: Batch) -> None:
    """Blame the first sample that is not of the declared type."""
    samples = batch.samples
    if isinstance(samples, np.ndarray):
        shapes, dtype = [samples.shape[1:]], samples.dtype
    elif declared.shape != _any_shape(declared.shape.rank) and not all(
        map(declared.shape.admits, (batch.shapes().min(0), batch.shapes().max(0)))
    ):
        shapes, dtype = batch.shape(), samples[0].dtype
    else:  # all samples have the first one's rank, and extents within the bounds
        shapes, dtype = [samples[0].shape], samples[0].dtype
    for shape in dict.fromkeys(shapes):
        if not declared.admits(shape, dtype, batch.layout()):
            index = shapes.index(shape)
            found = TensorType.of(samples[index], batch.layout())
            raise SampleError(index, f"expected {declared}, but got {found}")


def require_one_kind(arrays: Sequence[np.ndarray]) -> None:
    for index, array in enumerate(arrays):
        if array.ndim != arrays[0].ndim:
            problem = f"the shape has {array.ndim} axes, but {arrays[0].ndim} for the first sample"
            raise SampleError(index, problem)
        if array.dtype != arrays[0].dtype:
            types = f"{array.dtype}, but {arrays[0].dtype} for the first sample"
            raise SampleError(index, f"the element type is {types}; give a 'dtype'")


def _one_sample(
    operator: SampleOperator, context: Context, operands: Sequence[Batch], index: int
) -> list[Sample]:
    samples = [Sample(batch.at(index), batch.layout()) for batch in operands]
    try:
        return operator.run_outputs(context, index, samples, np.empty)
    except ValueError as error:
        raise SampleError(index, str(error)) from None
