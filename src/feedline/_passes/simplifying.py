"""Passes that lower a graph to primitives, and take out work: nodes, and pixels by their plans."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedline._ir.graph import Graph, Node, Value
from feedline._ir.shape import PartialShape
from feedline._ir.tensor_type import TensorType
from feedline._ops.base import Effect, citing, is_sequence
from feedline._ops.context import Context, Resources, Tick
from feedline._ops.evaluation import evaluate
from feedline._ops.registry import derive, lowered, operator_class, operator_of

# The pixel limit belongs to the pipeline, and a partition's rows to the batch.
_NEEDS_THE_RUN = ("decode_window", "video_cues", "decode_clip", "partition")
_WARPS = ("rotate", "warp_affine")
_NARROWABLE = (
    "decode_window",
    "decode_clip",
    "sample",
    *(f"{op}.window" for op in _WARPS),
)  # each takes its source, and then a plan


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


def lower_to_primitives(graph: Graph) -> Graph:
    return graph.rewrite(lowered)


def fold_constants(graph: Graph) -> Graph:
    context = Context(Tick(), Resources(), {})

    def folded(node: Node) -> Sequence[Value] | None:
        sources = [value.node for value in node.operands]
        if not sources or any(source.op != "constant" for source in sources):
            return None
        operator = operator_of(node)
        if operator.effect is not Effect.PURE or node.preserve or node.op in _NEEDS_THE_RUN:
            return None
        operands = [evaluate(operator_of(source), context, [])[0] for source in sources]
        with citing(node):
            results = evaluate(operator, context, operands)
        return [
            derive(node, "constant", value=batch.at(0).copy(), layout=batch.layout())
            for batch in results
        ]

    return graph.rewrite(folded)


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


def plan_cropped_warps(graph: Graph) -> Graph:
    """Give a warp of images a plan, if only samplings read it. Only the CPU has this form.

    Each warp must keep its own plans, so nothing may be merged or folded after this.
    """
    if not any(node.op in _WARPS for node in graph.nodes):
        return graph
    users = graph.users()
    readers = ({x and x.op for x in users[Value(node)]} - {"whole"} for node in graph.nodes)
    is_cropped = iter([each == {"sample"} for each in readers])

    def planned(node: Node) -> Sequence[Value] | None:
        if not (next(is_cropped) and node.op in _WARPS and node.types[0].layout == "HWC"):
            return None
        whole, given = derive(node, "whole", node.inputs[0]), node.inputs[1:]
        if any(is_sequence(x.type.layout or "") or x.type.layout is None for x in node.operands):
            return None
        made = Value(
            node.changed(op=f"{node.op}.plan", inputs=(whole, *given), types=(whole.type,))
        )
        read = Value(made.node.changed(op=f"{node.op}.reach", inputs=(whole, made, *given)))
        part = derive(node, "sample", node.inputs[0], read)
        return node.changed(op=f"{node.op}.window", inputs=(part, made, read, *given)).outputs

    return remove_dead_nodes(forward_shapes(graph.rewrite(planned)))


def forward_shapes(graph: Graph) -> Graph:
    return graph.rewrite(_from_plan)


def _from_plan(node: Node) -> Sequence[Value] | None:
    # All that reads a `whole` uses only its sizes and labels, which any plan has.
    if node.op != "whole":
        return None
    image = node.inputs[0]
    while _keeps_shape(image):
        image = image.node.inputs[0]
    if image.node.op in _NARROWABLE:
        return [image.node.inputs[1]]
    return None if image == node.inputs[0] else [derive(node, "whole", image)]


def _keeps_shape(value: Value) -> bool:
    node, kind = value.node, value.type
    if node.op == "cast":
        return True
    if node.op == "sample" or not (node.inputs and kind.shape.is_static and kind.layout):
        return False
    given = node.inputs[0].type
    return (given.shape, given.layout) == (kind.shape, kind.layout) and operator_of(node).by_sample


def merge_pairs(graph: Graph, op: str, joined: Callable[[Node, Node], Node | None]) -> Graph:
    """Offer to join each node of this kind to the maker of its first input, if no other reads that.

    `joined` takes the maker and the node, and returns one that does the work of both, or None.
    """
    if not any(node.op == op for node in graph.nodes):
        return graph
    users = graph.users()
    reads_alone = iter([x.op == op and len(users[x.inputs[0]]) == 1 for x in graph.nodes])

    def merged(node: Node) -> Sequence[Value] | None:
        both = joined(node.inputs[0].node, node) if next(reads_alone) else None
        return both.outputs if both else None

    return graph.rewrite(merged)


def compose_plans(graph: Graph) -> Graph:
    def composed(first: Node, second: Node) -> Node | None:
        if first.op != "sample" or not (_only_copies(first) or _only_copies(second)):
            return None
        plans = derive(second, "compose", first.inputs[1], second.inputs[1], device="cpu")
        attributes = first.attributes if _only_copies(second) else second.attributes
        return second.changed(inputs=(first.inputs[0], plans), attributes=attributes)

    return merge_pairs(graph, "sample", composed)


def _only_copies(node: Node) -> bool:
    return not node.attributes.get("resamples") and "dtype" not in node.attributes


def push_down_regions(graph: Graph) -> Graph:
    """Have each decoder and each sampling make only the pixels that later samplings read."""
    users = graph.users()
    position = {node: number for number, node in enumerate(graph.nodes)}
    plan_waits_for = _last_pixels_before_plans(graph)
    latest: dict[Node, Node] = {}  # the changed form of each node
    # Readers come first, so a window passes up a whole chain in one sweep.
    for maker in reversed(graph.nodes):
        image = Value(maker)
        readers = [user for user in users[image] if user and _samples(user, image)]
        if maker.op not in _NARROWABLE or len(readers) != len(users[image]) or not readers:
            continue
        # The window needs every reader's plan. If those need pixels that are made no earlier than
        # these, it could come to wait for itself. A lone reader adds no wait that it did not have.
        needed = max(plan_waits_for[reader] for reader in readers)
        if len(readers) > 1 and needed >= position[maker]:
            continue
        plan_waits_for[maker] = max(plan_waits_for[maker], needed)
        plans = [latest.get(reader, reader).inputs[1] for reader in readers]
        window = derive(maker, "footprint", maker.inputs[1], *plans, device="cpu")
        for reader, plan in zip(readers, plans, strict=True):
            moved = derive(reader, "rebase", plan, window, device="cpu")
            latest[reader] = latest.get(reader, reader).changed(inputs=(image, moved))
        if maker.op == "sample":
            window = derive(maker, "compose", maker.inputs[1], window, device="cpu")
        elif maker.op.endswith(".window"):  # what it reads follows, and so waits for as much
            part, _, read = (value.node for value in maker.inputs[:3])
            latest[read] = read.changed(inputs=(read.inputs[0], window, *read.inputs[2:]))
            plan_waits_for[part] = max(plan_waits_for[part], plan_waits_for[maker])
        types = (_cut_down(image.type),)
        inputs = (maker.inputs[0], window, *maker.inputs[2:])
        latest[maker] = maker.changed(inputs=inputs, types=types)
    return graph.substitute({Value(old): Value(new) for old, new in latest.items()})


def _samples(user: Node, image: Value) -> bool:
    return user.op == "sample" and user.inputs[0] == image


def _last_pixels_before_plans(graph: Graph) -> dict[Node, int]:
    """For each narrowable node, the position of the last one that its plan depends on, or -1."""
    last: dict[Node, int] = {}
    for number, node in enumerate(graph.nodes):
        earlier = (last[value.node] for value in node.operands)
        last[node] = number if node.op in _NARROWABLE else max(earlier, default=-1)
    return {node: last[node.inputs[1].node] for node in graph.nodes if node.op in _NARROWABLE}


def _cut_down(image: TensorType) -> TensorType:
    if image.shape.rank is None:
        return image
    labels = image.layout or " " * image.shape.rank
    shape = [
        extent if label == "C" else f"..{extent.max_length or ''}"
        for label, extent in zip(labels, image.shape, strict=True)
    ]
    return replace(image, shape=PartialShape(shape))
