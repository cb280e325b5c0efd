"""Give every value its type, and raise the mistakes that types can show."""

from feedline._ir.graph import Graph
from feedline._operators.registry import typed


def infer_types(graph: Graph) -> Graph:
    return graph.rewrite(lambda node: typed(node).outputs)
