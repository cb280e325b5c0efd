"""The calls of kernels that a batch took, noted so that later batches can repeat them.

Code that runs under a recording keeps these rules, or calls `give_up`:

- Only kernels write what differs from batch to batch, and its arrays keep their shapes.
- Python reads such values only as a kernel's one integer result. A replay that gets another result
  fails, and Python then makes that batch.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

_HEADROOM = 1.5


class Made(NamedTuple):
    kernel: Any
    arguments: tuple[Any, ...]
    least: int
    """Its result must lie from this to `most`."""
    most: int


class Recording:
    def __init__(self) -> None:
        self.entries: list[Any] = []
        """Calls that were `Made`, and actions of Python's, in their order."""
        self.renewed: list[tuple[Any, Callable[[], Any]]] = []
        """Arrays that an action allocates anew each time, and what hands the latest over."""
        self.can_replay = True

    @contextmanager
    def active(self) -> Iterator[None]:
        """Note what this thread does inside the block."""
        recordings[threading.get_ident()] = self
        try:
            yield
        finally:
            del recordings[threading.get_ident()]


recordings: dict[int, Recording] = {}


def current() -> Recording | None:
    return recordings.get(threading.get_ident())


def give_up() -> None:
    if recording := current():
        recording.can_replay = False


def room_for(size: int) -> int:
    """The last kernel's result, with room for other batches. A replay takes any size that fits."""
    if recording := current():
        size = int(size * _HEADROOM)
        recording.entries[-1] = recording.entries[-1]._replace(least=min(size, 1), most=size)
    return size


def each_time(action: Callable[[], bool]) -> bool:
    """Do something in Python, now and in each replay. It returns whether the batch is sound."""
    recording = current()
    count = len(recording.entries) if recording else 0
    is_sound = action()
    if recording:
        recording.entries[count:] = [action]
        recording.can_replay &= is_sound
    return is_sound
