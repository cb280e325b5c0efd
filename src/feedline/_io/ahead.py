"""The read-ahead: requests for remote bytes, issued before they are asked for.

Readers foresee their next samples, and a file that is read through foresees its next blocks.
"""

import errno
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from feedline._io.seekable import Seekable
from feedline._ir.errors import without_credentials
from feedline._native.deferred import deferred

remote = deferred("feedline._io.remote")

WHOLE_FILE = -1  # as a size
BLOCK = 1 << 20
_MOST_BLOCKS_AHEAD = 16
MOST_AHEAD = 256  # samples
MOST_BYTES_AHEAD = 256 << 20
_BATCHES_KEPT = 8  # iterations in flight come in any order, so a guess gets this long to come true
_FORGETTING = 0.9

Extent = tuple[str, int, int]
"""A URL, an offset and a size."""


class Forecast(NamedTuple):
    position: int
    """Where the batch is among all that are read."""
    batch_size: int
    """That of the whole batch, of which a blend gives each reader a part."""
    extents: Callable[[int], Iterable[Extent]]
    """Those of up to that many samples, which are likely to follow it."""


@dataclass
class _Guess:
    answer: Future[bytes]
    made_at: int
    """The last batch that foresaw it."""


class ReadAhead:
    """It looks twice as far ahead after each batch that it foresaw, and half as far after others.

    So a forecast that is always wrong costs about one idle request for each one that is needed.
    """

    def __init__(self, most_ahead: int = MOST_AHEAD) -> None:
        self._most_ahead = most_ahead
        self._lock = threading.Lock()
        self._guesses: dict[Extent, _Guess] = {}
        self._pending: set[Future[bytes]] = set()
        self._taken: deque[tuple[int, set[Extent]]] = deque(maxlen=_BATCHES_KEPT)
        self._batches = self._reach = 0
        self._file_size: float | None = None  # of the whole files that came lately
        self._closed = False

    def fetch(
        self, extents: Iterable[Extent], forecast: Forecast | None
    ) -> dict[Extent, Future[bytes]]:
        """Wait until a batch has each of its answers or errors."""
        wanted = dict.fromkeys(extent for extent in extents if extent[2])
        with self._lock:
            self._batches += 1
            known = {x: self._guesses.pop(x).answer for x in wanted if x in self._guesses}
            answers = {x: known.get(x) or self._request(x) for x in wanted}
            if forecast:
                reach = self._reach * 2 if 2 * len(known) >= len(wanted) else self._reach // 2
                self._reach = max(min(reach, self._most_ahead), forecast.batch_size)
                self._taken.append((forecast.position, set(wanted)))
            has_looked = self._look_ahead(forecast)
        sizes = []
        for extent, answer in answers.items():
            with suppress(OSError, CancelledError):  # met again when the answer is taken
                content = answer.result()
                if extent[2] == WHOLE_FILE:
                    sizes.append(len(content))
        with self._lock:
            if sizes:
                self._file_size = max(sum(sizes) / len(sizes), (self._file_size or 0) * _FORGETTING)
            if not has_looked:
                self._look_ahead(forecast)
        return answers

    def close(self) -> None:
        """It takes no lock, as a finalizer may call it on a thread that holds one."""
        self._closed = True
        self._guesses = {}
        for answer in self._pending.copy():
            answer.cancel()

    def _request(self, extent: Extent) -> Future[bytes]:
        url, _, size = extent
        answer = remote.read_whole(url) if size == WHOLE_FILE else remote.read_range(*extent)
        self._pending.add(answer)
        answer.add_done_callback(self._pending.discard)
        if self._closed:
            answer.cancel()
        return answer

    def _look_ahead(self, forecast: Forecast | None) -> bool:
        """False if that must wait until it is known how large the files are."""
        if forecast is None or self._closed:
            return True
        guesses = self._guesses
        overtaken = set().union(*(x for at, x in self._taken if at > forecast.position))
        extents = forecast.extents(self._reach)
        coming = dict.fromkeys(x for x in extents if x[2] and x not in overtaken)
        for extent, guess in list(guesses.items()):
            if extent in coming:
                guess.made_at = self._batches
            elif self._batches - guess.made_at >= _BATCHES_KEPT:
                guesses.pop(extent).answer.cancel()
        held = sum(self._weight(extent, guess.answer) for extent, guess in guesses.items())
        for extent in [x for x in coming if x not in guesses]:
            if extent[2] == WHOLE_FILE and self._file_size is None:
                return False
            held += self._weight(extent)
            if held > MOST_BYTES_AHEAD or len(guesses) >= 2 * max(self._most_ahead, self._reach):
                break
            guesses[extent] = _Guess(self._request(extent), self._batches)
        return True

    def _weight(self, extent: Extent, answer: Future[bytes] | None = None) -> float:
        if answer and answer.done():
            return 0 if answer.cancelled() or answer.exception() else len(answer.result())
        return (self._file_size or 0) if extent[2] == WHOLE_FILE else extent[2]


class RemoteFile(Seekable):
    """A file to seek in and read, fetched in blocks."""

    def __init__(self, url: str) -> None:
        self._ahead, self._turns = ReadAhead(_MOST_BLOCKS_AHEAD), itertools.count()
        self._url, self._size = url, remote.size_of(url).result()
        self._shown = without_credentials(url, is_url=True)
        self._blocks: dict[int, bytes] = {}

    def readinto(self, buffer: Any) -> int:
        piece = self._take(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._take(BLOCK), b""))

    def close(self) -> None:
        self._ahead.close()
        self._blocks = {}
        super().close()

    def _take(self, most: int) -> memoryview:
        if self._position >= self._size:
            return memoryview(b"")
        number, start = divmod(self._position, BLOCK)
        if number not in self._blocks:
            self._fetch(number)
        piece = memoryview(self._blocks[number])[start : start + most]
        self._position += len(piece)
        return piece

    def _fetch(self, number: int) -> None:
        goes_on = number - 1 in self._blocks or number - 2 in self._blocks
        (extent,) = self._extents(number, 1)
        forecast = Forecast(
            next(self._turns), int(goes_on), lambda x: self._extents(number + 1, x * goes_on)
        )
        try:
            block = self._ahead.fetch([extent], forecast)[extent].result()
            if len(block) != extent[2]:
                raise OSError(errno.EIO, "the file shrank while it was read", self._shown)
        except OSError:
            self._ahead.close()  # so that another read asks again
            self._ahead = ReadAhead(_MOST_BLOCKS_AHEAD)
            raise
        # The block before stays, as a record that lies across two is often read twice.
        self._blocks = {x: y for x, y in self._blocks.items() if x == number - 1} | {number: block}

    def _extents(self, first: int, count: int) -> Iterator[Extent]:
        for start in range(first * BLOCK, min((first + count) * BLOCK, self._size), BLOCK):
            yield self._url, start, min(BLOCK, self._size - start)
