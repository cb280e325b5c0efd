"""Have each decoder and each sampling make only the pixels that later samplings read."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from feedline.ir.graph import Graph, Node, Value
from feedline.ir.shape import PartialShape
from feedline.ir.tensor_type import TensorType
from feedline.operators.registry import derive

_NARROWABLE = ("decode_window", "sample")  # both take an image or a file, and then a plan


def push_down_regions(graph: Graph) -> Graph:
    users = graph.users()
    position = {node: number for number, node in enumerate(graph.nodes)}
    latest: dict[Node, Node] = {}  # the changed form of each node
    # Readers come first, so a window passes up a whole chain in one sweep.
    for maker in reversed(graph.nodes):
        image = Value(maker)
        readers = [user for user in users[image] if user and _samples(user, image)]
        if maker.op not in _NARROWABLE or len(readers) != len(users[image]) or not readers:
            continue
        if len(readers) > 1 and _any_needs([each.inputs[1] for each in readers], maker, position):
            continue
        plans = [latest.get(reader, reader).inputs[1] for reader in readers]
        window = derive(maker, "footprint", maker.inputs[1], *plans, device="cpu")
        for reader, plan in zip(readers, plans, strict=True):
            moved = derive(reader, "rebase", plan, window, device="cpu")
            latest[reader] = latest.get(reader, reader).changed(inputs=(image, moved))
        if maker.op == "sample":
            window = derive(maker, "compose", maker.inputs[1], window, device="cpu")
        types = (_cut_down(image.type),)
        latest[maker] = maker.changed(inputs=(maker.inputs[0], window), types=types)
    return graph.substitute({Value(old): Value(new) for old, new in latest.items()})


def _samples(user: Node, image: Value) -> bool:
    return user.op == "sample" and user.inputs[0] == image


def _any_needs(plans: Sequence[Value], maker: Node, position: Mapping[Node, int]) -> bool:
    """Whether some plan is computed from the maker's pixels."""
    pending, seen = [plan.node for plan in plans], set()
    while pending:
        node = pending.pop()
        if node is maker:
            return True
        if node not in seen and position[node] > position[maker]:
            seen.add(node)
            pending += [value.node for value in node.operands]
    return False


def _cut_down(image: TensorType) -> TensorType:
    if image.shape.rank is None:
        return image
    labels = image.layout or " " * image.shape.rank
    shape = [
        extent if label == "C" else f"..{extent.max_length or ''}"
        for label, extent in zip(labels, image.shape, strict=True)
    ]
    return replace(image, shape=PartialShape(shape))
