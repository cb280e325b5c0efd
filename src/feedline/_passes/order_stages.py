"""Put the CPU stage, which is all that needs nothing from the GPU, before the GPU stage."""

from feedline._ir.graph import Graph, Node

_CPU, _MIXED, _GPU = range(3)


def order_stages(graph: Graph) -> Graph:
    stages: dict[Node, int] = {}
    for node in graph.nodes:
        if node.device == "gpu" or any(stages[value.node] for value in node.operands):
            stages[node] = _GPU
        else:
            stages[node] = _MIXED if node.device == "mixed" else _CPU
    nodes = sorted(graph.nodes, key=stages.__getitem__)
    return Graph(tuple(nodes), graph.outputs, graph.output_devices)
