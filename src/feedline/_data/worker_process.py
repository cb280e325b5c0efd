"""A worker process: what runs inside it, and the pipeline's side of it."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import cycle
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from queue import SimpleQueue
from typing import Any

from feedline._data.external import iterate
from feedline._engine.messages import (
    Calls,
    End,
    Failure,
    Reply,
    Segment,
    Steps,
    Unusable,
    finished,
    packed,
    unpacked,
)
from feedline._storage.batch import BYTE
from feedline._storage.pool import BufferPool

SEGMENTS = 2
"""The worker fills one while the pipeline copies from the other."""
_PARENT_CHECK_INTERVAL = 0.2  # seconds
WAKE_INTERVAL = 0.1  # seconds


def serve(connection: Connection, inherited: dict[str, Any], quiet: set[str]) -> None:
    """Answer tasks until the process is ended. The sources in `quiet` start again by themselves."""
    _drop_inherited_state()
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    with suppress(EOFError, ConnectionError):
        segments = [Segment(recv_handle(connection)) for _ in range(SEGMENTS)]
        pickled = bytearray(connection.recv())
        segments[0].read_into(pickled)
        try:
            sources = inherited | {x: pickle.loads(y)() for x, y in pickle.loads(pickled).items()}
        except Exception as error:
            connection.send(Failure.of(error))
            return
        del pickled
        connection.send(None)
        iterations = {name: _Iteration(source, name in quiet) for name, source in sources.items()}
        for segment in cycle(segments):
            task: Calls | Steps = connection.recv()
            if isinstance(task, Calls):
                rows = _pulled_rows(
                    [partial(sources[task.source], each) for each in task.arguments]
                )
            else:
                rows = iterations[task.source].rows(task)
            segment.size = 0
            # Each row is copied before the next is made, as the source may reuse its array.
            connection.send(finished([packed(row, segment) for row in rows], segment))


def _pulled_rows(pulls: list[Callable[[], Any]]) -> Iterator[Any]:
    for pull in pulls:
        try:
            row = pull()
        except StopIteration:
            yield End
            return
        except Exception as error:
            row = Failure.of(error)
        yield row


class _Iteration:
    """The place in an iterable."""

    def __init__(self, source: Any, starts_again: bool) -> None:
        self._source, self._starts_again = source, starts_again
        self._iterator: Iterator[Any] | None = None
        self._restarts = self._ends = self._first_row = 0

    def rows(self, task: Steps) -> Iterator[Any]:
        if task.restarts != self._restarts:
            self._iterator, self._restarts, self._ends = None, task.restarts, task.ends
            self._first_row = task.first_row
        for row in _pulled_rows([self._next] * task.rows if task.ends == self._ends else []):
            self._ends += row is End
            yield row

    def _next(self) -> Any:
        if self._iterator is not None:
            try:
                return next(self._iterator)
            except StopIteration:
                if not self._starts_again:
                    raise
        self._iterator, self._first_row = iterate(self._source, self._first_row), 0
        return next(self._iterator)


def _drop_inherited_state() -> None:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C must leave the pipeline usable
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # its threads stayed in the parent, and it would wait for them


def _exit_with_parent(first_parent_id: int) -> None:
    """Either sign can fail: other forks hold the parent's pipe, and a fork server outlives it."""
    parent = multiprocessing.parent_process()
    while parent and parent.is_alive() and os.getppid() == first_parent_id:
        parent.join(_PARENT_CHECK_INTERVAL)
    os._exit(1)


class Request:
    """A task, and later its rows. Queueing it twice, as after Ctrl-C, does no harm."""

    def __init__(self, task: Calls | Steps, worker: "Worker", pool: BufferPool) -> None:
        self.task, self.worker, self.pool = task, worker, pool
        self.is_queued, self.is_wanted = False, True
        self.rows: deque[Any] | None = None
        self.arrival: SimpleQueue[None] = SimpleQueue()

    def queue(self) -> None:
        if not self.is_queued:
            self.worker.requests.put(self)
            self.is_queued = True

    def answer(self, rows: Iterable[Any]) -> None:
        self.rows = deque(rows)
        self.arrival.put(None)


class Worker:
    """The pipeline's side. A thread does the talking, so Ctrl-C never cuts a message in two."""

    def __init__(self, method: str, inherited: dict[str, Any], quiet: set[str]) -> None:
        context: Any = multiprocessing.get_context(method)
        self._connection, theirs = context.Pipe()
        self.process = context.Process(
            target=serve, args=(theirs, inherited, quiet), name="feedline-source"
        )
        with theirs:
            self.process.start()
        # Or any plain fork of this process would try to wait for the worker when it exits.
        multiprocessing.process._children.discard(self.process)  # type: ignore[attr-defined]
        self.requests: SimpleQueue[Request | None] = SimpleQueue()
        self.failure: str | None = None
        self._segments: list[Segment] = []
        self._thread = threading.Thread(target=self._talk, name="feedline source", daemon=True)
        self._reaping = threading.RLock()  # only one waiter gets a process's exit code

    def introduce(self, loaders: dict[str, bytes]) -> None:
        """Hand over the segments, with the pickled sources in the first."""
        for _ in range(SEGMENTS):
            self._segments.append(Segment())
            send_handle(self._connection, self._segments[-1].descriptor, self.process.pid)
        self._segments[0].append(pickle.dumps(loaders))
        self._connection.send(self._segments[0].size)

    def segment_sizes(self) -> list[int]:
        return [os.fstat(each.descriptor).st_size for each in self._segments]

    def receive(self) -> Any:
        while not self._connection.poll(WAKE_INTERVAL):
            if self.wait(0) is not None:  # its own children may hold the connection open
                raise EOFError
        return self._connection.recv()

    def start_thread(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def wait(self, timeout: float | None) -> int | None:
        """The exit code, if the process has ended by then."""
        with self._reaping:
            self.process.join(timeout)
            return self.process.exitcode

    def explain(self, error: Exception) -> str:
        """Why talking to the process failed."""
        code, subject = self.wait(1), f"the worker process {self.process.pid}"
        if code is None:
            return f"{subject} can't be reached: {error!r}"
        if code >= 0:
            return f"{subject} exited with code {code}"
        hint = ", which is also how a lack of memory ends one" * (code == -signal.SIGKILL)
        return f"{subject} was killed by signal {-code} ({signal.strsignal(-code)}){hint}"

    def release(self) -> None:
        """Once the process has ended, end the thread and free the shared memory."""
        self.requests.put(None)
        if self._thread.ident is None:
            self._close()
        elif self._thread is not threading.current_thread():  # the collector runs anywhere
            self._thread.join(1)

    def _talk(self) -> None:
        try:
            self._exchange()
        except Exception as error:
            self.failure = self.explain(error)
        self._close()

    def _exchange(self) -> None:
        following = None
        for segment in cycle(self._segments):
            request = following or self._send_next(waits=True)
            if request is None:
                return
            reply = self.receive()
            following = self._send_next(waits=False)
            request.answer(_rows(request, reply, segment))
            del request  # or its rows would stay for as long as this thread is idle

    def _send_next(self, waits: bool) -> Request | None:
        while waits or not self.requests.empty():
            request = self.requests.get()
            if request is None:
                self.requests.put(None)
                break
            if request.is_wanted:
                request.is_wanted = False
                with suppress(ConnectionError):  # `receive` will find out why
                    self._connection.send(request.task)
                return request
        return None

    def _close(self) -> None:
        self._connection.close()
        while self._segments:
            self._segments.pop().close()


def _rows(request: Request, reply: Reply | Unusable, segment: Segment) -> list[Any]:
    if isinstance(reply, Unusable):
        task = request.task
        return [reply] * (len(task.arguments) if isinstance(task, Calls) else task.rows)
    memory = request.pool.empty([reply.size], BYTE)
    segment.read_into(memory)
    return unpacked(memory, reply.start)
