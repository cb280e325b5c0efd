"""Move to the CPU each node that is placed on the GPU but has no kernel there."""

from collections.abc import Callable, Sequence

from feedline._ir.graph import Graph, Node, Value

HasKernel = Callable[[Node], bool]

_FOLLOW_THEIR_DATA = ("keep", "split", "merge")


def place_on_devices(graph: Graph, has_kernel: HasKernel) -> Graph:
    def placed(node: Node) -> Sequence[Value] | None:
        if node.device == "cpu":
            return None
        if node.op in _FOLLOW_THEIR_DATA and all(x.device == "cpu" for x in node.inputs):
            return node.changed(device="cpu").outputs
        return None if has_kernel(node) else node.changed(device="cpu", displaced=True).outputs

    return graph.rewrite(placed)
