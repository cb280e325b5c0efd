"""Group per-sample nodes, so that a worker takes each sample through them while it is in cache.

A node joins a group when all that read it are in that group. So a group has one result, and
grouping can't make a cycle. The image path is grouped apart, since backends have kernels for it.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from feedline._ir.element_type import DataType
from feedline._ir.graph import Graph, Node, Value
from feedline._operators.registry import operator_of
from feedline._operators.structure.fused import fuse

IMAGE_PATH = ("decode_window", "sample", "normalize_channels")
ELEMENTWISE = ("arithmetic", "cast")


def fuse_steps(graph: Graph) -> Graph:
    return _grouped(graph, _runs_by_sample, _may_join)


def fuse_steps_by_device(graph: Graph) -> Graph:
    """For a graph that will use a GPU, where a group is one kernel."""
    graph = _grouped(graph, lambda node: node.device == "cpu" and _runs_by_sample(node), _may_join)
    return _grouped(graph, lambda node: node.device == "gpu", _shares_a_kernel)


def _grouped(
    graph: Graph, fuses: Callable[[Node], bool], may_join: Callable[[Node, list[Any]], bool]
) -> Graph:
    users = graph.users()
    root_of: dict[Node | None, Node] = {}
    groups: dict[Node, list[Node]] = defaultdict(list)
    for node in reversed(graph.nodes):
        if len(node.types) == 1 and fuses(node):
            readers = users[Value(node)]
            roots = {root_of.get(reader) for reader in readers}
            root = roots.pop() if len(roots) == 1 else None
            joins = root is not None and may_join(node, readers)
            root_of[node] = root if root is not None and joins else node
            groups[root_of[node]].append(node)
    fused = {
        Value(root): Value(fuse(members[::-1], [Value(root)]))
        for root, members in groups.items()
        if len(members) > 1
    }
    return graph.substitute(fused)


def on_image_path(node: Node) -> bool:
    """Whether a node decodes an image, or may be given 8-bit interleaved pixels."""
    if node.op not in IMAGE_PATH[1:]:
        return node.op == IMAGE_PATH[0]
    image = node.inputs[0].type
    return image.dtype in (None, DataType.UINT8) and image.layout in (None, "", "HWC")


def _may_join(node: Node, readers: list[Node | None]) -> bool:
    on_path = [reader for reader in readers if reader and on_image_path(reader)]
    if not on_image_path(node):
        return not on_path
    if len(readers) != 1 or not on_path or on_path[0].inputs[0].node is not node:
        return False
    return IMAGE_PATH.index(node.op) < IMAGE_PATH.index(on_path[0].op)


def _runs_by_sample(node: Node) -> bool:
    operator = operator_of(node)
    return operator.by_sample and operator.fuses


def _shares_a_kernel(node: Node, readers: list[Node]) -> bool:
    if node.op in ELEMENTWISE:
        return all(reader.op in ELEMENTWISE for reader in readers)
    first, *others = readers
    is_pair = (node.op, first.op) == IMAGE_PATH[1:]
    return is_pair and not others and first.inputs[0].node is node
