"""The settings of a run, its datasets, and the rule by which rivals take turns."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from benchmarks import datasets
from benchmarks.probes.workload import Workload
from benchmarks.processes import Figures

_Case = TypeVar("_Case")

NAMES = {"feedline": "Feedline", "nvidia.dali": "DALI", "torchvision": "torchvision"}
BATCH_SIZE = 32
MOSAIC_BATCH_SIZE = 8
GPU_BATCH_SIZE = 256


@dataclass(frozen=True)
class Bench:
    photographs: list[Path]
    scratch: Path
    interpreters: dict[str, str]  # by library
    threads: int
    rounds: int
    steps: int
    mosaic_steps: int
    recordings: Path | None = None

    def copies(self, batch_size: int = BATCH_SIZE) -> Workload:
        return self._training(datasets.write_copies, batch_size * self.steps, batch_size)

    def mosaics(self) -> Workload:
        count = MOSAIC_BATCH_SIZE * self.mosaic_steps
        return self._training(datasets.write_mosaics, count, MOSAIC_BATCH_SIZE)

    def links(self, count: int) -> Workload:
        return self._training(datasets.write_links, count, BATCH_SIZE)

    def medians(
        self, measure: Callable[[_Case], Figures], cases: Iterable[_Case]
    ) -> dict[_Case, Figures]:
        """The cases take turns, so that a busy spell on the machine falls on them all."""
        results: dict[_Case, list[Figures]] = {case: [] for case in cases}
        for _ in range(self.rounds):
            for case, rounds in results.items():
                rounds.append(measure(case))
        return {
            case: {key: statistics.median(each[key] for each in rounds) for key in rounds[0]}
            for case, rounds in results.items()
        }

    def _training(
        self, write: Callable[[Sequence[Path], Path, int], None], count: int, batch_size: int
    ) -> Workload:
        """Feedline's training recipe on a dataset, which is written when first asked for."""
        root = self.scratch / f"{write.__name__}-{count}"
        if not root.exists():
            (root / "class").mkdir(parents=True)
            write(self.photographs, root / "class", count)
        steps = count // batch_size
        return Workload("feedline", "training", str(root), batch_size, steps, self.threads)
