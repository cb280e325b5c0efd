"""What passes between processes: errors, and a worker process's tasks and rows."""

import io
import os
import pickle
import sys
import tempfile
import traceback
from contextlib import suppress
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from feedline._engine.workers import OriginalTraceback, detached
from feedline._ir.errors import PipelineError
from feedline._ir.tensor_type import DataType
from feedline._storage.batch import host_array
from feedline._storage.device_tensors import is_on_gpu
from feedline._storage.shared_memory import anonymous_file
from feedline._storage.tensors import Tensor, TensorList

_ALIGNMENT = 64
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__dlpack__")
_PLAIN = (int, float, str, tuple, list)


class Segment:
    """A file in memory with no name, so it can't outlive the processes that have it open.

    It is never mapped: where memory runs out, a write gives an `OSError` and not a SIGBUS.
    """

    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = _nameless_file() if descriptor is None else descriptor
        self.size = 0
        """How many bytes are in use. Set it back to write over them."""

    def append(self, data: bytes | np.ndarray) -> int:
        """Write at the next aligned offset, and return that."""
        view = memoryview(data) if isinstance(data, bytes) else data.ravel().view(np.uint8).data
        start = end = -(-self.size // _ALIGNMENT) * _ALIGNMENT if len(view) else 0
        while end - start < len(view):
            end += os.pwrite(self.descriptor, view[end - start :], end)
        self.size = max(self.size, end)
        return start

    def read_into(self, buffer: Any) -> None:
        view, done = memoryview(buffer), 0
        while done < len(view):
            count = os.preadv(self.descriptor, [view[done:]], done)
            if not count:
                raise EOFError("the shared memory was freed")
            done += count

    def close(self) -> None:
        os.ftruncate(self.descriptor, 0)  # a process that was forked since may have it open too
        os.close(self.descriptor)


def _nameless_file() -> int:
    if sys.platform == "linux":
        with suppress(OSError):
            return anonymous_file("feedline")  # which the size of /dev/shm does not limit
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Calls(NamedTuple):
    """Call the source once with each argument."""

    source: str
    arguments: list[Any]


class Steps(NamedTuple):
    """Take the next rows of an iterable."""

    source: str
    rows: int
    restarts: int
    """When this changes, the iterable starts again."""
    first_row: int
    """Where it then starts."""
    ends: int
    """How many ends the pipeline has seen. The worker does not read past one that it hasn't."""


class End:
    """In place of a row: the source raised `StopIteration`."""


class Unusable(NamedTuple):
    """In place of a row: what the source gave can't be handed over."""

    problem: str


class Failure(NamedTuple):
    """An error on its way out of a worker process or a Ray actor, in place of the result."""

    pickled: bytes
    summary: str
    trace: str

    @classmethod
    def of(cls, error: Exception, place: str = "worker process") -> "Failure":
        summary = "".join(traceback.format_exception_only(error)).strip()
        if not isinstance(error.__cause__, OriginalTraceback):
            error = detached(error)
        pickled = b""
        with suppress(Exception):
            pickled = cloudpickle.dumps(error)
        trace = f"\nIn the {place} {os.getpid()}:{error.__cause__}" if error.__cause__ else ""
        return cls(pickled, summary, trace)

    def error(self) -> Exception:
        try:
            error = pickle.loads(self.pickled)
        except Exception:  # as for a class whose constructor does not take its own `args`
            error = PipelineError(f"a worker process raised {self.summary}")
        error.__cause__ = OriginalTraceback(self.trace) if self.trace else None
        return error


class Reply(NamedTuple):
    """The rows are in the first `size` bytes of a segment, with their pickles from `start`."""

    start: int
    size: int


def packed(row: Any, segment: Segment) -> bytes:
    """Copy a row's arrays to the segment, and return the rest of it as a pickle."""
    stream, size = io.BytesIO(), segment.size
    try:
        _Packer(stream, segment).dump(row)
    except OSError as error:
        segment.size = size
        return pickle.dumps(no_memory(error))
    except Exception as error:
        return pickle.dumps(Unusable(str(error)))
    return stream.getvalue()


def finished(pickles: list[bytes], segment: Segment) -> Reply | Unusable:
    try:
        return Reply(segment.append(pickle.dumps(pickles)), segment.size)
    except OSError as error:
        return no_memory(error)


def no_memory(error: OSError) -> Unusable:
    return Unusable(f"a worker process could not write its result to shared memory: {error}")


def unpacked(memory: np.ndarray, start: int) -> list[Any]:
    """The rows in a copy of a segment. Their arrays are views of it."""
    return [_Unpacker(each, memory).row() for each in pickle.loads(memory[start:].data)]


class _Packer(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, segment: Segment) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self._segment = segment

    def persistent_id(self, data: Any) -> tuple[tuple[int, ...], int, int] | None:
        kind = type(data)
        if kind in _PLAIN or isinstance(data, type | list | tuple | str | bytes):
            return None
        if kind is np.ndarray and data.dtype.kind in "OSTU":  # strings, or objects
            return None
        if is_on_gpu(data):
            raise TypeError("a 'parallel' source must give its data on the CPU")
        is_array = kind is memoryview or any(hasattr(kind, name) for name in _ARRAY_PROTOCOLS)
        if not is_array or isinstance(data, Tensor | TensorList):
            return None
        array = host_array(data)
        return array.shape, DataType.of(array.dtype).value, self._segment.append(array)

    def reducer_override(self, data: Any) -> Any:
        if isinstance(data, Tensor):
            return _tensor, (host_array(data), data.layout(), data.source_info())
        if isinstance(data, TensorList):
            samples = data.samples if isinstance(data.samples, np.ndarray) else [*data.samples]
            return TensorList.owning, (samples, data.layout(), data.sources and [*data.sources])
        return NotImplemented


class _Unpacker(pickle.Unpickler):
    def __init__(self, pickled: bytes, memory: np.ndarray) -> None:
        super().__init__(io.BytesIO(pickled))
        self._memory = memory

    def persistent_load(self, place: Any) -> np.ndarray:
        shape, element, offset = place
        return np.ndarray(shape, DataType(element).numpy, self._memory, offset)

    def row(self) -> Any:
        try:
            return self.load()
        except Exception as error:
            return Unusable(f"what the source gave can't leave its worker process: {error}")


def _tensor(array: np.ndarray, layout: str, source: str) -> Tensor:
    tensor = Tensor(array, layout)
    tensor._source = source
    return tensor
