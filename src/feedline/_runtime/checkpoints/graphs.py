"""What a checkpoint holds of a graph: its seeds, and enough to tell it from another."""

import enum
import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._ir.graph import Graph, Node, Value
from feedline._operators.readers.reader import Reader
from feedline._operators.registry import operator_class
from feedline._runtime.checkpoints.format import Checkpoint, refusal

_WIRING = "how operators are connected"
_DIGEST_LENGTH = 12


def digests(graph: Graph) -> dict[str, str]:
    """They leave out what may differ when a job resumes: seeds, devices, shards and paths."""
    numbers = {node: number for number, node in enumerate(graph.nodes)}
    described: dict[str, list[Any]] = defaultdict(list)
    for node in graph.nodes:
        described[node.op].append([_settings(node), list(node.arguments)])
    for values in (*(node.operands for node in graph.nodes), graph.outputs):
        described[_WIRING].append([(numbers[value.node], value.port) for value in values])
    texts = {op: json.dumps(each, sort_keys=True, default=_plain) for op, each in described.items()}
    return {op: hashlib.sha256(x.encode()).hexdigest()[:_DIGEST_LENGTH] for op, x in texts.items()}


def seeds(graph: Graph) -> list[int]:
    return [node.attributes["seed"] for node in graph.nodes if "seed" in node.attributes]


def graph_to_resume(graph: Graph, checkpoint: Checkpoint) -> Graph:
    """An analysed graph with the checkpoint's seeds, if this rank saved it. Others keep theirs."""
    ours, theirs = digests(graph), checkpoint.graph
    if differing := sorted(op for op in {*ours, *theirs} if ours.get(op) != theirs.get(op)):
        places = ", ".join(op for op in differing if op != _WIRING) or _WIRING
        raise refusal(f"it is of another graph, which differs in {places}")
    shards = {
        str(node.name): (node.attributes.get("shard_id", 0), node.attributes.get("num_shards", 1))
        for node in graph.nodes
    }
    if not checkpoint.is_own(shards) or seeds(graph) == checkpoint.seeds:
        return graph
    remaining = iter(checkpoint.seeds)

    def seeded(node: Node) -> Sequence[Value] | None:
        if "seed" not in node.attributes:
            return None
        return node.changed(attributes={**node.attributes, "seed": next(remaining)}).outputs

    return graph.rewrite(seeded)


def _settings(node: Node) -> dict[str, Any]:
    kind = operator_class(node.op)
    free = ["seed"]
    if issubclass(kind, Reader):
        free += ["shard_id", "num_shards", "sampler", *kind.locations]
    if node.op == "external_source":
        free += kind.schema.keys() - {"batch", "cycle"}
    return {name: value for name, value in node.attributes.items() if name not in free}


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [value.dtype.name, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    return value.value if isinstance(value, enum.Enum) else None  # code can't be compared
