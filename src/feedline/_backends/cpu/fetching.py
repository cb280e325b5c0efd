"""The bytes of a batch's spans, wherever they lie."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from feedline._backends.cpu.file_reading import LocalFiles
from feedline._backends.cpu.remote_reading import Extent, Forecast, RemoteFiles, remote_extents
from feedline._backends.step import Crew, Section, Work, Workspace, for_each
from feedline._operators.readers.spans import Spans, fetch
from feedline._storage.batch import Samples
from feedline._storage.pool import BufferPool

_MOST_SLEEPERS = 32

SlotReader = Callable[[int, Callable[[str, int, int], bytes]], Sequence[np.ndarray]]
"""Gives a sample's parts from a function that has the bytes, or words why it can't."""


def off_the_workers(work: Work[None]) -> Work[None]:
    """The same work, on threads of its own, as it mostly sleeps on the network."""

    def share(section: Section, _: Workspace) -> None:
        count = min(section.width, _MOST_SLEEPERS)
        with ThreadPoolExecutor(count, "feedline request") as threads:
            list(threads.map(section.work, [Workspace() for _ in range(count)]))

    for section in work:
        yield Section(functools.partial(share, section), 1, Crew.WAITERS)


class Fetcher:
    """A step that may give it URLs must set `waits`."""

    def __init__(self) -> None:
        self._local = LocalFiles() if os.name == "posix" else None
        self._remote = RemoteFiles()

    def read(
        self, spans: Spans, pool: BufferPool, read: SlotReader, forecast: Forecast | None = None
    ) -> Work[Sequence[Samples]]:
        count = len(spans.paths)
        parts: Sequence[Any] = [[None] * count] * len(spans.sizes)
        left: Sequence[int] = range(count)
        answers: dict[Extent, Future[bytes]] = {}
        if spans.paths.has_urls:
            extents = remote_extents(spans)

            def wait(_: object) -> None:
                answers.update(self._remote.fetch(extents.values(), forecast))

            yield Section(wait, 1, Crew.WAITERS)
            local = [slot for slot in left if slot not in extents]
            parts, left = yield from self._read_some(spans, local, pool)
        elif self._local:
            parts, left = yield from self._local.read(spans, pool)
            if not left:
                return parts
        parts = list(map(list, parts))

        def content_of(*extent: Any) -> bytes:
            return answers[extent].result() if extent in answers else fetch(*extent)

        def read_one(slot: int, _: object) -> None:
            for part, content in zip(parts, read(slot, content_of), strict=True):
                part[slot] = content

        try:
            # Python reads what did not fit, and finds the words for what can't be read.
            yield from for_each(left, read_one)
        finally:
            answers.clear()  # a failed answer's traceback holds this dictionary
        return parts

    def close(self) -> None:
        self._remote.close()

    def _read_some(
        self, spans: Spans, slots: list[int], pool: BufferPool
    ) -> Work[tuple[list[list[Any]], list[int]]]:
        """The parts with these slots filled in, and all the slots that are still empty."""
        count, done = len(spans.paths), set()
        parts: list[list[Any]] = [[None] * count for _ in spans.sizes]
        if self._local and slots:
            paths = spans.paths.select(np.array(slots))
            some = Spans(paths, spans.offsets[:, slots], spans.sizes[:, slots])
            found, missed = yield from self._local.read(some, pool)
            for part, contents in zip(parts, found, strict=True):
                for slot, content in zip(slots, contents, strict=True):
                    part[slot] = content
            done = set(slots) - {slots[each] for each in missed}
        return parts, [slot for slot in range(count) if slot not in done]
