"""Do a run of colour operators in one pass over the pixels.

The matrices are not multiplied together. Each stage still rounds and clamps, in registers, so no
value changes.
"""

from collections.abc import Sequence

from feedline._ir.element_type import DataType
from feedline._ir.graph import Graph, Node, Value

_HELD_IN_REGISTERS = (DataType.UINT8, DataType.FLOAT)
_MOST_STAGES = 16  # keeps the time to compile a long run linear


def merge_color_stages(graph: Graph) -> Graph:
    if not any(node.op == "color_matrix" for node in graph.nodes):
        return graph
    users = graph.users()
    only_read_once = iter([len(users[Value(node)]) == 1 for node in graph.nodes])
    absorbable: set[Node] = set()

    def merged(node: Node) -> Sequence[Value] | None:
        read_once = next(only_read_once)
        if node.op != "color_matrix":
            return None
        first = node.inputs[0].node
        if first in absorbable and first.device == node.device:
            node = _joined(first, node)
        has_room = len(node.attributes["stages"]) < _MOST_STAGES
        if read_once and has_room and node.types[0].dtype in _HELD_IN_REGISTERS:
            absorbable.add(node)
        return node.outputs

    return graph.rewrite(merged)


def _joined(first: Node, second: Node) -> Node:
    # A wrong number of channels is met by the first stage that mixes them, so it is the one cited.
    mixing = (x for x in (first, second) if any(s.channels for s in x.attributes["stages"]))
    return second.changed(
        inputs=(*first.inputs, *second.inputs[1:]),
        attributes={"stages": first.attributes["stages"] + second.attributes["stages"]},
        origin=next(mixing, first).origin,
    )
