"""Drop the nodes that no output depends on."""

from feedline._ir.graph import Graph


def remove_dead_nodes(graph: Graph) -> Graph:
    live = {value.node for value in graph.outputs}
    for node in reversed(graph.nodes):
        if node.preserve or node in live:
            live.add(node)
            live.update(value.node for value in node.operands)
    if len(live) == len(graph.nodes):
        return graph
    nodes = tuple(node for node in graph.nodes if node in live)
    return Graph(nodes, graph.outputs, graph.output_devices)
