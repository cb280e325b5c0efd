"""Compute once what is the same for every sample."""

from collections.abc import Sequence

from feedline._ir.graph import Graph, Node, Value
from feedline._operators.base import Effect, citing
from feedline._operators.context import Context, Resources, Tick
from feedline._operators.evaluation import evaluate
from feedline._operators.registry import derive, operator_of

# The pixel limit belongs to the pipeline, and a partition's rows to the batch.
_NEEDS_THE_RUN = ("decode_window", "video_cues", "decode_clip", "partition")


def fold_constants(graph: Graph) -> Graph:
    context = Context(Tick(), Resources(), {})

    def folded(node: Node) -> Sequence[Value] | None:
        sources = [value.node for value in node.operands]
        if not sources or any(source.op != "constant" for source in sources):
            return None
        operator = operator_of(node)
        if operator.effect is not Effect.PURE or node.preserve or node.op in _NEEDS_THE_RUN:
            return None
        operands = [evaluate(operator_of(source), context, [])[0] for source in sources]
        with citing(node):
            results = evaluate(operator, context, operands)
        return [
            derive(node, "constant", value=batch.at(0).copy(), layout=batch.layout())
            for batch in results
        ]

    return graph.rewrite(folded)
