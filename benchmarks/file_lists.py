"""How the cost of opening a file list grows. Run as a module, it measures one list."""

import json
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.bench import BATCH_SIZE, Bench
from benchmarks.processes import Figures
from benchmarks.report import print_table

_CLASSES = 1000


def lists(bench: Bench) -> None:
    """Opening file lists of one and ten million lines."""
    paths = {count: bench.scratch / f"list-{count}.txt" for count in (1_000_000, 10_000_000)}
    for count, path in paths.items():
        _write_list(path, count)
    costs = bench.medians(lambda count: _in_a_fresh_process(paths[count]), paths)
    rows = [
        [f"{count:,}", f"{x['seconds']:.2f}", f"{x['cpu']:.2f}", f"{x['peak']:,.0f}"]
        for count, x in costs.items()
    ]
    columns = ["Lines", "Seconds", "CPU seconds", "Peak MB of the process"]
    print_table("Building a pipeline on a file list", columns, rows)


def _write_list(path: Path, count: int) -> None:
    """Names of 35 bytes, like ImageNet's. Opening a list reads none of the files."""
    with path.open("w") as file:
        for label in range(_CLASSES):
            folder = f"n{1440764 + label:08}"
            numbers = range(count // _CLASSES)
            file.writelines(f"{folder}/{folder}_{number:010}.JPEG {label}\n" for number in numbers)


def _in_a_fresh_process(path: Path) -> Figures:
    command = [sys.executable, "-m", "benchmarks.file_lists", str(path)]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]))


def _opening_cost(path: Path) -> Figures:
    """With the library and its kernels loaded already."""
    from feedline import Pipeline, fn

    def build(file_list: Path) -> None:
        with Pipeline(BATCH_SIZE, 1) as pipeline:
            pipeline.set_outputs(*fn.readers.file(file_list=file_list, random_shuffle=True))
        pipeline.build()

    warm_up = path.with_name("list-warm-up.txt")
    _write_list(warm_up, _CLASSES)
    build(warm_up)
    began, cpu_began = time.perf_counter(), time.process_time()
    build(path)
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu_began
    # Unlike `getrusage`, this high-water mark owes nothing to the parent process.
    kibibytes = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return {"seconds": seconds, "cpu": cpu, "peak": kibibytes * 1024 / 1e6}


if __name__ == "__main__":
    print(json.dumps(_opening_cost(Path(sys.argv[1]))))
