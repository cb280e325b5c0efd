"""What runs in a Ray actor. No batch depends on those that it made before."""

import functools
import linecache
import os
import pickle
import threading
import time
import warnings
from contextlib import suppress

import numpy as np

from feedline._backends.choice import host_backend
from feedline._backends.program import Program
from feedline._formats.jpeg.index import EntropyIndex
from feedline._ir.errors import PipelineError
from feedline._operators import registry
from feedline._operators.context import Context, Resources
from feedline._runtime.cluster.messages import (
    ActorSettings,
    Failure,
    Parcel,
    Plan,
    Reply,
    Request,
    dataset_of,
)
from feedline._runtime.failures import detached
from feedline._runtime.workers import Job, Workers
from feedline._storage.tensor_list import TensorList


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
        index = EntropyIndex(settings.index_memory_limit, settings.index_dir)
        self._resources = Resources(
            settings.batch_size, max_image_pixels=settings.max_image_pixels, index=index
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
                return Failure.of(detached(error))
        return None

    def run(self, pickled: bytes) -> Reply | Failure:
        assert self._program is not None
        zero = time.perf_counter_ns()
        spans: list[tuple[int, int, int]] = []

        def record(step: int, began: int, ended: int) -> None:
            spans.append((step, began - zero, ended - zero))

        job = Job(self._program.run(self._context(pickle.loads(pickled)), (), record))
        self._workers.submit(job)
        self._workers.wait(job)
        self._resources.pool.age()
        if job.error is not None:
            return Failure.of(job.error)
        return Reply(list(map(Parcel.of, job.result)), spans)

    def _context(self, request: Request) -> Context:
        fed = {name: [TensorList._of(*x) for x in item] for name, item in request.fed.items()}
        fed |= {name: [TensorList._of(each)] for name, each in request.indices.items()}
        return Context(request.tick, self._resources, fed)

    def _install(self, plan: Plan) -> None:
        for file, lines in plan.source_lines.items():
            linecache.cache[file] = (0, None, lines, file)
        for op, kind in plan.custom_operators.items():
            if op in registry.public_operators():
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
            # Which batch comes here next is unknown, so nothing is fetched ahead.
            vars(reader).update(indices=functools.partial(_fed_indices, name), upcoming=_nothing)
        replaced, self._program = self._program, program
        for step in replaced.steps if replaced else ():
            step.close()


def _fed_indices(name: str, context: Context) -> np.ndarray:
    return context.fed[name][0].as_array()


def _nothing(context: Context, count: int) -> np.ndarray:
    return np.empty(0, np.int64)
