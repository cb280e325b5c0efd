"""What runs in a Ray actor, and what passes between it and the pipeline."""

import linecache
import os
import pickle
import threading
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import cloudpickle
import numpy as np

from feedline._codecs.jpeg.index import EntropyIndex
from feedline._codecs.native.cache import DecodedCache
from feedline._engine.backends import host_backend
from feedline._engine.messages import Failure
from feedline._engine.program import Program
from feedline._engine.workers import Job, Workers
from feedline._ir.errors import PipelineError
from feedline._ir.graph import Graph, Node, Value
from feedline._ops import registry
from feedline._ops.base import Operator
from feedline._ops.context import Context, Resources, Tick
from feedline._ops.readers.reader import Indices, Reader, Visit
from feedline._ops.registry import operator_class
from feedline._ops.structure.fused import members_of
from feedline._ops.user.compiled import CompiledOperator
from feedline._storage.batch import Batch
from feedline._storage.pool import BufferPool

_COPYING_PROTOCOL = 4  # its arrays are writable, as kernels need, whatever the originals were


class ActorSettings(NamedTuple):
    backend: str
    threads: int
    batch_size: int
    max_image_pixels: int
    index_memory_limit: int
    index_dir: str | None
    decoded_cache_limit: int
    name: str
    """By which the actors on one machine share their index and their cache."""
    folder: str
    """The one that relative paths start from."""


class Plan(NamedTuple):
    """All that an actor needs to compile the pipeline's program."""

    graph: Graph
    """As the passes left it."""
    datasets: dict[str, tuple[int, str]]
    """Each reader's size and fingerprint."""
    custom_operators: dict[str, type[Operator]]
    source_lines: dict[str, list[str]]
    """Errors quote the user's files, which an actor's machine may lack."""


class PlainBatch(NamedTuple):
    """A batch that refers to no reader, and to no memory but its samples'."""

    samples: np.ndarray | list[np.ndarray]
    layout: str
    sources: list[str] | None

    @classmethod
    def of(cls, batch: Batch) -> "PlainBatch":
        samples, names = batch.samples, batch.sources
        return cls(
            samples if isinstance(samples, np.ndarray) else list(samples),
            batch.layout(),
            None if names is None else [names[slot] for slot in range(len(names))],
        )


class Request(NamedTuple):
    tick: Tick
    fed: dict[str, list[PlainBatch]]
    chosen: list[tuple[np.ndarray, Sequence[Visit]]]
    """Each reader's samples. So orders, samplers and stand-ins are no concern of an actor."""


class Reply(NamedTuple):
    outputs: list[PlainBatch]
    spans: list[tuple[int, int, int]]
    """A step, and when some of its work began and ended, in nanoseconds from the request."""


def pickled_plan(program: Program) -> bytes:
    nodes = [member for node in program.graph.nodes for member in members_of(node)]
    kinds = {node.op: operator_class(node.op) for node in nodes}
    plan = Plan(
        program.graph.rewrite(_without_what_runs_here),
        {name: dataset_of(reader) for name, reader in program.readers.items()},
        {op: kind for op, kind in kinds.items() if issubclass(kind, CompiledOperator)},
        {file: linecache.getlines(file) for file in {node.origin.file for node in nodes}},
    )
    try:
        return cloudpickle.dumps(plan, _COPYING_PROTOCOL)
    except (TypeError, pickle.PicklingError) as error:
        raise PipelineError(f"the graph can't be sent to Ray actors: {error}") from None


def pickled_request(context: Context, chosen: Sequence[Indices]) -> bytes:
    fed = {name: list(map(PlainBatch.of, item)) for name, item in context.fed.items()}
    indices = [(each.samples, each.visits) for each in chosen]
    return pickle.dumps(Request(context.tick, fed, indices), _COPYING_PROTOCOL)


def dataset_of(reader: Reader) -> tuple[int, str]:
    return reader.sample_count, reader.fingerprint


def _without_what_runs_here(node: Node) -> Sequence[Value] | None:
    """Sources and samplers stay with the pipeline, so they need no pickle."""
    if node.op != "external_source" and not issubclass(operator_class(node.op), Reader):
        return None
    stay = "source", "sampler", "batch_sampler"
    attributes = {x: y for x, y in node.attributes.items() if x not in stay}
    return node.changed(attributes=attributes).outputs


class FeedlineActor:
    """Ray calls it on several threads, whose iterations share its workers."""

    def __init__(self, settings: ActorSettings, most_batches: int) -> None:
        with suppress(OSError):  # then only a relative path fails, and says so
            os.chdir(settings.folder)
        self._settings = settings
        self._workers = Workers(settings.threads, waiters=most_batches)
        self._preparing = threading.Lock()
        self._version = -1
        self._program: Program | None = None
        index = EntropyIndex(settings.index_memory_limit, settings.index_dir, settings.name)
        self._resources = Resources(
            settings.batch_size,
            BufferPool(),
            settings.max_image_pixels,
            index,
            None,
            settings.threads,
            DecodedCache(settings.decoded_cache_limit, settings.name),
        )

    def prepare(self, version: int, plan: bytes) -> Failure | None:
        """Compile a plan, unless it or a later one is compiled."""
        with self._preparing, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the pipeline gave the same ones when it was built
            try:
                if version > self._version:
                    self._install(pickle.loads(plan))
                    self._version = version
            except Exception as error:
                return Failure.of(error, "Ray actor")
        return None

    def run(self, pickled: bytes) -> Reply | Failure:
        assert self._program is not None
        zero = time.perf_counter_ns()
        spans: list[tuple[int, int, int]] = []

        def record(step: int, began: int, ended: int) -> None:
            spans.append((step, began - zero, ended - zero))

        tick, items, indices = pickle.loads(pickled)
        fed = {name: [Batch(*x) for x in item] for name, item in items.items()}
        # Which batch comes here next is unknown, so nothing is fetched ahead.
        chosen = [Indices(samples, None, visits) for samples, visits in indices]
        job = Job(self._program.run(Context(tick, self._resources, fed), chosen, record))
        self._workers.submit(job)
        self._workers.wait(job)
        self._resources.pool.age()
        if job.error is not None:
            return Failure.of(job.error, "Ray actor")
        return Reply(list(map(PlainBatch.of, job.result)), spans)

    def _install(self, plan: Plan) -> None:
        for file, lines in plan.source_lines.items():
            linecache.cache[file] = (0, None, lines, file)
        for op, kind in plan.custom_operators.items():
            if op in registry.public_names():
                registry.unregister(op)
            registry.register(op)(kind)
        backend, _ = host_backend(self._settings.backend, self._settings.threads)
        program = Program(plan.graph, backend)
        for name, reader in program.readers.items():
            if dataset_of(reader) != plan.datasets[name]:
                problem = (
                    f"the actor finds other samples ({reader.sample_count}) than the pipeline did "
                    f"({plan.datasets[name][0]}); every machine needs the same files at one path"
                )
                raise PipelineError(reader.node.origin.cite(problem))
        replaced, self._program = self._program, program
        for step in replaced.steps if replaced else ():
            step.close()
