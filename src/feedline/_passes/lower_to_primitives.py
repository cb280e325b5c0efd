"""Replace each operator that is a primitive under another name."""

from feedline._ir.graph import Graph
from feedline._operators.registry import lowered


def lower_to_primitives(graph: Graph) -> Graph:
    return graph.rewrite(lowered)
