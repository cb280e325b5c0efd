"""Look at values inside a graph while it runs."""

from collections.abc import Callable, Mapping
from typing import Any

from feedline._ir.graph import Graph, Node, Value
from feedline._ir.tensor_type import TensorType
from feedline._operators.base import Effect, Operator
from feedline._operators.registry import register
from feedline._operators.schema import REQUIRED, argument
from feedline._storage.tensor_list import TensorList

WATCH = "watch"


@register(WATCH, public=False)
class Watch(Operator):
    """Show a batch to a function, on a worker thread."""

    effect = Effect.RANDOM  # so that no pass folds or merges it

    watcher: Any = argument(REQUIRED, "It is given the batch, and must not change it.")

    def infer(self, data: TensorType) -> TensorType:
        return data

    def run_batch(self, data: TensorList) -> TensorList:
        self.watcher(data)
        return data


def watched(graph: Graph, watchers: Mapping[Value, Callable[[TensorList], None]]) -> Graph:
    """An analysed graph in which each watcher follows its value. No draw changes."""
    nodes = []
    for node in graph.nodes:
        nodes.append(node)
        for value in filter(watchers.__contains__, node.outputs):
            attributes = {"watcher": watchers[value]}
            watch = Node(WATCH, (value,), attributes, {}, (value.type,), value.device, node.origin)
            nodes.append(watch.changed(preserve=True))
    return Graph(tuple(nodes), graph.outputs, graph.output_devices)
