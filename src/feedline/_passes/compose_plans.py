"""Do a run of crops and flips, with at most one resize among them, as one sampling."""

from collections.abc import Sequence

from feedline._ir.graph import Graph, Node, Value
from feedline._operators.registry import derive


def compose_plans(graph: Graph) -> Graph:
    users = graph.users()
    only_read_once = iter([len(users[Value(node)]) == 1 for node in graph.nodes])
    absorbable: set[Node] = set()

    def composed(node: Node) -> Sequence[Value] | None:
        read_once = next(only_read_once)
        if node.op != "sample":
            return None
        first = node.inputs[0].node
        if first in absorbable and (_only_copies(first) or _only_copies(node)):
            plans = derive(node, "compose", first.inputs[1], node.inputs[1], device="cpu")
            attributes = first.attributes if _only_copies(node) else node.attributes
            node = node.changed(inputs=(first.inputs[0], plans), attributes=attributes)
        if read_once:
            absorbable.add(node)
        return node.outputs

    return graph.rewrite(composed)


def _only_copies(node: Node) -> bool:
    return not node.attributes.get("resamples") and "dtype" not in node.attributes
