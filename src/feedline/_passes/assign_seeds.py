"""Fix every draw before any pass can add, drop or reorder nodes."""

from collections.abc import Sequence

from feedline._ir.graph import Graph, Node, Value
from feedline._native.hashing import derive_key
from feedline._operators.registry import operator_class


def assign_seeds(graph: Graph, pipeline_seed: int) -> Graph:
    def seeded(node: Node) -> Sequence[Value] | None:
        if "seed" not in operator_class(node.op).schema or node.attributes.get("seed", -1) >= 0:
            return None
        seed = derive_key(pipeline_seed, node.stream)
        return node.changed(attributes={**node.attributes, "seed": seed}).outputs

    return graph.rewrite(seeded)
