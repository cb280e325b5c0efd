"""The pipeline being defined, and the graph that its outputs make."""

import itertools
import threading
from collections.abc import Iterable, Sequence
from typing import Any

from feedline._frontend.branching.placement import insert_splits
from feedline._ir.errors import PipelineError
from feedline._ir.graph import Graph, Node, Value
from feedline._operators.base import Effect
from feedline._operators.registry import checked, operator_class, public_operators

_WRITTEN_BY_USERS = (
    *("arithmetic", "constant", "external_source", "keep", "subscript", "tone_curve"),
    *("partition", "split", "merge"),
)

_streams = itertools.count()


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.pipelines: list[Any] = []


scopes = _Scopes()


def new_stream() -> int:
    return next(_streams)


def keeper(value: Value) -> Node:
    """A node that makes a value count as used."""
    return Node("keep", (value,), device=value.device, origin=value.node.origin, preserve=True)


def collect(
    outputs: Sequence[Value], devices: Sequence[str], kept: Iterable[Node]
) -> tuple[Graph, dict[Node, str]]:
    """The graph, and the name in it of each of the user's stateful nodes.

    Streams and names are counted afresh, so they depend on nothing defined outside the graph.
    """
    graph = insert_splits(Graph.of(outputs, devices, kept))
    effects = {node: operator_class(node.op).effect for node in graph.nodes}
    used = sorted({node.stream for node, effect in effects.items() if effect is not Effect.PURE})
    streams = {old: new for new, old in enumerate(used)}
    names = {
        node: node.name or f"__{node.op}_{streams[node.stream]}"
        for node, effect in effects.items()
        if effect is Effect.STATEFUL
    }
    numbered = {
        node: node.changed(stream=streams.get(node.stream, 0), name=names.get(node, node.name))
        for node in graph.nodes
    }
    moves = {old: Value(numbered[node], old.port) for node in graph.nodes for old in node.outputs}
    return graph.substitute(moves), names


def accept_stored(node: Node) -> Node:
    """Check a node of a serialized pipeline as if the user had just written it."""
    if node.op not in public_operators() and node.op not in _WRITTEN_BY_USERS:
        raise PipelineError(f"the serialized pipeline uses the unknown operator {node.op!r}")
    if node.name is None and operator_class(node.op).effect is Effect.STATEFUL:
        raise ValueError(f"{node.op} has no name")
    return checked(node)
