"""Threads that run iterations, the oldest first."""

import atexit
import os
import threading
import time
import weakref
from typing import Any

from feedline.backends.step import Section, Work, Workspace

_EXIT_PATIENCE = 5.0  # seconds; a read from a dead network mount must not hold up the exit
_WAKE_INTERVAL = 0.5  # seconds; on Windows only a timed wait lets Ctrl-C through

_started: "weakref.WeakSet[Workers]" = weakref.WeakSet()


class Job:
    """One iteration. The worker that finishes a section runs the serial part up to the next."""

    def __init__(self, work: Work[Any] | None, error: BaseException | None = None) -> None:
        self.work = work
        self.section: Section | None = None
        self.free_seats = 1
        self.busy_seats = 0
        self.cancelled = False
        self.result: Any = None
        self.error = error
        self._done = threading.Event()
        if work is None:
            self._done.set()

    def wait(self) -> None:
        while not self._done.wait(_WAKE_INTERVAL):
            pass

    def advance(self) -> bool:
        """Run up to the next section. Returns whether there is one."""
        try:
            if self.work is not None and self.error is None and not self.cancelled:
                self.section = next(self.work)
                return True
        except StopIteration as finished:
            self.result = finished.value
        except Exception as error:
            self.fail(error)
        return False

    def fail(self, error: BaseException) -> None:
        # Tracebacks through the worker would tie the iteration's buffers into a cycle.
        error.__context__ = None
        self.error = error.with_traceback(None)

    def finish(self) -> None:
        self.work = self.section = None
        self._done.set()


class Workers:
    def __init__(self, count: int) -> None:
        self._jobs: list[Job] = []
        self._changed = threading.Condition()
        self._stopping = False
        self._process = os.getpid()
        self.threads = [
            threading.Thread(target=self._serve, name=f"feedline worker {number}", daemon=True)
            for number in range(count)
        ]
        _started.add(self)
        for thread in self.threads:
            thread.start()

    @property
    def forked(self) -> bool:
        """Whether this is a copy in a child process, which has none of the threads."""
        return os.getpid() != self._process

    def submit(self, job: Job) -> None:
        with self._changed:
            if self._stopping:
                job.finish()
                return
            self._jobs.append(job)
            self._changed.notify()

    def stop(self) -> None:
        """Tell the threads to end after their present section. This does not wait."""
        if not self.forked:
            with self._changed:
                self._stopping = True
                for job in self._jobs:
                    job.cancelled = True
                self._changed.notify_all()

    def join(self, patience: float | None = None) -> None:
        deadline = None if patience is None else time.monotonic() + patience
        for thread in self.threads:
            if not self.forked and thread is not threading.current_thread():
                thread.join(None if deadline is None else max(deadline - time.monotonic(), 0))

    def _serve(self) -> None:
        workspace = Workspace()
        while self._take_a_turn(workspace):
            pass

    def _take_a_turn(self, workspace: Workspace) -> bool:
        job = self._take_a_seat()
        if job is None:
            return False
        if job.section is not None and not job.cancelled:
            try:
                job.section.work(workspace)
            except Exception as error:
                job.fail(error)
        with self._changed:
            job.free_seats = 0
            job.busy_seats -= 1
            if job.busy_seats:
                return True
        goes_on = job.advance()
        with self._changed:
            if goes_on and job.section is not None:
                job.free_seats = job.section.width
                self._changed.notify(job.free_seats - 1)
            else:
                self._jobs.remove(job)
                job.finish()
        return True

    def _take_a_seat(self) -> Job | None:
        with self._changed:
            while True:
                for job in self._jobs:
                    if job.free_seats:
                        job.free_seats -= 1
                        job.busy_seats += 1
                        return job
                job = None  # type: ignore[assignment]  # an idle worker must hold no batch
                if self._stopping:
                    return None
                self._changed.wait()


@atexit.register
def _stop_all() -> None:
    """A thread still inside a native library would crash the interpreter's shutdown."""
    running = list(_started)
    for workers in running:
        workers.stop()
    for workers in running:
        workers.join(_EXIT_PATIENCE)
