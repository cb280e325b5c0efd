"""Which outputs have a length that the dataset lets vary."""

from feedline._ir.graph import Graph, Node, Value
from feedline._ops.readers.reader import Reader
from feedline._ops.registry import operator_of

_GIVE_OWN_SHAPES = ("array_function", "numba_function", "pad", "python_function")


def ragged_outputs(graph: Graph) -> list[bool]:
    """For each output of an analysed graph: whether it keeps a reader's open extents."""
    ragged: set[Value] = set()
    for node in graph.nodes:
        operator = operator_of(node)
        if isinstance(operator, Reader) and not node.inputs:
            # A video reader is a decoder too.
            made = node.outputs[1:] if hasattr(operator, "split") else node.outputs
            ragged.update(x for x in made if x.type.shape.rank is not None and _is_open(x))
        elif _hands_on(node) and operator.reads_data:
            ports = range(len(node.inputs))
            if node.op == "readers.blend":
                count = len(node.types)
                made = tuple(Value(node, x % count) for x in ports if node.inputs[x] in ragged)
            else:
                data = (node.inputs[x] for x in ports if x in operator.data_inputs())
                made = () if ragged.isdisjoint(data) else node.outputs
            ragged.update(filter(_is_open, made))
    return [value in ragged for value in graph.outputs]


def _hands_on(node: Node) -> bool:
    return node.op not in _GIVE_OWN_SHAPES and not node.op.startswith("decoders.")


def _is_open(value: Value) -> bool:
    """An unknown number of channels is not a length: a resized image is meant to be stacked."""
    shape, layout = value.type.shape, value.type.layout
    if shape.rank is None:
        return True
    labels = layout or " " * shape.rank
    return any(not x.is_static and label != "C" for x, label in zip(shape, labels, strict=True))
