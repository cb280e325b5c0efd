"""Where the exported part of a graph begins and ends."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from feedline._ir.errors import PipelineError
from feedline._ir.graph import Graph, Node, Value
from feedline._operators.readers.reader import Reader
from feedline._operators.registry import derive, lowered, operator_class, typed
from feedline._passes.compose_plans import compose_plans
from feedline._passes.fold_constants import fold_constants
from feedline._passes.forward_shapes import forward_shapes
from feedline._passes.manager import run_passes
from feedline._passes.merge_equal_nodes import merge_equal_nodes
from feedline._passes.remove_dead_nodes import remove_dead_nodes

_WHOLE_DECODERS = ("decoders.audio", "decoders.numpy", "decoders.video")
_INPUT_NAMES = {"decode_window": "image", "decoders.audio": "audio", "decoders.video": "video"}


class Exported(NamedTuple):
    graph: Graph
    """Primitives, on nodes of the kind `parameter` that have the names of the model's inputs."""
    positions: list[int]
    """Which of the pipeline's outputs it has."""


def exported_part(graph: Graph) -> Exported:
    positions = _kept_outputs(graph)
    graph = Graph.of(graph.outputs[position] for position in positions)
    graph = _pruned(graph.rewrite(_on_declared_sources))
    graph = graph.rewrite(lambda node: None if _is_boundary(node) else lowered(node))
    graph = _pruned(merge_equal_nodes(graph))
    passes = [forward_shapes, fold_constants, merge_equal_nodes, remove_dead_nodes, compose_plans]
    return Exported(_pruned(run_passes(_on_parameters(graph), passes)), positions)


def _pruned(graph: Graph) -> Graph:
    return Graph.of(graph.outputs)


def _is_reader(node: Node) -> bool:
    return node.op.startswith("readers.") or issubclass(operator_class(node.op), Reader)


def _is_source(node: Node) -> bool:
    return node.op == "external_source" or _is_reader(node)


def _is_boundary(node: Node) -> bool:
    return _is_source(node) or node.op in (*_WHOLE_DECODERS, "decode_window")


def _kept_outputs(graph: Graph) -> list[int]:
    """All but labels and the like, which nobody has when a model is served."""
    served: set[Node] = set()
    read: set[Node] = set()
    for node in graph.nodes:
        makers = {value.node for value in node.operands}
        if node.op.startswith(("external_source", "decoders.", "peek_")) or makers & served:
            served.add(node)
        if _is_reader(node) or makers & read:
            read.add(node)

    def is_left_out(value: Value) -> bool:
        if _is_reader(value.node) or (value.node.op == "decoders.audio" and value.port):
            return True
        return bool(served) and value.node in read - served

    kept = [number for number, value in enumerate(graph.outputs) if not is_left_out(value)]
    if not kept:
        problem = "there is nothing to export, as every output comes straight from a reader"
        raise PipelineError(graph.outputs[0].node.origin.cite(problem))
    return kept


def _on_declared_sources(node: Node) -> Iterable[Value]:
    """A model's input brings no labels of its own, so a layout that is not declared is none."""
    if not _is_boundary(node):
        return typed(node).outputs
    return node.changed(types=tuple(replace(x, layout=x.layout or "") for x in node.types)).outputs


def _on_parameters(graph: Graph) -> Graph:
    needed = set(graph.outputs)
    inputs: list[Any] = []
    for node in reversed(graph.nodes):
        used = [value for value in node.outputs if value in needed]
        if _is_boundary(node):
            inputs += reversed(used)
        elif used and node.op != "image_header":
            needed.update(node.operands)
    inputs.reverse()
    # Names that the user gave to a source itself are handed out first, and so never change.
    names: dict[Value, str] = {}
    for value in sorted(inputs, key=lambda each: not _has_own_name(each.node)):
        wanted = name = _name_of(value)
        for number in range(1, len(names) + 1):
            name = f"{wanted}_{number}" if name in names.values() else name
        names[value] = name
    moves: dict[Value, Value] = {}
    for position, value in enumerate(inputs):
        node = value.node
        _require_known(value)
        fields = {"types": (value.type,), "origin": node.origin, "name": names[value]}
        moves[value] = Value(Node("parameter", (), {"position": position}, **fields))  # type: ignore[arg-type]
        if node.op == "decode_window":  # what peeks at the file's header gets the input's shape
            moves[node.inputs[1]] = derive(node, "whole", moves[value], device="cpu")
    graph = _pruned(graph.substitute(moves))
    for node in (each for each in graph.nodes if each.op == "image_header"):
        problem = "can't be exported to ONNX, unless a decoder makes an input of the same image"
        raise PipelineError(node.origin.cite(problem))
    return graph


def _has_own_name(node: Node) -> bool:
    return _is_source(node) and not (node.name or "__").startswith("__")


def _name_of(value: Value) -> str:
    node, source = value.node, value
    while not _is_source(source.node) and source.node.inputs:
        source = source.node.inputs[0]
    if not _has_own_name(source.node):
        name = _INPUT_NAMES.get(node.op, "input")
    elif source.port or (source.node.op == "external_source" and len(source.node.types) > 1):
        name = f"{source.node.name}_{source.port}"
    else:
        name = str(source.node.name)
    return f"{name}_rate" if node.op == "decoders.audio" and value.port else name


def _require_known(value: Value) -> None:
    if value.type.dtype is None or value.type.shape.rank is None:
        remedy = "give it a 'dtype', and a 'layout' or 'ndim'"
        if value.node.op != "external_source":
            remedy = "put an `external_source` that declares them in its place"
        problem = f"an input of an ONNX model needs a known element type and rank; {remedy}"
        raise PipelineError(value.node.origin.cite(problem))
