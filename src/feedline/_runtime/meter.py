"""Where the time goes: totals for each step, and a trace of who did what when."""

import json
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

_NANOSECONDS = 1e9
_PER_MICROSECOND = 1e3
_WAITING = "wait for a batch"


class Meter:
    def __init__(self, step_names: Sequence[str]) -> None:
        self._names = [*step_names, _WAITING]
        self._totals: dict[int, list[int]] = {}  # by thread, so that no update is lost
        self._traces: list[list[tuple[str, int, int, int]]] = []
        self._gpu_seconds: dict[int, float] = {}
        self.batches = 0

    def record(self, step: int, began: int, ended: int) -> None:
        totals = self._totals.get(thread := threading.get_ident())
        if totals is None:
            totals = self._totals[thread] = [0] * len(self._names)
        totals[step] += ended - began
        for events in self._traces:
            events.append((threading.current_thread().name, step, began, ended))

    def record_wait(self, began: int, ended: int) -> None:
        self.record(len(self._names) - 1, began, ended)

    def record_gpu(self, seconds: float) -> None:
        thread = threading.get_ident()
        self._gpu_seconds[thread] = self._gpu_seconds.get(thread, 0) + seconds

    def stats(self) -> dict[str, Any]:
        rows = [[0] * len(self._names), *list(self._totals.values())]
        *steps, waited = (sum(column) / _NANOSECONDS for column in zip(*rows, strict=True))
        return {
            "batches": self.batches,
            "wait_seconds": waited,
            "gpu_seconds": sum(list(self._gpu_seconds.values())),
            "step_seconds": dict(zip(self._names[:-1], steps, strict=True)),
        }

    @contextmanager
    def trace(self, path: str | os.PathLike[str], lanes: Sequence[str]) -> Iterator[None]:
        """Write what happens inside the block in Chrome's trace format, even if it fails."""
        events: list[tuple[str, int, int, int]] = []
        with open(path, "w", encoding="utf-8") as file:
            self._traces = [*self._traces, events]
            try:
                yield
            finally:
                self._traces = [each for each in self._traces if each is not events]
                json.dump({"traceEvents": self._chrome_events(list(events), lanes)}, file)

    def _chrome_events(
        self, events: list[tuple[str, int, int, int]], lanes: Sequence[str]
    ) -> list[dict[str, Any]]:
        names = dict.fromkeys([*lanes, *(event[0] for event in events)])
        places = {name: {"pid": os.getpid(), "tid": number} for number, name in enumerate(names)}
        zero = min((event[2] for event in events), default=0)
        titles = [
            {"ph": "M", "name": "thread_name", "args": {"name": name}, **place}
            for name, place in places.items()
        ]
        return titles + [
            {
                "ph": "X",
                "name": self._names[step],
                "ts": (began - zero) / _PER_MICROSECOND,
                "dur": (ended - began) / _PER_MICROSECOND,
                **places[lane],
            }
            for lane, step, began, ended in events
        ]
