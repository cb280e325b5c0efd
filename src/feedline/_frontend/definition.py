"""The pipeline being defined, and the graph that its outputs make."""

import itertools
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from feedline._ir.errors import ArgumentError, Origin, PipelineError
from feedline._ir.graph import Graph, Node, Value
from feedline._ops.base import Effect
from feedline._ops.registry import checked, operator_class, public_names

Branch = Value | None
"""The output of a partition that has the branch's rows. None is the whole batch."""

homes: weakref.WeakKeyDictionary[Node, Branch] = weakref.WeakKeyDictionary()

_ESCAPED = (
    "its result exists only for the samples of one branch, but is used outside that branch; "
    "assign it to a variable that the other branch sets too"
)

# They only call what they hold, which may well be Feedline's operators.
_CONTAINERS = ("Compose", "Lambda")

_hooks: list[Any] = []

_WRITTEN_BY_USERS = (
    *("arithmetic", "constant", "external_source", "keep", "subscript", "tone_curve"),
    *("partition", "split", "merge", "to_bfloat16"),
)

_streams = itertools.count()


class _Current(threading.local):
    def __init__(self) -> None:
        self.pipelines: list[Any] = []
        self.branch: Branch = None
        self.iteration: Any = None
        """Of the pipeline with `debug=True` whose function is running."""


current = _Current()


@contextmanager
def set_aside() -> Iterator[None]:
    """A block that defines another pipeline, outside any branch or iteration of this one."""
    before = current.branch, current.iteration
    current.branch = current.iteration = None
    try:
        yield
    finally:
        current.branch, current.iteration = before


def note_home(node: Node) -> None:
    """A node belongs to the branch in which it is first seen."""
    homes.setdefault(node, current.branch)


def insert_splits(graph: Graph) -> Graph:
    if not any(homes.get(node) or node.op == "partition" for node in graph.nodes):
        return graph
    home_of = _homes_in(graph)
    placed: dict[Node, Node] = {}
    splits: dict[tuple[Value, Branch], Value] = {}

    def inside(branch: Branch, value: Value) -> Value:
        if branch == home_of[value.node] or value.node.op == "partition":
            return Value(place(value.node), value.port)
        if branch is None:
            raise PipelineError(value.node.origin.cite(_ESCAPED))
        if (value, branch) not in splits:
            inputs = (inside(homes[branch.node], value), Value(place(branch.node), branch.port))
            origin = Origin("split", *branch.node.origin[1:])
            marks = {"generated": True} if _generates_in(branch, value.node) else {}
            split = Node("split", inputs, marks, device=value.device, origin=origin)
            splits[value, branch] = Value(split)
        return splits[value, branch]

    def place(node: Node) -> Node:
        if node not in placed:
            # A constant fits a branch of any size, and passes can read it if it is not split.
            has_own_size = any(value.node.op != "constant" for value in node.operands)
            operands = iter(
                [
                    value if has_own_size and value.node.op == "constant" else inside(branch, value)
                    for value, branch in _reads(node, home_of[node])
                ]
            )
            placed[node] = node.rewired(lambda _: next(operands))
        return placed[node]

    for node in home_of:
        place(node)
    outputs = [inside(None, value) for value in graph.outputs]
    return Graph.of(outputs, graph.output_devices, [placed[x] for x in graph.nodes if x.preserve])


def _generates_in(branch: Branch, node: Node) -> bool:
    is_generator = not node.operands and operator_class(node.op).effect is Effect.RANDOM
    return is_generator and homes.get(node) == branch


def _homes_in(graph: Graph) -> dict[Node, Branch]:
    """The branch that each node runs in, with every node after those that it needs."""
    partitions = [home.node for node in graph.nodes if (home := homes.get(node))]
    nodes = graph.nodes
    if not set(partitions) <= set(nodes):  # a branch with no merge, or a value that left one
        nodes = Graph.of([Value(node) for node in (*partitions, *nodes)]).nodes
    found: dict[Node, Branch] = {}
    for node in reversed(nodes):
        if not node.operands:  # sources and readers fill whole batches
            found[node] = None
        elif node.op == "keep":
            kept = node.inputs[0].node
            found[node] = homes.get(kept) if kept.operands else None
        elif node in homes:
            found[node] = homes[node]
        for value, branch in _reads(node, found.setdefault(node, None)):
            found.setdefault(value.node, branch)  # for one that the user never held
    return {node: found[node] for node in nodes}


def _reads(node: Node, home: Branch) -> Sequence[tuple[Value, Branch]]:
    """Each operand, and the branch whose samples the node wants of it."""
    if node.op == "merge":
        return list(zip(node.inputs, node.inputs[len(node.inputs) // 2 :] * 2, strict=True))
    return [(value, home) for value in node.operands]


def watch(node_class: type) -> None:
    """Look at every call of a PyTorch module until `stop_watching`. A node is given no sign."""
    modules = sys.modules.get("torch.nn.modules.module")
    if _hooks or modules is None:
        return

    def holds_node(value: Any) -> bool:
        if isinstance(value, dict):
            value = list(value.values())
        if isinstance(value, list | tuple):
            return any(map(holds_node, value))
        return isinstance(value, node_class)

    def refuse(module: Any, inputs: tuple[Any, ...]) -> None:
        theirs = [x for x in type(module).__mro__ if x.__module__.startswith("torchvision.")]
        if theirs and theirs[0].__name__ not in _CONTAINERS and holds_node(inputs):
            problem = (
                "a torchvision transform works on images, and would leave this node as it is; "
                "use the operator of `feedline.fn` that docs/torchvision-in-pipelines.md lists for "
                "it, call it inside `fn.python_function`, or use `feedline.DataLoader`"
            )
            raise ArgumentError(f"{type(module).__name__}: {problem}")

    _hooks.append(modules.register_module_forward_pre_hook(refuse))


def stop_watching() -> None:
    while _hooks:
        _hooks.pop().remove()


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
    if node.op not in public_names() and node.op not in _WRITTEN_BY_USERS:
        raise PipelineError(f"the serialized pipeline uses the unknown operator {node.op!r}")
    if node.name is None and operator_class(node.op).effect is Effect.STATEFUL:
        raise ValueError(f"{node.op} has no name")
    return checked(node)
