"""Threads that run iterations, the oldest first.

The consumer's side takes no lock and uses no `Condition` or `Event`. Those are written in Python,
so Ctrl-C or a finalizer can strike inside one and leave it locked for good.
"""

import atexit
import os
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

from feedline._ir.errors import PipelineError, without_credentials
from feedline._ops.step import GPU_GATE, Need, Section, Work, Workspace


class OriginalTraceback(Exception):
    """Where an error was first raised, as text."""


def detached(error: Exception) -> Exception:
    """The error without its frames, which would tie the pipeline and its buffers into a cycle."""
    explains_itself = isinstance(error, PipelineError) and error.__cause__ is None
    if not explains_itself:
        text = without_credentials("".join(traceback.format_exception(error)))
        error.__cause__ = OriginalTraceback(f"\n{text.rstrip()}")
    error.__context__ = None
    return error.with_traceback(None)


_EXIT_PATIENCE = 5.0  # seconds; a read from a dead network mount must not hold up the exit
_SHORT_TURN = 1e-4  # seconds
_WAKE_INTERVAL = 0.5  # seconds; on Windows only a timed wait lets Ctrl-C through

_started: "weakref.WeakSet[Workers]" = weakref.WeakSet()


@contextmanager
def short_turns() -> Iterator[None]:
    """While the caller waits for us, a busy Python thread must not keep the GIL for 5 ms a time."""
    usual = sys.getswitchinterval()
    shortens = usual > _SHORT_TURN  # or else another thread has, and will restore it
    try:
        if shortens:
            sys.setswitchinterval(_SHORT_TURN)
        yield
    finally:
        if shortens:
            sys.setswitchinterval(usual)


class Job:
    """One iteration. The worker that finishes a section runs the serial part up to the next."""

    def __init__(self, work: Work[Any] | None, error: Exception | None = None) -> None:
        self.work = work
        self.section: Section | None = None
        self.free_seats = 1
        self.busy_seats = 0
        self.cancelled = False
        self.may_use_gpu = True
        self.result: Any = None
        self.error = error
        self.done = work is None
        self.signal = threading.Lock()
        self.signal.acquire()

    def advance(self) -> bool:
        """Run up to the next section. Returns whether there is one."""
        try:
            if self.work is not None and self.error is None and not self.cancelled:
                self.section = next(self.work)
                return True
            if self.work is not None:
                self.work.close()  # here, as it may wait for the GPU
        except StopIteration as finished:
            self.result = finished.value
        except Exception as error:
            self.fail(error)
        return False

    def suits(self, is_waiter: bool) -> bool:
        section = self.section
        if section is GPU_GATE and not (self.may_use_gpu or self.cancelled):
            return False
        return is_waiter == (section is not None and section.need is Need.WAITING)

    def fail(self, error: Exception) -> None:
        self.error = detached(error)

    def finish(self) -> None:
        self.work = self.section = None
        self.done = True
        self.signal.release()


class Workers:
    def __init__(self, count: int, one_at_a_time: bool = False, waiters: int = 0) -> None:
        self._one_at_a_time, self._counts = one_at_a_time, (count, waiters)
        self._jobs: list[Job] = []
        self._seating = threading.Lock()
        self._wake_ups: tuple[SimpleQueue[None], ...] = SimpleQueue(), SimpleQueue()
        self.stopping = False
        self._process = os.getpid()
        self.threads = [
            threading.Thread(None, self._serve, f"feedline {role} {x}", [is_waiter], daemon=True)
            for is_waiter, role in [(False, "worker"), (True, "waiter")]
            for x in range(self._counts[is_waiter])
        ]
        _started.add(self)
        try:
            for thread in self.threads:
                thread.start()
        except BaseException:
            self.stop()
            raise

    @property
    def forked(self) -> bool:
        """Whether this is a copy in a child process, which has none of the threads."""
        return os.getpid() != self._process

    def submit(self, job: Job) -> None:
        self._jobs.append(job)
        self._wake(False, 1)

    def admit(self, job: Job) -> None:
        """Let a job into the GPU stage."""
        job.may_use_gpu = True
        self._wake(False, 1)

    def wait(self, job: Job, deadline: float | None = None) -> None:
        """Return when the job is done, the workers are told to stop, or the deadline has passed."""
        while not (job.done or self.stopping or (deadline and time.monotonic() > deadline)):
            with short_turns():
                job.signal.acquire(timeout=_WAKE_INTERVAL)

    def stop(self) -> None:
        """Tell the threads to end after their present section. This does not wait."""
        self.stopping = True
        if not self.forked:
            for job in self._jobs[:]:
                job.cancelled = True
            for wake_ups, count in zip(self._wake_ups, self._counts, strict=True):
                for _ in range(count):
                    wake_ups.put(None)

    def join(self, patience: float | None = None) -> None:
        deadline = None if patience is None else time.monotonic() + patience
        for thread in self.threads:
            if not self.forked and thread.is_alive() and thread is not threading.current_thread():
                thread.join(None if deadline is None else max(deadline - time.monotonic(), 0))

    def _wake(self, is_waiter: bool, count: int) -> None:
        wake_ups = self._wake_ups[is_waiter]
        for _ in range(min(count, self._counts[is_waiter] - wake_ups.qsize())):
            wake_ups.put(None)

    def _serve(self, is_waiter: bool) -> None:
        workspace = Workspace()
        while True:
            is_last_look = self.stopping
            if self._take_a_turn(is_waiter, workspace):
                continue
            if is_last_look:
                return
            if not self.stopping:
                self._wake_ups[is_waiter].get()

    def _take_a_turn(self, is_waiter: bool, workspace: Workspace) -> bool:
        job = self._take_a_seat(is_waiter)
        if job is None:
            return False
        if job.section is not None and not job.cancelled:
            try:
                job.section.work(workspace)
            except Exception as error:
                job.fail(error)
        with self._seating:
            job.free_seats = 0
            job.busy_seats -= 1
            if job.busy_seats:
                return True
        goes_on = job.advance()
        with self._seating:
            if goes_on and job.section is not None:
                job.free_seats = job.section.width
                waits = job.section.need is Need.WAITING
                if others := job.free_seats - (waits == is_waiter):
                    self._wake(waits, others)
            else:
                self._jobs.remove(job)
                job.finish()
                if self._one_at_a_time and is_waiter:
                    self._wake(False, 1)
        return True

    def _take_a_seat(self, is_waiter: bool) -> Job | None:
        with self._seating:
            for job in self._jobs[:1] if self._one_at_a_time else self._jobs:
                # At the end the other kind may be gone, and there is only winding up to do.
                if job.free_seats and (job.suits(is_waiter) or self.stopping):
                    job.free_seats -= 1
                    job.busy_seats += 1
                    return job
        return None


@atexit.register
def _stop_all() -> None:
    """A thread still inside a native library would crash the interpreter's shutdown."""
    running = list(_started)
    for workers in running:
        workers.stop()
    for workers in running:
        workers.join(_EXIT_PATIENCE)
