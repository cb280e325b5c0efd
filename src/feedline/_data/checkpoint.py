"""A checkpoint: its fields, its stored form, and what it holds of a graph."""

import enum
import hashlib
import itertools
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline._data.epochs import Epochs, LastBatchPolicy
from feedline._data.order import Order, Remainder
from feedline._data.ranks import process_rank, pytorch_rank
from feedline._ir import serialization
from feedline._ir.errors import PipelineError
from feedline._ir.graph import Graph, Node, Value
from feedline._ir.serialization import version_1_arguments
from feedline._ops.readers.blocks import Window
from feedline._ops.readers.reader import Reader
from feedline._ops.registry import operator_class

VERSION = 2
MAX_BYTES = 16 << 20
_WIRING = "how operators are connected"
_DIGEST_LENGTH = 12


@dataclass(frozen=True)
class SamplerState:
    seed: int
    epoch: int
    has_begun: bool
    digest: str
    """Of the indices that it gave for that epoch."""


@dataclass(frozen=True)
class ReaderState:
    sample_count: int
    fingerprint: str
    order: Order
    sampler: SamplerState | None


@dataclass(frozen=True)
class Checkpoint:
    graph: dict[str, str]
    """A digest for each kind of operator."""
    seeds: list[int]
    rank: int
    batch_size: int
    epoch: int
    step: int
    """How many batches of the epoch were taken, which may be all of them."""
    offset: int
    ended: bool
    """Whether the caller was told that the epoch is over."""
    epochs: Epochs | None
    readers: dict[str, ReaderState]
    sources: dict[str, Any]
    """Each external source's position, if it has one."""
    first_version: int
    """That of the job's first checkpoint, whose defaults the job keeps."""
    drawn_seed: int | None
    """What stood in for a `seed` that was not given. Every rank's seeds follow from it."""

    def is_own(self, shards: Mapping[str, tuple[int, int]]) -> bool:
        """Whether this rank saved it, given each reader's shard and number of shards."""
        saved = {name: (x.order.shard_id, x.order.shard_count) for name, x in self.readers.items()}
        same_rank = self.rank == rank_number(self.first_version)
        return same_rank and all(shards.get(x) == y for x, y in saved.items())


def rank_number(first_version: int) -> int:
    rank = pytorch_rank() if first_version == 1 else process_rank()
    return rank.number if rank else 0


def refusal(reason: object) -> PipelineError:
    return PipelineError(f"can't restore the checkpoint: {reason}")


# The stored form. Its field names are fixed, whatever the classes above call theirs.


def dump(saved: Checkpoint) -> bytes:
    epochs = saved.epochs and {
        "policy": saved.epochs.policy.name,
        "batch_size": saved.epochs.batch_size,
        "shards": _dump_order(saved.epochs.shards),
        "of_reader": saved.epochs.of_reader,
    }
    content = {
        "graph": saved.graph,
        "seeds": saved.seeds,
        "rank": saved.rank,
        "batch_size": saved.batch_size,
        "epoch": saved.epoch,
        "step": saved.step,
        "offset": saved.offset,
        "ended": saved.ended,
        "epochs": epochs,
        "readers": {name: _dump_reader(each) for name, each in saved.readers.items()},
        "sources": saved.sources,
        "first_version": saved.first_version,
        "drawn_seed": saved.drawn_seed,
    }
    return serialization.seal("checkpoint", VERSION, content)


def parse(data: object) -> Checkpoint:
    if not isinstance(data, str | bytes | bytearray | memoryview):
        raise refusal(f"it must be the bytes that `checkpoint()` gave, not a {type(data).__name__}")
    if len(data) > MAX_BYTES:
        raise refusal(f"it is past the limit of {MAX_BYTES >> 20} MiB")
    content = data.encode(errors="replace") if isinstance(data, str) else bytes(data)
    try:
        version, fields = serialization.unseal(content, "checkpoint", VERSION)
    except ValueError as error:
        raise refusal(error) from None
    try:
        if epochs := fields["epochs"]:
            policy, shards = LastBatchPolicy[epochs["policy"]], _parse_order(epochs["shards"])
            epochs = Epochs(policy, epochs["batch_size"], shards, epochs["of_reader"])
        return Checkpoint(
            graph=fields["graph"],
            seeds=fields["seeds"],
            rank=fields["rank"],
            batch_size=fields["batch_size"],
            epoch=fields["epoch"],
            step=fields["step"],
            offset=fields["offset"],
            ended=fields["ended"],
            epochs=epochs,
            readers={name: _parse_reader(each) for name, each in fields["readers"].items()},
            sources=fields["sources"],
            first_version=1 if version == 1 else fields["first_version"],
            drawn_seed=fields.get("drawn_seed"),
        )
    except (KeyError, TypeError, AttributeError) as error:
        raise refusal(f"it is damaged: {error!r}") from None


def _dump_reader(reader: ReaderState) -> dict[str, Any]:
    x = reader.sampler
    return {
        "sample_count": reader.sample_count,
        "fingerprint": reader.fingerprint,
        "order": _dump_order(reader.order),
        "sampler": x
        and {"seed": x.seed, "epoch": x.epoch, "has_begun": x.has_begun, "digest": x.digest},
    }


def _parse_reader(fields: Mapping[str, Any]) -> ReaderState:
    x, order = fields["sampler"], _parse_order(fields["order"])
    sampler = x and SamplerState(x["seed"], x["epoch"], x["has_begun"], x["digest"])
    return ReaderState(fields["sample_count"], fields["fingerprint"], order, sampler)


def _dump_order(order: Order) -> dict[str, Any]:
    window = order.window and {
        "samples": order.window.samples,
        "bytes": order.window.byte_count,
        "least_blocks": order.window.least_blocks,
        "blend_seed": order.window.blend_seed,
    }
    rest = order.remainder and {
        "epoch": order.remainder.epoch,
        "before": _dump_order(order.remainder.before),
        "taken": order.remainder.taken,
        "saves_last": order.remainder.saves_last,
    }
    return {
        "size": order.size,
        "shard_id": order.shard_id,
        "shard_count": order.shard_count,
        "rotates": order.rotates,
        "pads": order.pads,
        "deal_seed": order.epoch_seed,
        "shuffle_seed": order.shard_seed,
        "is_common": order.is_common,
        "rest": rest,
        **({"window": window} if window else {}),
        **({"steps": order.steps} if order.steps else {}),
    }


def _parse_order(fields: Mapping[str, Any]) -> Order:
    x, y = fields["rest"], fields.get("window")
    return Order(
        size=fields["size"],
        shard_id=fields["shard_id"],
        shard_count=fields["shard_count"],
        rotates=fields["rotates"],
        pads=fields["pads"],
        epoch_seed=fields["deal_seed"],
        shard_seed=fields["shuffle_seed"],
        is_common=fields["is_common"],
        remainder=x
        and Remainder(x["epoch"], _parse_order(x["before"]), x["taken"], x["saves_last"]),
        window=y and Window(y["samples"], y["bytes"], y["least_blocks"], y["blend_seed"]),
        steps=fields.get("steps"),
    )


# What a checkpoint holds of a graph: its seeds, and enough to tell it from another.


def digests(graph: Graph) -> dict[str, str]:
    """Of the graph as defined, less what may differ on resuming: seeds, devices, shards, paths."""
    numbers = {node: number for number, node in enumerate(graph.nodes)}
    operands = (*(node.operands for node in graph.nodes), graph.outputs)
    wiring = [[(numbers[value.node], value.port) for value in values] for values in operands]
    by_operator = {op: _digest_of(nodes, ()) for op, nodes in _by_operator(graph).items()}
    return {**by_operator, _WIRING: _digest(wiring)}


def seeds(graph: Graph) -> list[int]:
    return [node.attributes["seed"] for node in graph.nodes if "seed" in node.attributes]


def are_alike(first: Graph, second: Graph) -> bool:
    """Whether two analyses of one definition gave every node the same arguments."""
    pairs = [(x.attributes, y.attributes) for x, y in zip(first.nodes, second.nodes, strict=True)]
    return all(
        ours.keys() == theirs.keys()
        and all(x is theirs[y] or x == theirs[y] for y, x in ours.items())
        for ours, theirs in pairs
    )


def require_same_graph(graph: Graph, checkpoint: Checkpoint) -> None:
    ours, theirs = digests(graph), checkpoint.graph
    for op, nodes in _by_operator(graph).items() if checkpoint.first_version == 1 else ():
        # Version 1 counted those of the migrated arguments that the program gave at the time.
        given = {x for node in nodes for x in node.attributes if x in version_1_arguments(op)}
        subsets = (x for size in range(len(given) + 1) for x in itertools.combinations(given, size))
        if any(_digest_of(nodes, each) == theirs.get(op) for each in subsets):
            ours[op] = theirs[op]
    if differing := sorted(op for op in {*ours, *theirs} if ours.get(op) != theirs.get(op)):
        places = ", ".join(op for op in differing if op != _WIRING) or _WIRING
        raise refusal(f"it is of another graph, which differs in {places}")


def with_saved_seeds(graph: Graph, checkpoint: Checkpoint) -> Graph:
    """An analysed graph with the checkpoint's seeds, if this rank saved it. Others keep theirs."""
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


def _by_operator(graph: Graph) -> dict[str, list[Node]]:
    nodes = defaultdict(list)
    for node in graph.nodes:
        nodes[node.op].append(node)
    return nodes


def _digest_of(nodes: Sequence[Node], counted: Sequence[str]) -> str:
    return _digest([[_settings(node, counted), list(node.arguments)] for node in nodes])


def _digest(description: Any) -> str:
    text = json.dumps(description, sort_keys=True, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_LENGTH]


def _settings(node: Node, counted: Sequence[str]) -> dict[str, Any]:
    kind = operator_class(node.op)
    # What chooses a listing is checked by the dataset's fingerprint.
    free = ["seed", "cache_size", *version_1_arguments(node.op).keys() - set(counted)]
    if node.op == "split":
        free += kind.schema
    if issubclass(kind, Reader):
        free += ["shard_id", "num_shards", "sampler", "batch_sampler", *kind.locations]
        free += ["shuffle_window", "shuffle_window_bytes", "shard_cache_dir", "shard_cache_limit"]
    if node.op == "external_source":
        free += kind.schema.keys() - {"batch", "cycle"}
    return {name: value for name, value in node.attributes.items() if name not in free}


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return [value.dtype.name, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    return value.value if isinstance(value, enum.Enum) else None  # code can't be compared
