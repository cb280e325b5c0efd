"""The step of a per-sample operator that has more than one output."""

from collections.abc import Sequence
from typing import Any

from feedline._backends.step import Step, Work, Workspace, for_each
from feedline._operators.base import Sample, SampleOperator
from feedline._operators.context import Context
from feedline._operators.evaluation import as_batches
from feedline._storage.tensor_list import TensorList


class SeveralOutputsStep(Step):
    method = "by sample"

    def __init__(self, operator: SampleOperator) -> None:
        self.node, self._operator = operator.node, operator
        operator.open()

    def run(self, context: Context, operands: Sequence[TensorList]) -> Work[Sequence[TensorList]]:
        rows: list[Any] = [None] * context.tick.size
        allocate = context.resources.pool.empty

        def run_one(index: int, _: Workspace) -> None:
            samples = [Sample(batch.at(index), batch.layout()) for batch in operands]
            rows[index] = self._operator.run_outputs(context, index, samples, allocate)

        yield from for_each(range(len(rows)), run_one)
        return as_batches(rows)
