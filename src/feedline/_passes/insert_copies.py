"""Insert every copy: uploads, downloads, and the gathering of outputs."""

import itertools
from collections.abc import Sequence

from feedline._ir.graph import Graph, Node, Value
from feedline._operators.registry import derive, operator_class, operator_of
from feedline._operators.tensor.view import View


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
        if node.device == "cpu" and all(each.device == "cpu" for each in node.operands):
            return None
        operator, positions = operator_of(node), itertools.count()
        data = () if node.device == "cpu" else operator.data_inputs()

        def where_it_is_read(value: Value) -> Value:
            position = next(positions)
            if position == 0 and node.inputs and not operator.reads_data:
                return value
            if position in data and position < len(node.inputs):
                is_small = value.node.op == "constant" or value.type.shape.rank == 0
                return value if is_small and len(node.inputs) > 1 else on("gpu", value)
            return on("cpu", value)

        return node.rewired(where_it_is_read).outputs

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
