"""When and where calls run. All run at once on the caller's thread, so these are tuning hints."""

import enum
import os
import threading
from typing import Any, NoReturn

from feedline.experimental.dynamic._types import Scoped
from feedline.experimental.dynamic.checkpoint import Checkpoint

_defaults = threading.local()
_num_threads: int | None = None


class EvalMode(Scoped, enum.Enum):
    """The latest that a result may be computed."""

    deferred = 1
    eager = 2
    sync_cpu = 3
    sync_full = 4
    default = 2

    @staticmethod
    def current() -> "EvalMode":
        return [EvalMode.default, *EvalMode._stack()][-1]


def set_num_threads(n: int | None) -> None:
    global _num_threads
    if n is not None and n < 1:
        raise ValueError("the number of threads must be positive")
    _num_threads = n


def get_num_threads() -> int:
    return _num_threads or int(os.environ.get("DALI_NUM_THREADS") or os.cpu_count() or 1)


class ThreadPool:
    def __init__(self, num_threads: int | None = None, *, device_id: int | None = -1) -> None:
        self._count, self._device_id = num_threads or get_num_threads(), device_id

    num_threads = property(lambda self: self._count)
    device_id = property(lambda self: None if self._device_id == -1 else self._device_id)


class EvalContext(Scoped):
    """Holds the current checkpoint."""

    def __init__(
        self,
        *,
        num_threads: int | None = None,
        device_id: int | None = None,
        cuda_stream: Any = None,
        thread_pool: ThreadPool | None = None,
    ) -> None:
        if num_threads is not None and thread_pool is not None:
            raise ValueError("give either 'num_threads' or 'thread_pool'")
        self._pool = thread_pool or ThreadPool(num_threads, device_id=device_id)
        self._stream, self._checkpoint = cuda_stream, Checkpoint()

    thread_pool = property(lambda self: self._pool)
    num_threads = property(lambda self: self._pool.num_threads)
    device_id = property(lambda self: self._pool.device_id)
    cuda_stream = property(lambda self: self._stream)
    checkpoint = property(lambda self: self._checkpoint)

    @staticmethod
    def default() -> "EvalContext":
        return vars(_defaults).setdefault("context", EvalContext())

    @staticmethod
    def current() -> "EvalContext":
        return (EvalContext._stack() or [EvalContext.default()])[-1]

    def evaluate_all(self) -> None:
        """No call is ever pending."""

    def cached_results(self, invocation: Any) -> NoReturn:
        raise NotImplementedError("a context keeps no results; hold the tensors yourself")

    def cache_results(self, invocation: Any, results: Any) -> NoReturn:
        self.cached_results(invocation)


def _no_streams(*_: Any) -> NoReturn:
    raise NotImplementedError("eager mode uses no GPU, and so no stream; use a `Pipeline` for one")


class Stream:
    """Refused, as eager mode uses no GPU."""

    create_new = object()
    handle = device_id = property(_no_streams)

    def __init__(self, *, stream: Any = create_new, device_id: int | None = None) -> None:
        _no_streams()

    def synchronize(self) -> None:
        _no_streams()


def stream(*, stream: Any = Stream.create_new, device_id: int | None = None) -> Stream | None:
    return None if stream is None else Stream(stream=stream, device_id=device_id)


def get_default_stream(device_id: int | None = None) -> None:
    """There is none."""


def get_current_stream() -> None:
    """There is none."""


def set_default_stream(cuda_stream: Any, /, device_id: int | None = None) -> None:
    stream(stream=cuda_stream, device_id=device_id)


def set_current_stream(cuda_stream: Any, /) -> None:
    stream(stream=cuda_stream)
