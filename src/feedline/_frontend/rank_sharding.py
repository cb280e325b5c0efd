"""`shard_by_rank`: a graph and a seed for one process of a distributed job."""

from collections.abc import Sequence

from feedline._ir.errors import PipelineError
from feedline._ir.graph import Graph, Node, Value
from feedline._native.hashing import derive_key
from feedline._operators.readers.reader import Reader
from feedline._operators.registry import operator_class
from feedline._runtime.ranks import Rank


def seed_for(rank: Rank | None, seed: int) -> int:
    """Rank 0 keeps the seed, so a single process draws as it does without the option."""
    return derive_key(seed, "rank", rank.number) if rank and rank.number else seed


def sharded_for(rank: Rank | None, graph: Graph) -> Graph:
    """Give the rank's shard to each reader that has none, and is no part of a blend."""
    if rank is None:
        return graph
    if rank.number >= rank.total:
        raise PipelineError(f"RANK is {rank.number}, but WORLD_SIZE is {rank.total}")
    blends = (node for node in graph.nodes if node.op == "readers.blend")
    parts = {value.node.name for node in blends for value in node.inputs}
    shard = {"shard_id": rank.number, "num_shards": rank.total}

    def sharded(node: Node) -> Sequence[Value] | None:
        if not issubclass(operator_class(node.op), Reader) or node.name in parts:
            return None
        if not shard.keys().isdisjoint(node.attributes):
            return None
        if getattr(node.attributes.get("sampler"), "num_replicas", 1) > 1:
            problem = (
                "the 'sampler' already gives one rank's share, and 'shard_by_rank' would leave "
                "out most of that; give this reader `num_shards=1`"
            )
            raise PipelineError(node.origin.cite(problem))
        return node.changed(attributes={**node.attributes, **shard}).outputs

    return graph.rewrite(sharded)
