"""Finds out whether training waits for its loader."""

import itertools
import json
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from feedline._io.access import write_whole
from feedline._ir.errors import refusal

__all__ = ["LoaderEvaluator"]


class LoaderEvaluator:
    """Wraps a loader. If training is faster on replayed batches, the loader holds it back.

    mode: "log" gives the loader's batches. "replay" runs through the loader once, keeps its last
        `num_cached_batches`, and gives those in turn for as many steps as the loader has.
    metrics_file: where `save_metrics` writes by default.
    """

    def __init__(
        self,
        dataloader: Any,
        mode: str = "log",
        num_cached_batches: int = 20,
        metrics_file: str | None = None,
    ) -> None:
        if mode not in ("log", "replay"):
            raise refusal("LoaderEvaluator", f"'mode' must be 'log' or 'replay', not {mode!r}")
        if mode == "replay" and num_cached_batches < 1:
            raise refusal("LoaderEvaluator", "'num_cached_batches' must be at least 1")
        self.dataloader, self.mode, self.metrics_file = dataloader, mode, metrics_file
        self.num_cached_batches, self.cache_ready = num_cached_batches, mode == "replay"
        kept = deque(enumerate(dataloader, 1), num_cached_batches) if self.cache_ready else ()
        self.cached_batches = [batch for _, batch in kept]
        self._steps = kept[-1][0] if kept else 0  # counted, as a loader may have no length
        self.batch_times: list[float] = []
        self.start_time = self.end_time = 0.0

    def __len__(self) -> int:
        return self._steps if self.cache_ready else len(self.dataloader)

    def __iter__(self) -> Iterator[Any]:
        replayed = itertools.islice(itertools.cycle(self.cached_batches), self._steps)
        self.batch_times = []
        self.start_time = self.end_time = asked = time.perf_counter()
        for batch in replayed if self.cache_ready else self.dataloader:
            self.end_time = time.perf_counter()  # a loop may stop early
            self.batch_times.append(self.end_time - asked)
            yield batch
            self.end_time = asked = time.perf_counter()

    def get_metrics(self) -> dict[str, Any]:
        """Of the last loop, in seconds: the waits for batches, and the total with your own work."""
        if not (waits := self.batch_times):
            return {}
        return {
            "mode": self.mode,
            "total_batches": len(waits),
            "total_time": self.end_time - self.start_time,
            "avg_batch_time": sum(waits) / len(waits),
            "min_batch_time": min(waits),
            "max_batch_time": max(waits),
            "batch_times": list(waits),
            "cached_batches": len(self.cached_batches),
            "cache_ready": self.cache_ready,
        }

    def save_metrics(self, filename: str | None = None) -> None:
        """Write `get_metrics` as JSON."""
        if not (path := filename or self.metrics_file):
            raise refusal("save_metrics", "needs a 'filename', or the evaluator a 'metrics_file'")
        write_whole(path, json.dumps(self.get_metrics(), indent=2).encode())

    def print_summary(self) -> None:
        """Print `get_metrics`, a value a line."""
        for name, value in ({"mode": self.mode} | self.get_metrics()).items():
            if name != "batch_times":
                print(f"{name}: {value:.4f} s" if isinstance(value, float) else f"{name}: {value}")
