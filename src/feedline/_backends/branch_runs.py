"""Running steps in a graph with branches, where a batch's size differs from node to node."""

from collections.abc import Callable, Sequence
from typing import Any

from feedline._backends.step import Step
from feedline._operators.context import Context
from feedline._storage.tensor_list import TensorList

Run = Callable[[Context, Sequence[TensorList]], Any]


def on_own_samples(step: Step) -> Run:
    """The step's `run`, with the size of its branch, and skipped if no sample takes that branch."""
    node = step.node

    def nothing() -> list[TensorList]:
        return [TensorList._of([]) for _ in node.types]

    def regroup(context: Context, operands: Sequence[TensorList]) -> Any:
        rows = operands[len(operands) // 2 :]
        return step.run(context, operands) if any(map(len, rows)) else nothing()

    def compute(context: Context, operands: Sequence[TensorList]) -> Any:
        size = min(map(len, operands))
        if size == context.tick.size:
            return step.run(context, operands)
        if size == 0:
            return nothing()
        # Constants, and what passes make from no operand, have the whole batch's size.
        fitted = [each if len(each) == size else _first(size, each) for each in operands]
        return step.run(context._replace(tick=context.tick._replace(size=size)), fitted)

    if not node.operands:
        return step.run
    return regroup if node.op in ("split", "merge") else compute


def _first(count: int, batch: TensorList) -> TensorList:
    return batch._of(batch._samples[:count], batch.layout())
