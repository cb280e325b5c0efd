"""`parallel` external sources, whose rows are made ahead of time in worker processes."""

import io
import os
import pickle
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import cycle
from multiprocessing.util import Finalize
from queue import Empty
from types import FunctionType
from typing import Any, TypeVar

import cloudpickle

from feedline._data.external import PulledSource, SourcePosition, is_iterable
from feedline._data.worker_process import WAKE_INTERVAL, Request, Worker
from feedline._engine.messages import Calls, End, Failure, Steps, Unusable
from feedline._ir.errors import Origin, PipelineError, refusal
from feedline._ops.context import Resources
from feedline._ops.readers.external_source import ExternalSource

_GRACE = 1.0  # seconds between SIGTERM and SIGKILL
_MAIN_GUARD = (
    ". Unless 'py_start_method' is 'fork', a worker runs the main script again, so that must be "
    "a file that builds its pipelines under `if __name__ == '__main__':`"
)


_Function = TypeVar("_Function", bound=Callable[..., Any])

_BY_VALUE: weakref.WeakSet[Any] = weakref.WeakSet()


class _ParallelSource(PulledSource):
    def __init__(
        self,
        operator: ExternalSource,
        resources: Resources,
        workers: list[Worker],
        await_rows: Callable[[Request, Origin], deque[Any]],
    ) -> None:
        super().__init__(operator, resources)
        self._name, self._await_rows = str(operator.node.name), await_rows
        self._turns = cycle(workers)
        self._rows_per_item = 1 if operator.batch else resources.batch_size
        self._rows_per_task = -(-self._rows_per_item // len(workers))
        # The rows are copies already. Only an upload gains from another, to pinned memory.
        self._borrows |= resources.gpu is None or operator.node.device == "cpu"
        self._forget()

    def close(self) -> None:
        super().close()
        self._forget()

    def _forget(self) -> None:
        raise NotImplementedError

    def _request(self, task: Calls | Steps) -> Request:
        return Request(task, next(self._turns), self._resources.pool)

    def _answer(self, request: Request) -> deque[Any]:
        return self._await_rows(request, self.operator.node.origin)

    def _row(self, pulled: Any) -> Sequence[Any]:
        if isinstance(pulled, Failure):
            raise pulled.error()
        if isinstance(pulled, Unusable):
            raise PipelineError(self.operator.node.origin.cite(pulled.problem))
        return super()._row(pulled)


class CalledInParallel(_ParallelSource):
    """A row depends only on its position, so work for a wrong guess at one is just dropped."""

    _ahead: dict[SourcePosition, list[Request]]
    _planned_from: SourcePosition | None

    def _rewind(self) -> None:
        _cancel(each for requests in self._ahead.values() for each in requests)
        self._forget()
        super()._rewind()

    def _forget(self) -> None:
        self._planned_from, self._ahead = None, {}

    def _pull(self) -> None:
        here = self._epoch, self._iteration, self._sample_count
        if here != self._planned_from or here not in self._ahead:
            self._plan(here)
        task, index = divmod(len(self._pulled), self._rows_per_task)
        row = self._answer(self._ahead[here][task])[index]
        if row is not End:
            self._pulled.append(row)

    def _plan(self, here: SourcePosition) -> None:
        """Ask for this item and those after it, on the guess that all are full batches."""
        epoch, iteration, samples = here
        starts = [
            (epoch, iteration + step, samples + step * self._resources.batch_size)
            for step in range(1 + self.operator.prefetch_queue_depth)
        ]
        before = self._ahead
        ahead = self._ahead = {x: before.get(x) or self._requests(x) for x in starts}
        _cancel(each for start in before.keys() - ahead.keys() for each in before[start])
        for requests in ahead.values():
            for request in requests:
                request.queue()
        self._planned_from = here

    def _requests(self, start: SourcePosition) -> list[Request]:
        arguments = [self._argument(start, index) for index in range(self._rows_per_item)]
        return [
            self._request(Calls(self._name, arguments[first : first + self._rows_per_task]))
            for first in range(0, len(arguments), self._rows_per_task)
        ]


class IteratedInParallel(_ParallelSource):
    """One worker has the iterator. What it has read ahead is dropped only when it starts again."""

    _ahead: deque[Request]
    _restarts = _ends = 0

    def _rewind(self) -> None:
        stale, self._ahead, self._restarts = self._ahead, deque(), self._restarts + 1
        _cancel(stale)
        super()._rewind()

    def _forget(self) -> None:
        self._ahead = deque()

    def _pull(self) -> None:
        ahead = self._ahead
        if ahead and ahead[0].rows is not None and not ahead[0].rows:
            ahead.popleft()
        while len(ahead) <= self.operator.prefetch_queue_depth or not ahead[-1].is_queued:
            if not ahead or ahead[-1].is_queued:
                counts = self._rows_per_item, self._restarts, self._first_row, self._ends
                task = Steps(self._name, *counts)
                ahead.append(self._request(task))
            ahead[-1].queue()
        rows = self._answer(ahead[0])
        if not rows or rows[0] is End:  # none come after an end that was lost for want of memory
            self._ahead, self._ends = deque(), self._ends + 1
        else:
            self._pulled.extend(map(deque.popleft, [rows]))  # one native call, for Ctrl-C


def _cancel(requests: Iterable[Request]) -> None:
    for request in requests:
        request.is_wanted = False


class WorkerProcesses:
    """Starts no thread until it is asked for a source, so other pipelines can still fork safely."""

    def __init__(
        self, operators: Sequence[ExternalSource], count: int, method: str, pickler: Any
    ) -> None:
        if os.name != "posix":
            problem = "'parallel' sources need Linux or macOS; `py_num_workers=0` does without"
            raise refusal("Pipeline", problem)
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
            worker.start_thread()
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
                if failure := worker.receive():
                    problem = f"a worker process could not unpickle its source: {failure.summary}"
                    raise PipelineError(origin.cite(problem)) from failure.error()
        except (EOFError, OSError, RuntimeError) as error:
            if isinstance(error, PipelineError):
                raise
            problem = f"at its start, {worker.explain(error)}{_MAIN_GUARD * (method != 'fork')}"
            raise PipelineError(origin.cite(problem)) from None


def _loaders(named: dict[str, ExternalSource], method: str, given: Any) -> dict[str, bytes]:
    pickler, loaders = Pickler(given), {}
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


def pickle_by_value(function: _Function) -> _Function:
    """Send a global function's code to the worker processes, so they need not import it."""
    if not isinstance(function, FunctionType):
        raise TypeError(f"`pickle_by_value` needs a function, not a {type(function).__name__}")
    _BY_VALUE.add(function)
    return function


class Pickler:
    """Reads `py_callback_pickler`: something with `dumps` and `loads`, and keywords for each."""

    def __init__(self, given: Any) -> None:
        parts = [*given] if isinstance(given, list | tuple) else [given]
        padded: list[Any] = [*parts, None, None, None]
        library, dumps_keywords, loads_keywords = padded[:3]
        self._dumps: Callable[[Any], bytes] = _dumps
        self._loads: Callable[[bytes], Any] = pickle.loads
        if given is None:
            return
        has_both = all(callable(getattr(library, name, None)) for name in ("dumps", "loads"))
        if not has_both or parts[3:] or not all(isinstance(x, dict | None) for x in parts[1:]):
            raise refusal(
                "Pipeline",
                "'py_callback_pickler' must have `dumps` and `loads`, "
                "or be a tuple of such an object and a dict of keywords for each of the two",
            )
        self._dumps = partial(library.dumps, **dumps_keywords or {})
        self._loads = partial(library.loads, **loads_keywords or {})

    def loader(self, source: Any) -> bytes:
        """A plain pickle of a function that returns the source."""
        return cloudpickle.dumps(partial(self._loads, self._dumps(source)))


def _dumps(source: Any) -> bytes:
    stream = io.BytesIO()
    try:
        MarkedByValue(stream).dump(source)
    except Exception:
        # A script's function may use a global that has no pickle, such as a lock. By name it
        # needs none, as the worker runs the script's top level itself.
        with suppress(Exception):
            return pickle.dumps(source)
        raise
    return stream.getvalue()


class MarkedByValue(cloudpickle.Pickler):
    """Pickles lambdas, local functions and those marked with `pickle_by_value` with their code."""

    def __init__(self, file: Any, protocol: int | None = None, buffer_callback: Any = None) -> None:
        super().__init__(file, protocol, buffer_callback)
        self._twins: dict[FunctionType, FunctionType] = {}

    def reducer_override(self, value: Any) -> Any:
        if not (isinstance(value, FunctionType) and value in _BY_VALUE):
            return super().reducer_override(value)
        if value not in self._twins:  # no module has the twin, so cloudpickle takes its code
            twin = self._twins[value] = FunctionType(
                value.__code__, value.__globals__, None, value.__defaults__, value.__closure__
            )
            twin.__kwdefaults__, twin.__dict__ = value.__kwdefaults__, value.__dict__
        return _same, (self._twins[value],)


def _same(value: Any) -> Any:
    return value
