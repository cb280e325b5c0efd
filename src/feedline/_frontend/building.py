"""What stands behind a `Pipeline`: its graph, seeds and rank, and the cursor built from them."""

import functools
import os
import secrets
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from feedline._codecs.jpeg.index import EntropyIndex
from feedline._codecs.native.cache import DecodedCache
from feedline._data import checkpoint as stored
from feedline._data.bad_samples import BadSamples
from feedline._data.cursor import Cursor, Outputs
from feedline._data.external import FedSource, external_for
from feedline._data.machine import job_name
from feedline._data.order import Order
from feedline._data.pairing import orders_of
from feedline._data.ranks import (
    Rank,
    agreed_seed,
    group_rank,
    process_rank,
    seed_for,
    shard_of,
    sharded_for,
)
from feedline._data.resuming import checkpoint_of, resumption
from feedline._engine.backends import host_backend
from feedline._engine.executor import Executor
from feedline._engine.program import Program
from feedline._frontend.gpu import open_gpu
from feedline._frontend.settings import Settings
from feedline._ir import serialization
from feedline._ir.errors import ArgumentError, PipelineError, refusal
from feedline._ir.graph import Graph, Node
from feedline._ir.tensor_type import TensorType
from feedline._native.hashing import derive_key
from feedline._ops.context import Resources
from feedline._ops.readers.external_source import ExternalSource
from feedline._ops.registry import operator_class
from feedline._ops.structure.fused import members_of
from feedline._passes.manager import analyse, transform
from feedline._storage.gpu import Gpu
from feedline._storage.pool import BufferPool
from feedline.data_node import DataNode

if TYPE_CHECKING:
    from feedline._data.parallel import WorkerProcesses
    from feedline._data.worker_process import Worker
    from feedline._engine.ray_pool import ActorPool

_SEED_BITS = 62
_MOST_IN_FLIGHT = 2048  # each has a thread that waits for it
_NO_GPU = "'ray_actors' run on the CPU, so {}; move the batches to the GPU in the trainer"


class Internals:
    """A pipeline holds it under one name, so that subclasses are free to use all others."""

    def __init__(
        self, settings: Settings, pickler: Any, checkpoint: stored.Checkpoint | None
    ) -> None:
        self.settings, self.pickler, self.checkpoint = settings, pickler, checkpoint
        self.hints: dict[str, Any] = {}
        """The constructor's keywords, which scripts may read back."""
        self.outputs: list[DataNode] | None = None
        self.output_names: list[str] | None = None
        """The keys, if the outputs were given as a dictionary."""
        self.kept: list[Node] = []
        self.graph: Graph | None = None
        """As the user defined it."""
        self.names: dict[Node, str] = {}
        self.cursor: Cursor | None = None
        self.shared: list[Outputs] = []
        self.closes_on_exit: list[bool] = []
        self.closed = False
        self.lock = threading.RLock()  # a thread that feeds may race one that runs
        self._analysed: Graph | None = None
        self._rank: Rank | None = None
        self._processes: WorkerProcesses | None = None
        self._drawn_seed = secrets.randbits(_SEED_BITS)
        self._is_seed_agreed = False

    def change(self, graph: Graph | None, settings: Settings) -> None:
        """They hold from the next `start`."""
        self.graph, self.settings, self._analysed = graph, settings, None
        self._stop_processes()

    def analysed(self) -> Graph:
        """The graph with its types, and with this rank's shards and seeds."""
        if self.cursor is None:  # until then, the process may yet join a group
            matters = self.settings.shard_by_rank or self.settings.seed is None
            rank = process_rank() if matters else None
            if self._agree_on_seed() or rank != self._rank:
                self._rank, self._analysed = rank, None
        if self._analysed is None:
            self._analysed = self._analyse(self._rank, self.checkpoint)
        return self._analysed

    def start_processes(self, graph: Graph) -> None:
        """Call this before a thread starts or a GPU is opened, as a fork keeps neither."""
        sources = [ExternalSource(node) for node in graph.nodes if node.op == "external_source"]
        parallel, count = [x for x in sources if x.parallel], self.settings.py_num_workers
        if parallel and count and self._processes is None:
            from feedline._data.parallel import WorkerProcesses

            method = self.settings.py_start_method
            self._processes = WorkerProcesses(parallel, count, method, self.pickler)

    def start(self, graph: Graph) -> Cursor:
        """Compile an analysed graph, open its readers and start its workers."""
        settings = self.settings
        if settings.batch_size is None:
            raise mistake("the argument 'batch_size' is required")
        if settings.ray_actors:
            _require_remote(graph)
        elif settings.ray_options:
            raise mistake("'ray_options' needs 'ray_actors'")
        self.start_processes(graph)
        gpu = open_gpu(graph, settings)
        program, orders = _compiled(graph, settings, gpu)
        job = job_name(any(node.attributes.get("num_shards", 1) > 1 for node in graph.nodes))
        steps = (member for step in program.steps for member in members_of(step.node))
        decodes = any(member.op == "decode_window" for member in steps)
        resources = Resources(
            settings.batch_size,
            BufferPool(),
            settings.max_image_pixels,
            _open_index(settings, settings.index_memory_limit if decodes else 0, job),
            gpu,
            settings.thread_count,
            _open_cache(settings, graph, program, job),
        )
        sources = {}
        for step in program.steps:
            if isinstance(each := step.operator, ExternalSource):
                make = self._processes.source if self._processes and each.parallel else external_for
                sources[str(step.node.name)] = make(each, resources)
        cursor = Cursor(_executor(program, resources, settings), orders, sources)
        if settings.on_error == "replace":
            cursor.bad_samples = BadSamples(settings.max_bad_samples)
        try:
            if self.checkpoint:
                resumption(cursor, self.checkpoint, program.readers, orders)()
        except BaseException:
            cursor.close()
            raise
        return cursor

    def rebuild(self, graph: Graph) -> Cursor:
        """Start afresh on a changed form of the analysed graph. What has been fed stays queued."""
        old, self.cursor = self.cursor, None
        fed = {x: y for x, y in old.sources.items() if isinstance(y, FedSource)} if old else {}
        if old:
            old.sources = {x: y for x, y in old.sources.items() if x not in fed}
            old.close()
        self._stop_processes()
        self.cursor = self.start(graph)
        self.cursor.sources = {**self.cursor.sources, **fed}
        return self.cursor

    def close(self) -> None:
        with self.lock:
            self.closed = True
        self.shared.clear()
        try:
            if self.cursor is not None:
                self.cursor.close()
        finally:
            self._stop_processes()

    def save(self, before_last_batch: bool = False) -> bytes:
        assert self.cursor and self.graph
        if not self.closed:
            self.cursor.settle()
        state = self.cursor.state
        version = self.checkpoint.first_version if self.checkpoint else stored.VERSION
        position = (before_last_batch and state.previous) or state.position
        seed = self._seed_drawn_for(self.checkpoint)
        return stored.dump(
            checkpoint_of(self.cursor, self.graph, self.analysed(), version, seed, position)
        )

    def resumption(self, checkpoint: stored.Checkpoint) -> Callable[[], None]:
        """Refuse a checkpoint, or return what restores it."""
        before, cursor = self.analysed(), self.cursor
        rank = (cursor and group_rank()) or self._rank
        graph = self._analyse(rank, checkpoint)
        if cursor:
            executor = cursor.executor
            executor.check_usable()
            program, orders = executor.program, cursor.orders
            if not stored.are_alike(graph, before):  # seeds and listings are in the steps
                program, orders = _compiled(graph, self.settings, executor.resources.gpu)
            go_there = resumption(cursor, checkpoint, program.readers, orders)

        def restore() -> None:
            if cursor:
                if program is not executor.program:
                    executor.install(program)
                go_there()
            self._analysed, self.checkpoint, self._rank = graph, checkpoint, rank

        return restore

    def follow_rank(self) -> None:
        """Take the shards and the seed of a process group that was joined after the build."""
        cursor, settings = self.cursor, self.settings
        assert cursor
        is_unused = not cursor.state.taken
        if not (settings.shard_by_rank or (is_unused and settings.seed is None)):
            return
        rank = group_rank()
        if rank is None or not ((is_unused and self._agree_on_seed()) or rank != self._rank):
            return
        if cursor.state.restored:
            return self.resumption(cursor.state.restored)()
        cursor.executor.check_usable()
        graph = self._analyse(rank, self.checkpoint)
        if not stored.are_alike(graph, self.analysed()):
            program, orders = _compiled(graph, settings, cursor.executor.resources.gpu)
            cursor.executor.install(program)
            cursor.restart(cursor.tick_at(cursor.state.position).epoch, orders, cursor.rule)
        self._analysed, self._rank = graph, rank

    def _analyse(self, rank: Rank | None, checkpoint: stored.Checkpoint | None) -> Graph:
        graph, settings = self.graph, self.settings
        assert graph
        if checkpoint:
            stored.require_same_graph(graph, checkpoint)
        if checkpoint and checkpoint.first_version == 1:
            graph = graph.rewrite(lambda node: serialization.from_version_1(node).outputs)
            settings = replace(settings, **serialization.VERSION_1_SETTINGS)
        number = shard_of(graph) if settings.seed_per_shard else 0
        if rank and settings.shard_by_rank:
            graph, number = sharded_for(rank, graph), rank.number
        if settings.seed is None:
            drawn = self._seed_drawn_for(checkpoint) or 0
            graph = analyse(graph, derive_key(drawn, rank.number if rank else 0, shard_of(graph)))
        else:
            graph = analyse(graph, seed_for(number, settings.seed))
        return stored.with_saved_seeds(graph, checkpoint) if checkpoint else graph

    def _seed_drawn_for(self, checkpoint: stored.Checkpoint | None) -> int | None:
        if checkpoint and checkpoint.drawn_seed is not None:
            return checkpoint.drawn_seed
        return self._drawn_seed if self.settings.seed is None else None

    def _agree_on_seed(self) -> bool:
        """Give all ranks one drawn seed, for one checkpoint to hold. True if it changed here."""
        rank = None if self._is_seed_agreed or self.settings.seed is not None else group_rank()
        if rank is None or rank.total == 1 or self.graph is None:
            return False
        own, name = self._drawn_seed, str(derive_key(*stored.digests(self.graph).values()))
        self._drawn_seed, self._is_seed_agreed = agreed_seed(name, own), True
        return self._drawn_seed != own

    def workers(self) -> "list[Worker]":
        return self._processes.workers if self._processes else []

    def _stop_processes(self) -> None:
        if self._processes:
            self._processes.close()
        self._processes = None


def _require_remote(graph: Graph) -> None:
    """Refuse what would not give the results of a local run."""
    for node in graph.nodes:
        if node.device != "cpu":
            problem = _NO_GPU.format(f"'device' can't be {node.device!r}")
            raise PipelineError(node.origin.cite(problem))
        if operator_class(node.op).in_order:
            problem = (
                "this must see each batch once, in order and in one process, so it can't run on "
                "'ray_actors'; `external_source` and `feedline.custom` operators can"
            )
            raise PipelineError(node.origin.cite(problem))
    if "gpu" in graph.output_devices:
        raise PipelineError(_NO_GPU.format("no output can be on the GPU"))


def _executor(program: Program, resources: Resources, settings: Settings) -> Executor:
    if settings.ray_actors:
        return _executor_on_actors(program, resources, settings)
    cpu_size, gpu_size = settings.queue_sizes if settings.exec_async else (1, 1)
    if resources.gpu and settings.separates_queues:
        return Executor(program, resources, settings.thread_count, cpu_size + gpu_size, gpu_size)
    return Executor(program, resources, settings.thread_count, max(cpu_size, gpu_size))


def _executor_on_actors(program: Program, resources: Resources, settings: Settings) -> Executor:
    """The queue's depth counts for each actor. It returns when the first of them is ready."""
    runs_ahead = settings.exec_async and settings.exec_pipelined
    depth = settings.ray_actors * max(settings.queue_sizes) if runs_ahead else 1
    depth = min(depth, _MOST_IN_FLIGHT)
    actors = _pool(settings, resources, -(-depth // settings.ray_actors))
    try:
        actors.install(program)
        actors.await_first()
        return Executor(program, resources, 1, depth, None, actors)
    except BaseException:
        actors.close()
        for step in program.steps:
            step.close()
        raise


def _pool(settings: Settings, resources: Resources, capacity: int) -> "ActorPool":
    from feedline._engine.ray_actor import ActorSettings
    from feedline._engine.ray_pool import ActorPool

    theirs = ActorSettings(
        settings.backend,
        settings.thread_count,
        resources.batch_size,
        settings.max_image_pixels,
        settings.index_memory_limit,
        settings.index_dir,
        resources.cache.limit,
        secrets.token_hex(),
        os.getcwd(),
    )
    try:
        return ActorPool(settings.ray_actors, capacity, theirs, settings.ray_options or {})
    except (TypeError, ValueError) as error:
        problem = f"Ray refuses the 'ray_options': {error}"
        raise mistake(problem) from None


def declared_outputs(graph: Graph, settings: Settings) -> list[tuple[int, TensorType]]:
    """What `output_dtype`, `output_ndim` and `output_layout` ask, if the types allow it."""
    try:
        declared = settings.declared_outputs(len(graph.outputs))
    except ValueError as error:
        raise mistake(error) from None
    for number, (value, wanted) in enumerate(zip(graph.outputs, declared, strict=True)):
        try:
            value.type.merge(wanted)
        except ValueError:
            problem = f"output {number} is {value.type}, but is declared as {wanted}"
            raise PipelineError(value.node.origin.cite(problem)) from None
    return [each for each in enumerate(declared) if each[1] != TensorType()]


def _compiled(
    graph: Graph, settings: Settings, gpu: Gpu | None
) -> tuple[Program, dict[str, Order]]:
    if gpu is None:
        backend, claims = host_backend(settings.backend, settings.thread_count)
        program = Program(transform(graph, settings.optimizes, claims=claims), backend)
    else:
        from feedline._engine.cuda import has_kernel, step_for

        is_sound = functools.partial(has_kernel, failed=gpu.failed_kernels)
        program = Program(transform(graph, settings.optimizes, is_sound), step_for)
    return program, orders_of(
        program.readers, settings.batch_size or 1, settings.enable_checkpointing
    )


def _open_index(settings: Settings, limit: int, job: str | None) -> EntropyIndex:
    try:
        return EntropyIndex(limit, settings.index_dir, job)
    except (OSError, ValueError) as error:
        problem = f"'index_dir' must be a folder, or a place where one can be made: {error}"
        raise mistake(problem) from None


def _open_cache(
    settings: Settings, graph: Graph, program: Program, job: str | None
) -> DecodedCache:
    """The ranks share one for each dataset, so that training leaves room for validation."""
    limit = settings.decoded_cache_limit
    if limit is None:
        limit = sum(node.attributes.get("cache_size", 0) for node in graph.nodes) << 20
    sizes = [reader.sample_count for reader in program.readers.values()]
    return DecodedCache(limit, job and f"{job}/pipeline/{sizes}")


def mistake(problem: object) -> ArgumentError:
    return refusal("Pipeline", problem)
