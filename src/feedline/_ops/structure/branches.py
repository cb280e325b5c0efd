"""Branches in a graph: a partition names each one's rows, splits take them, a merge joins them."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from feedline._ir.graph import Node
from feedline._ir.shape import Dimension, PartialShape
from feedline._ir.tensor_type import DataType, TensorType
from feedline._ops.base import Effect, Operator, Sample, SampleOperator, require, table_of
from feedline._ops.frames import arrays_of
from feedline._ops.registry import operator_of, register
from feedline._ops.schema import REQUIRED, argument
from feedline._ops.tensor.axes import agreed_form
from feedline._storage.batch import Batch, Samples, packed

_Part = TypeVar("_Part")

_MAX_BRANCHES = 1024
_MOST_COPIED = 1024  # bytes a sample; up to here, copying a dense batch beats making views of it
_ROWS = TensorType(DataType.INT64, PartialShape([]), "")


@register("partition", public=False)
class Partition(Operator):
    """For each branch, a batch of the positions of the samples that take it.

    Inside another branch, that one's rows are the second input, and give the batch's size.
    """

    arity = (1, 2)

    count: int | None = argument(
        None, "How many branches an index chooses from. If absent: true, then false.", minimum=1
    )

    def check(self) -> None:
        if self.output_count() > _MAX_BRANCHES:
            raise ValueError(f"the limit is {_MAX_BRANCHES} branches")

    def output_count(self) -> int:
        return self.count or 2

    def infer(self, selector: TensorType, *_: TensorType) -> Sequence[TensorType]:
        if selector.shape.rank and not all(1 in extent for extent in selector.shape):
            raise ValueError(f"the condition needs one value for each sample, not a {selector}")
        return [_ROWS] * self.output_count()

    def run_batch(self, selector: Batch, *_: Batch) -> Sequence[Batch]:
        table = table_of(selector, "the condition")
        if table.shape[1] != 1:
            raise ValueError(f"the condition needs one value for each sample, not {table.shape[1]}")
        chosen = table[:, 0] if self.count else table[:, 0] == 0
        takes = chosen == np.arange(self.output_count())[:, np.newaxis]
        require(
            takes.any(axis=0),
            lambda index: f"the index {chosen[index]} is not one of 0 to {len(takes) - 1}",
        )
        return [Batch(row.nonzero()[0]) for row in takes]


@register("split", public=False)
class Split(Operator):
    """The samples of one branch. Large ones stay where they are."""

    arity = (2, 2)

    generated: bool = argument(False, "Whether the data is that of a generator in this branch.")

    def infer(self, data: TensorType, _: TensorType) -> TensorType:
        return data

    def run_batch(self, data: Batch, branch: Batch) -> Batch:
        rows, samples = branch.as_array(), data.samples
        taken: Samples
        if isinstance(samples, list):
            taken = list(map(samples.__getitem__, rows.tolist()))
        elif isinstance(samples, np.ndarray) and _is_small(samples):
            taken = samples[rows]
        else:
            taken = packed(samples).select(rows)
        sources = data.sources and list(map(data.sources.__getitem__, rows.tolist()))
        return data.like(taken, data.layout(), sources)


@register("branch_generator", public=False)
class BranchGenerator(SampleOperator):
    """Run a generator for a branch's samples. The input has their places in the whole batch."""

    effect = Effect.RANDOM
    fuses = False

    generator: Node = argument(REQUIRED, "A node with no operands.")

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._inner = operator_of(self.generator)
        self.in_order = self._inner.in_order

    @property
    def by_sample(self) -> bool:
        return self._inner.by_sample

    def data_inputs(self) -> range:
        return range(0)

    def infer(self, _: TensorType) -> Sequence[TensorType]:
        return self.generator.types

    def open(self) -> None:
        self._inner.open()

    def run_batch(self, _: Batch) -> Batch | Sequence[Batch]:
        return self._inner.bind(self.context, {}).run_batch()

    def run(self, row: Sample) -> Sample:
        inner = cast(SampleOperator, self._inner)
        return inner.run_sample(self.context, int(row.array), (), self.output)


@register("merge", public=False)
class Merge(Operator):
    """Put samples back in their order. The inputs are the branches' results, then their rows."""

    arity = (2, 2 * _MAX_BRANCHES)

    def check(self) -> None:
        if len(self.node.inputs) % 2:
            raise ValueError("each branch needs a result and its rows")

    def data_inputs(self) -> range:
        return range(len(self.node.inputs) // 2)

    def infer(self, *inputs: TensorType) -> TensorType:
        return common_type(inputs[: len(inputs) // 2], "branches")

    def run_batch(self, *inputs: Batch) -> Batch:
        count = len(inputs) // 2
        pairs = zip(inputs[:count], inputs[count:], strict=True)
        parts = [(batch, rows.as_array()) for batch, rows in pairs if len(rows)]
        return merged(parts, self.node.types[0], "branches", self.joined)

    def joined(self, parts: Sequence[tuple[Any, np.ndarray]], size: int) -> Samples:
        return _joined(parts, size)


def common_type(results: Sequence[TensorType], makers: str) -> TensorType:
    forms = [(each.dtype, each.shape.rank, each.layout) for each in results]
    dtype, rank, layout = agreed_form(makers, forms)
    shapes = [each.shape for each in results]
    if any(shape.rank is None for shape in shapes):
        return TensorType(dtype, PartialShape.dynamic(rank), layout)
    extents = [functools.reduce(_hull, axis) for axis in zip(*shapes, strict=True)]
    return TensorType(dtype, PartialShape(extents), layout)


def merged(
    parts: Sequence[tuple[Batch, np.ndarray]],
    declared: TensorType,
    makers: str,
    join: Callable[..., Samples] | None = None,
) -> Batch:
    """One batch from several, each with the rows that its samples take."""
    batches = [batch for batch, _ in parts]
    forms = [(each.dtype, each.ndim(), each.layout()) for each in batches]
    *_, layout = agreed_form(
        makers, [(declared.dtype, declared.shape.rank, declared.layout), *forms]
    )
    size, sources = sum(len(rows) for _, rows in parts), None
    if any(batch.sources for batch in batches):
        sources = _in_order([(x.sources or [""] * len(x), rows) for x, rows in parts], size)
    samples = (join or _joined)([(batch.samples, rows) for batch, rows in parts], size)
    return batches[0].like(samples, layout or "", sources)


def _is_small(dense: np.ndarray) -> bool:
    return math.prod(dense.shape[1:]) * dense.itemsize <= _MOST_COPIED


def _joined(parts: Sequence[tuple[Samples, np.ndarray]], size: int) -> Samples:
    dense = [each for each, _ in parts if isinstance(each, np.ndarray) and _is_small(each)]
    if len(dense) < len(parts) or len({each.shape[1:] for each in dense}) > 1:
        return _in_order([(_listed(samples), rows) for samples, rows in parts], size)
    joined = np.empty((size, *dense[0].shape[1:]), dense[0].dtype)
    for samples, (_, rows) in zip(dense, parts, strict=True):
        joined[rows] = samples[: len(rows)]
    return joined


def _listed(samples: Samples) -> Sequence[np.ndarray]:
    return samples if isinstance(samples, list) else arrays_of(packed(samples))


def _in_order(parts: Sequence[tuple[Sequence[_Part], np.ndarray]], size: int) -> list[_Part]:
    # A constant has the whole batch's size, so a part may have more items than rows.
    by_row: dict[int, _Part] = {}
    for items, rows in parts:
        by_row.update(zip(rows.tolist(), items, strict=False))
    return list(map(by_row.__getitem__, range(size)))


def _hull(first: Dimension, second: Dimension) -> Dimension:
    highs = [each.max_length for each in (first, second)]
    high = -1 if None in highs else max(each or 0 for each in highs)
    return Dimension(min(first.min_length, second.min_length), high)
