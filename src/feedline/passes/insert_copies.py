"""Insert every copy: uploads, downloads, and the gathering of outputs."""

from collections.abc import Sequence

from feedline.ir.graph import Graph, Node, Value
from feedline.operators.registry import derive, operator_class
from feedline.operators.tensor.view import View


def insert_copies(graph: Graph) -> Graph:
    moved: dict[Value, Value] = {}

    def on(device: str, value: Value) -> Value:
        if value.device == device:
            return value
        if value not in moved:
            op = "upload" if device == "gpu" else "download"
            moved[value] = derive(value.node, op, value, device=device)
        return moved[value]

    def placed(node: Node) -> Sequence[Value] | None:
        if not node.operands or not operator_class(node.op).reads_data:
            return None
        if node.device == "cpu":
            return node.rewired(lambda value: on("cpu", value)).outputs
        if node.device == "gpu" and node.inputs:  # other operands are passed as they are
            return node.changed(inputs=(on("gpu", node.inputs[0]), *node.inputs[1:])).outputs
        return None

    graph = graph.rewrite(placed)
    outputs: list[Value] = []
    handed_out: set[Value] = set()
    for value, device in zip(graph.outputs, graph.output_devices, strict=True):
        # The user may write to an output, so it shares memory with nothing that is used again.
        owner = _owner_of_memory(value)
        attributes = owner.node.attributes
        shared = owner in handed_out or any(map(attributes.get, ("no_copy", "repeat_last")))
        handed_out.add(owner)
        there = on(device, value)
        outputs.append(derive(value.node, "make_contiguous", there, device=device, always=shared))
    known = set(graph.nodes)
    added = [node for node in Graph.of(outputs).nodes if node not in known]
    return Graph((*graph.nodes, *added), tuple(outputs), graph.output_devices)


def _owner_of_memory(value: Value) -> Value:
    while value.node.op in ("upload", "download") or issubclass(
        operator_class(value.node.op), View
    ):
        value = value.node.inputs[0]
    return value
