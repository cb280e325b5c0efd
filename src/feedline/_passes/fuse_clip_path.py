"""Group a clip's decoding with its sampling and normalizing, which then go frame by frame."""

from collections.abc import Container

from feedline._ir.graph import DEVICES, Graph, Value
from feedline._operators.structure.fused import fuse
from feedline._passes.remove_dead_nodes import remove_dead_nodes

_FOLLOWERS = ("sample", "normalize_channels")


def fuse_clip_path(graph: Graph) -> Graph:
    return _grouped(graph, DEVICES)


def fuse_clip_path_on_cpu(graph: Graph) -> Graph:
    """For a graph that will use a GPU, which keeps the work that is placed on it."""
    return _grouped(graph, ("cpu",))


def _grouped(graph: Graph, devices: Container[str]) -> Graph:
    decoders = [node for node in graph.nodes if node.op == "decode_clip"]
    users = graph.users() if decoders else {}
    fused = {}
    for decoder in decoders:
        members = [decoder]
        for op in _FOLLOWERS:
            clip = Value(members[-1])
            reader = users[clip][0] if len(users[clip]) == 1 else None
            if reader and reader.op == op and reader.inputs[0] == clip and reader.device in devices:
                members.append(reader)
        if len(members) > 1:
            fused[Value(members[-1])] = Value(fuse(members, [Value(members[-1])]))
    return remove_dead_nodes(graph.substitute(fused)) if fused else graph
