"""A bounded cache of open videos, which workers borrow one at a time."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from feedline._formats.video.decoder import Decoder
from feedline._formats.video.index import KEY_SIZE, STAMP, VIDEO


class OpenVideos:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._idle: list[tuple[int, Decoder]] = []  # the least recently used first
        self._lock = threading.Lock()

    @contextmanager
    def frames(
        self, opener: Callable[[], BinaryIO], cues: np.ndarray, max_pixels: int
    ) -> Iterator[Iterator[tuple[list[int], Any]]]:
        """What `Decoder.frames` gives. A decoder that has failed is not used again."""
        video = int(cues[0, VIDEO])
        decoder = self._take(video, cues[0, STAMP : KEY_SIZE + 1].tolist())
        decoder = decoder or Decoder(opener(), max_pixels)
        try:
            yield decoder.frames(cues)
        except BaseException:
            decoder.close()
            raise
        if video:
            self._keep([(video, decoder)])
        else:
            decoder.close()

    def close(self) -> None:
        """Those that are borrowed are closed as they come back."""
        self._capacity = 0
        self._keep([])

    def _take(self, video: int, first_cue: list[int]) -> Decoder | None:
        with self._lock:
            same = [each for each in reversed(self._idle) if each[0] == video]
            if not same:
                return None
            best = next((each for each in same if each[1].is_on_the_way(*first_cue)), same[-1])
            self._idle.remove(best)
            return best[1]

    def _keep(self, entries: list[tuple[int, Decoder]]) -> None:
        with self._lock:
            self._idle += entries
            excess = max(len(self._idle) - self._capacity, 0)
            dropped, self._idle = self._idle[:excess], self._idle[excess:]
        for _, decoder in dropped:
            decoder.close()
