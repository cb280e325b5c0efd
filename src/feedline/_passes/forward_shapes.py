"""Take an image's shape from the plan that makes it, so that no plan waits for pixels."""

from collections.abc import Sequence

from feedline._ir.graph import Graph, Node, Value
from feedline._operators.registry import derive


def forward_shapes(graph: Graph) -> Graph:
    return graph.rewrite(_from_plan)


def _from_plan(node: Node) -> Sequence[Value] | None:
    # All that reads a `whole` uses only its sizes and labels, which any plan has.
    if node.op != "whole":
        return None
    image = node.inputs[0]
    while image.node.op == "cast":
        image = image.node.inputs[0]
    if image.node.op in ("sample", "decode_window", "decode_clip"):
        return [image.node.inputs[1]]
    return None if image == node.inputs[0] else [derive(node, "whole", image)]
