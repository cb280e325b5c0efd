"""Threads for reads that may stall. Unlike an executor's, they never hold up the exit."""

import atexit
import functools
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

_Result = TypeVar("_Result")

_PATIENCE_AT_EXIT = 2.0  # seconds

_running = weakref.WeakSet[threading.Thread]()


class Background:
    """Up to `most` threads, which end when they are idle."""

    def __init__(self, most: int, name: str) -> None:
        self.most, self._name, self._count, self._is_stopped = most, name, 0, False
        self._tasks: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._lock = threading.Lock()

    def submit(
        self, function: Callable[[Any], _Result], item: Any, is_urgent: bool = False
    ) -> Future[_Result]:
        answer: Future[_Result] = Future()
        with self._lock:
            add = self._tasks.appendleft if is_urgent else self._tasks.append
            add((functools.partial(function, item), answer))
            if self._count < self.most:
                self._count += 1
                _running.add(thread := threading.Thread(None, self._work, self._name, daemon=True))
                thread.start()
        return answer

    def stop(self) -> None:
        """Fail what has not begun. It takes no lock, as a finalizer may call it anywhere."""
        self._is_stopped = True

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._tasks:
                    self._count -= 1
                    return
                task, answer = self._tasks.popleft()
            try:
                if self._is_stopped:
                    raise RuntimeError("the pipeline is closed")
                answer.set_result(task())
            except Exception as error:
                answer.set_exception(error.with_traceback(None))
            del task, answer


@atexit.register
def _await_threads() -> None:
    """A thread that is inside a C++ library when Python ends aborts the process."""
    deadline = time.monotonic() + _PATIENCE_AT_EXIT
    for thread in list(_running):
        with suppress(RuntimeError):
            thread.join(max(deadline - time.monotonic(), 0))
