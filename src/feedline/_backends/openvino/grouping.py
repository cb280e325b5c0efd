"""The pass that gathers nodes into the steps that OpenVINO runs.

A node joins a group when all that read it are in that group, so a group has one result.
"""

from collections import defaultdict

from feedline._backends.onnx.call import TRANSLATORS
from feedline._backends.openvino.bodies import TAKE_PLANS, model_of
from feedline._ir.element_type import DataType
from feedline._ir.errors import PipelineError
from feedline._ir.graph import Graph, Node, Value
from feedline._operators.registry import operator_of
from feedline._operators.structure.fused import fuse

ON_OPENVINO = "on_openvino"

# OpenVINO could not make these quicker, and would allocate before their size is checked.
_COPIES = ("pad_to",)

# OpenVINO computes in float32, which holds these exactly.
_EXACT = {
    *(DataType.BOOL, DataType.UINT8, DataType.INT8, DataType.UINT16, DataType.INT16),
    DataType.FLOAT,
}


def group_for_openvino(graph: Graph) -> Graph:
    users = graph.users()
    root_of: dict[Node | None, Node] = {}
    groups: dict[Node, list[Node]] = defaultdict(list)
    for node in filter(_suits, reversed(graph.nodes)):
        roots = {root_of.get(reader) for reader in users[Value(node)]}
        root_of[node] = (roots.pop() if len(roots) == 1 else None) or node
        groups[root_of[node]].append(node)
    fused = {Value(root): Value(_fused(members[::-1])) for root, members in groups.items()}
    return graph.substitute(fused)


def _fused(members: list[Node]) -> Node:
    """Constants go inside, where OpenVINO can fold them. Plans never do."""
    constants = dict.fromkeys(
        value.node
        for member in members
        for position, value in enumerate(member.operands)
        if value.node.op == "constant" and not (member.op in TAKE_PLANS and position == 1)
    )
    node = fuse([*constants, *members], members[-1].outputs)
    attributes = {**node.attributes, ON_OPENVINO: True}
    return node.changed(attributes=attributes, device=members[-1].device, origin=members[0].origin)


def _suits(node: Node) -> bool:
    """Batches of small values, such as draws and plans, are not worth a request for each sample."""
    if node.op not in TRANSLATORS or node.op in _COPIES or node.preserve:
        return False
    operator, result = operator_of(node), node.types[0]
    if not operator.by_sample or result.layout is None:
        return False
    if any(x.type.dtype is None or x.type.shape.rank is None for x in node.operands):
        return False
    data = node.inputs if node.op in ("arithmetic", "cat", "stack") else node.inputs[:1]
    elements = {result.dtype, *(x.type.dtype for x in data if x.node.op != "constant")}
    if not elements <= _EXACT or all(value.node.op == "constant" for value in data):
        return False
    if node.op == "arithmetic" and result.dtype not in (DataType.FLOAT, DataType.BOOL):
        return False  # products of integers outgrow float32
    if node.op in ("sample", "fill_around", "normalize_channels") and not data[0].type.layout:
        return False
    try:
        model_of(_fused([node]))
    except PipelineError:
        return False
    return True
