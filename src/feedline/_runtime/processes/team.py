"""The worker processes of one pipeline."""

import os
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle
from multiprocessing.util import Finalize
from queue import Empty
from typing import Any

from feedline._ir.errors import ArgumentError, Origin, PipelineError
from feedline._operators.context import Resources
from feedline._operators.readers.external_source import ExternalSource
from feedline._runtime.processes.parallel_sources import CalledInParallel, IteratedInParallel
from feedline._runtime.processes.source_pickling import Pickler
from feedline._runtime.processes.worker import WAKE_INTERVAL, Request, Worker
from feedline._runtime.pulled_source import PulledSource, is_iterable

_GRACE = 1.0  # seconds between SIGTERM and SIGKILL
_MAIN_GUARD = (
    ". Unless 'py_start_method' is 'fork', a worker runs the main script again, so that must be "
    "a file that builds its pipelines under `if __name__ == '__main__':`"
)


class Team:
    """Starts no thread until it is asked for a source, so other teams can still fork safely."""

    def __init__(
        self, operators: Sequence[ExternalSource], count: int, method: str, pickler: Any
    ) -> None:
        if os.name != "posix":
            problem = "'parallel' sources need Linux or macOS; `py_num_workers=0` does without"
            raise ArgumentError(Origin.here("Pipeline").cite(problem))
        named = {str(each.node.name): each for each in operators}
        iterables = [name for name, each in named.items() if is_iterable(each.source)]
        if len(iterables) == len(named):
            count = min(count, len(iterables))
        self._homes = dict(zip(iterables, cycle(range(count))))  # each has just one worker
        self.workers: list[Worker] = []
        # Unlike `weakref.finalize`, this also runs when a child of `multiprocessing` exits.
        self._stop = Finalize(self, _stop, [self.workers], exitpriority=0)
        try:
            self._start(named, count, method, _loaders(named, method, pickler))
        except BaseException:
            self.close()
            raise

    def source(self, operator: ExternalSource, resources: Resources) -> PulledSource:
        for worker in self.workers:
            worker.start_courier()
        home = self._homes.get(str(operator.node.name))
        if home is None:
            return CalledInParallel(operator, resources, self.workers, self.rows)
        return IteratedInParallel(operator, resources, [self.workers[home]], self.rows)

    def rows(self, request: Request, origin: Origin) -> deque[Any]:
        """Wait for the answer to a request."""
        while request.rows is None:
            if not self._stop.still_active():
                raise PipelineError("the pipeline is closed")
            for worker in self.workers:
                if worker.failure:
                    raise PipelineError(origin.cite(f"{worker.failure}; build a new pipeline"))
            with suppress(Empty):
                request.arrival.get(timeout=WAKE_INTERVAL)
        return request.rows

    def close(self) -> None:
        self._stop()

    def _start(
        self, named: dict[str, ExternalSource], count: int, method: str, loaders: dict[str, bytes]
    ) -> None:
        origin = Origin.here("Pipeline")
        quiet = {name for name, each in named.items() if each.cycle == "quiet"}
        inherited = {name: each.source for name, each in named.items() if name not in loaders}
        try:
            for _ in range(count):
                self.workers.append(Worker(method, inherited, quiet))
        except (OSError, AssertionError) as error:  # a daemonic process may have no children
            problem = f"a worker process can't be started: {error}; `py_num_workers=0` needs none"
            raise PipelineError(origin.cite(problem)) from None
        try:
            for number, worker in enumerate(self.workers):
                served = [name for name in loaders if self._homes.get(name, number) == number]
                worker.introduce({name: loaders[name] for name in served})
            for worker in self.workers:
                if raised := worker.receive():
                    problem = f"a worker process could not unpickle its source: {raised.summary}"
                    raise PipelineError(origin.cite(problem)) from raised.error()
        except (EOFError, OSError, RuntimeError) as error:
            if isinstance(error, PipelineError):
                raise
            problem = f"at its start, {worker.explain(error)}{_MAIN_GUARD * (method != 'fork')}"
            raise PipelineError(origin.cite(problem)) from None


def _loaders(named: dict[str, ExternalSource], method: str, given: Any) -> dict[str, bytes]:
    try:
        pickler = Pickler(given)
    except ValueError as error:
        raise ArgumentError(Origin.here("Pipeline").cite(error)) from None
    loaders = {}
    for name, operator in named.items() if method != "fork" else ():
        try:
            loaders[name] = pickler.loader(operator.source)
        except Exception as error:
            problem = f"with {method!r} as 'py_start_method', 'source' must be picklable: {error}"
            raise PipelineError(operator.node.origin.cite(problem)) from error
    return loaders


def _stop(workers: list[Worker]) -> None:
    deadline = time.monotonic() + _GRACE
    try:
        for worker in workers:
            worker.process.terminate()
        for worker in workers:
            worker.wait(max(0, deadline - time.monotonic()))
    finally:  # also after Ctrl-C
        for worker in workers:
            worker.process.kill()
        for worker in workers:
            worker.wait(None)
            worker.release()
