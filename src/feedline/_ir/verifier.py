"""The rules that every graph obeys."""

from feedline._ir.graph import DEVICES, Graph, Node, Value


class InvalidGraph(ValueError):
    pass


def verify(graph: Graph, before: Graph | None = None) -> None:
    """Check a graph's structure, and that its outputs agree with those of an earlier form."""
    defined: set[Node] = set()
    names: set[str] = set()

    def check_read(value: Value, reader: str) -> None:
        if value.node not in defined:
            raise InvalidGraph(f"{reader} reads {value.node.op} before it is computed")
        if not 0 <= value.port < len(value.node.types):
            raise InvalidGraph(f"{reader} reads output {value.port}, which {value.node.op} lacks")

    for node in graph.nodes:
        for value in node.operands:
            check_read(value, node.op)
        if node in defined:
            raise InvalidGraph(f"{node.op} is computed twice")
        if node.device not in DEVICES:
            raise InvalidGraph(f"{node.op} is placed on the unknown device {node.device!r}")
        if node.name is not None:
            if node.name in names:
                raise InvalidGraph(node.origin.cite(f"two operators are named {node.name!r}"))
            names.add(node.name)
        defined.add(node)
    for value in graph.outputs:
        check_read(value, "an output")
    if before is not None:
        _check_same_outputs(graph, before)


def _check_same_outputs(graph: Graph, before: Graph) -> None:
    if len(graph.outputs) != len(before.outputs):
        raise InvalidGraph(f"{len(before.outputs)} outputs became {len(graph.outputs)}")
    for number, (new, old) in enumerate(zip(graph.outputs, before.outputs, strict=True)):
        try:
            if new.type is not old.type:
                new.type.merge(old.type)
        except ValueError:
            raise InvalidGraph(f"output {number} changed from {old.type} to {new.type}") from None
