"""What it costs to build a reader: `python -m benchmarks.startup [CASE ...]`.

Each dataset is generated in a temporary folder, and each figure comes from a fresh process. To
measure another checkout on the same data, name its `src` folder with `--beside`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks import startup_data as data
from benchmarks.report import print_table

_GROWTH = 10


class Case(NamedTuple):
    write: Callable[[Path, int], data.Reading]
    size: int
    """The larger of the two that are measured."""
    unit: str


CASES = {
    "coco": Case(data.coco, 120_000, "images, 7.5 polygons each"),
    "tars": Case(data.tars, 1_000, "tars of 128 samples"),
    "indexed-tars": Case(data.indexed_tars, 10_000, "tars of 128 samples"),
    "mp4": Case(data.videos(".mp4", "libx264"), 1_000, "files of 300 frames"),
    "webm": Case(data.videos(".webm", "libvpx-vp9"), 1_000, "files of 300 frames"),
    "avi": Case(data.videos(".avi", "mpeg4"), 1_000, "files of 300 frames"),
    "recordio": Case(data.recordio, 10_000_000, "records, with an index"),
    "tfrecord": Case(data.tfrecord, 1_000_000, "records, with no index"),
    "lmdb": Case(data.lmdb, 1_000_000, "records"),
    "folder": Case(data.folder, 500_000, "files"),
    "file-list": Case(data.file_list, 10_000_000, "lines"),
    "numpy": Case(data.arrays, 200_000, "files"),
    "nemo": Case(data.manifest, 1_000_000, "lines"),
}


def measure(reading: data.Reading, sources: list[str | None], rounds: int) -> list[str]:
    """The sources take turns, and each keeps its cheapest round. A first may compile kernels."""
    results = [[_build(reading, source) for source in sources] for _ in range(rounds)]
    best = map(min, zip(*results, strict=True))
    return [
        x for cpu, wall, peak in best for x in (f"{cpu:.2f}", f"{wall:.2f}", f"{peak / 1e6:,.0f}")
    ]


def _build(reading: data.Reading, source: str | None) -> list[float]:
    printed = subprocess.check_output(
        [sys.executable, "-m", "benchmarks.probes.startup"],
        input=json.dumps(reading, default=str).encode(),
        cwd=Path(__file__).parents[1],
        env=os.environ | ({"PYTHONPATH": source} if source else {}),
    )
    return json.loads(printed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("--scale", type=float, default=1, help="a factor for every size")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--beside", metavar="SRC", help="another Feedline to measure too")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)!r}")
    sources = [None, os.path.abspath(options.beside)] if options.beside else [None]
    rows = []
    for name in options.cases or CASES:
        case = CASES[name]
        smaller = max(round(case.size * options.scale / _GROWTH), 1)
        for size in (smaller, smaller * _GROWTH):
            with tempfile.TemporaryDirectory() as folder:
                reading = case.write(Path(folder), size)
                figures = measure(reading, sources, options.rounds)
            rows.append([name, f"{size:,} {case.unit}", *figures])
    columns = ["CPU s", "Wall s", "Peak MB"]
    columns += [f"{title}, beside" for title in columns if options.beside]
    print_table("Building a reader", ["Case", "Size", *columns], rows)


if __name__ == "__main__":
    main()
