"""The reference backend: each operator's plain `run`, with every result checked for its type."""

from collections.abc import Sequence

from feedline._backends.program import BodyStep
from feedline._backends.step import Step
from feedline._ir.graph import Node
from feedline._operators.context import Context
from feedline._operators.evaluation import evaluate, require_type
from feedline._operators.registry import operator_of
from feedline._storage.tensor_list import TensorList


class _PlainStep(Step):
    method = "plain"

    def __init__(self, node: Node) -> None:
        self.node = node
        self.operator = self._operator = operator_of(node)
        self._operator.open()

    def run(self, context: Context, operands: Sequence[TensorList]) -> Sequence[TensorList]:
        results = evaluate(self._operator, context, operands)
        for declared, batch in zip(self.node.types, results, strict=True):
            require_type(declared, batch)
        return results


def step_for(node: Node) -> Step:
    if node.op == "fused":
        return BodyStep(node, node.attributes["body"], step_for)
    return _PlainStep(node)
