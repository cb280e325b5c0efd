"""Offsets in a worker's workspace for the intermediates of a chain."""

from typing import NamedTuple

from feedline._ir.graph import Graph, Node, Value
from feedline._native.memory import ALIGNMENT

_LARGEST_PLANNED = 64 << 20  # a looser bound than this says little about the real size


class MemoryPlan(NamedTuple):
    offsets: dict[Node, int]
    byte_count: int


def plan_memory(body: Graph) -> MemoryPlan:
    """First fit by liveness. A result never overlaps the operands that it is computed from."""
    last_reader = {value.node: node for node in body.nodes for value in node.operands}
    live: dict[Node, range] = {}
    offsets, byte_count = {}, 0
    for node in body.nodes:
        size = node.types[0].max_bytes
        is_intermediate = node.op != "parameter" and Value(node) not in body.outputs
        if is_intermediate and size is not None and size <= _LARGEST_PLANNED:
            size = -(-size // ALIGNMENT) * ALIGNMENT
            offsets[node] = _first_gap(list(live.values()), size)
            live[node] = range(offsets[node], offsets[node] + size)
            byte_count = max(byte_count, live[node].stop)
        for value in node.operands:
            if last_reader[value.node] is node:
                live.pop(value.node, None)
    return MemoryPlan(offsets, byte_count)


def _first_gap(taken: list[range], size: int) -> int:
    start = 0
    for span in sorted(taken, key=lambda span: span.start):
        if span.start - start >= size:
            break
        start = max(start, span.stop)
    return start
