"""Which process of a distributed job this is, and its shards and seeds."""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from feedline._ir.errors import PipelineError
from feedline._ir.graph import Graph, Node, Value
from feedline._native.hashing import derive_key
from feedline._ops.readers.reader import Reader
from feedline._ops.registry import operator_class

# The variables for a process's number and for the count. A launcher that another one starts, as
# `srun` starts `torchrun`, comes first. A Slurm batch script has a task count, but no step.
_TORCHRUN = ("RANK", "WORLD_SIZE")
_LAUNCHERS = (
    _TORCHRUN,
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)

_pipelines_named = Counter[str]()
_inherited_a_group = False


class Rank(NamedTuple):
    number: int
    total: int


def process_rank() -> Rank | None:
    """In the process group, or else as the launcher's variables say."""
    return group_rank() or next(filter(None, map(_from_variables, _LAUNCHERS)), None)


def group_rank() -> Rank | None:
    """In PyTorch's default group or JAX's cluster, which a process may join at any time."""
    return _in_pytorch_group() or _in_jax_cluster()


def pytorch_rank() -> Rank | None:
    return _in_pytorch_group() or _from_variables(_TORCHRUN)


def _in_pytorch_group() -> Rank | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return Rank(distributed.get_rank(), distributed.get_world_size())
    return None


def _in_jax_cluster() -> Rank | None:
    if getattr(sys.modules.get("jax.distributed"), "is_initialized", bool)():
        jax = sys.modules["jax"]
        return Rank(jax.process_index(), jax.process_count())
    return None


def _from_variables(names: tuple[str, str]) -> Rank | None:
    number, count = (os.environ.get(name, "") for name in names)
    return Rank(int(number), int(count)) if number.isdecimal() and count.isdecimal() else None


def agreed_seed(name: str, own: int) -> int:
    """The seed of the first rank that built its next pipeline of this name.

    It goes through the process group's store, so no rank waits, and some may build no pipeline.
    """
    data = sys.modules.get("torch.utils.data")
    if _in_pytorch_group() is None or _inherited_a_group or (data and data.get_worker_info()):
        return own
    _pipelines_named[name] += 1
    try:
        store = sys.modules["torch.distributed"].distributed_c10d._get_default_store()
        return int(store.compare_set(f"feedline/{name}/{_pipelines_named[name]}", "", str(own)))
    except (AttributeError, RuntimeError, ValueError):  # then only this rank can resume exactly
        return own


def _note_fork() -> None:
    """A child must not talk on its parent's connection to the store."""
    global _inherited_a_group
    _inherited_a_group = _in_pytorch_group() is not None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def seed_for(number: int, seed: int) -> int:
    """Rank or shard 0 keeps the seed, so it draws as a single process does."""
    return derive_key(seed, "rank", number) if number else seed


def shard_of(graph: Graph) -> int:
    """The highest shard that a reader is given."""
    return max((node.attributes.get("shard_id", 0) for node in _readers(graph)), default=0)


def sharded_for(rank: Rank, graph: Graph) -> Graph:
    """Give the rank's shard to each reader that has none, and is no part of a blend."""
    if rank.number >= rank.total:
        raise PipelineError(f"RANK is {rank.number}, but WORLD_SIZE is {rank.total}")
    readers = _readers(graph)
    if rank.total > 1 and not readers:
        _require_sharded_source(graph)
    blends = (node for node in readers if node.op == "readers.blend")
    parts = {value.node.name for node in blends for value in node.inputs}
    whole = {node.name for node in readers} - parts
    shard = {"shard_id": rank.number, "num_shards": rank.total}

    def sharded(node: Node) -> Sequence[Value] | None:
        if node.name not in whole or not _is_reader(node):
            return None
        if not shard.keys().isdisjoint(node.attributes):
            return None
        batches = node.attributes.get("batch_sampler")
        samplers = node.attributes.get("sampler"), batches, getattr(batches, "sampler", None)
        if any(getattr(each, "num_replicas", 1) > 1 for each in samplers):
            problem = (
                "the 'sampler' already gives one rank's share, and 'shard_by_rank' would leave "
                "out most of that; give this reader `num_shards=1`"
            )
            raise PipelineError(node.origin.cite(problem))
        return node.changed(attributes={**node.attributes, **shard}).outputs

    return graph.rewrite(sharded)


def _is_reader(node: Node) -> bool:
    return issubclass(operator_class(node.op), Reader)


def _readers(graph: Graph) -> list[Node]:
    return list(filter(_is_reader, graph.nodes))


def _require_sharded_source(graph: Graph) -> None:
    sources = [node for node in graph.nodes if node.op == "external_source"]
    if sources and not any(node.attributes.get("sharded") for node in sources):
        problem = (
            "'shard_by_rank' splits readers, and this pipeline has none, so every rank would get "
            "the same data; have the source give its rank's share, and say so with `sharded=True`"
        )
        raise PipelineError(sources[0].origin.cite(problem))
