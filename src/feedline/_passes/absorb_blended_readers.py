"""Move the readers that a blend mixes inside it, so that they read only what it chooses."""

from collections.abc import Sequence

from feedline._ir.errors import PipelineError
from feedline._ir.graph import Graph, Node, Value
from feedline._operators.readers.blend import Blend

_BLEND = "readers.blend"


def absorb_blended_readers(graph: Graph) -> Graph:
    blended = {value.node for node in graph.nodes if node.op == _BLEND for value in node.inputs}
    if not blended:
        return graph
    for value, users in graph.users().items():
        if value.node in blended and any(user is None or user.op != _BLEND for user in users):
            problem = "this reader is blended, so all its outputs must come through the blend"
            raise PipelineError(value.node.origin.cite(problem))

    def absorbed(node: Node) -> Sequence[Value] | None:
        if node.op != _BLEND:
            return None
        attributes = {**node.attributes, "parts": Blend(node).groups}
        return node.changed(op="readers.blended", inputs=(), attributes=attributes).outputs

    graph = graph.rewrite(absorbed)
    nodes = tuple(node for node in graph.nodes if node not in blended)
    return Graph(nodes, graph.outputs, graph.output_devices)
