"""Compute once what two pure nodes both compute."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from feedline._ir.graph import Graph, Node, Value
from feedline._operators.base import Effect
from feedline._operators.registry import operator_class


def merge_equal_nodes(graph: Graph) -> Graph:
    first_of_kind: dict[Hashable, Node] = {}

    def merged(node: Node) -> Sequence[Value] | None:
        if operator_class(node.op).effect is not Effect.PURE or node.preserve:
            return None
        attributes = frozenset((name, _exact(value)) for name, value in node.attributes.items())
        key = (node.op, node.device, node.inputs, frozenset(node.arguments.items()), attributes)
        first = first_of_kind.setdefault(key, node)
        return None if first is node else first.outputs

    return graph.rewrite(merged)


def _exact(value: Any) -> Hashable:
    """A key that, unlike `==`, tells 0.0 from -0.0."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return repr(value)
