"""CPU time of each operator on one thread, in Feedline and in DALI, as a Markdown table."""

import argparse
import fnmatch
import importlib
import pkgutil
import statistics
import time
from pathlib import Path
from typing import Any

from benchmarks.datasets import find_photographs
from benchmarks.operators import cases
from benchmarks.operators.inputs import BATCH_SIZE, Case, Inputs

_LEAST_SECONDS = 0.05


def _all_cases() -> dict[str, Case]:
    found: dict[str, Case] = {}
    for module in pkgutil.iter_modules(cases.__path__, f"{cases.__name__}."):
        found |= importlib.import_module(module.name).CASES
    return dict(sorted(found.items()))


def _built(library: str, case: Case, photographs: list[Path]) -> Any:
    inputs = Inputs(library, photographs)
    settings = {"batch_size": BATCH_SIZE, "num_threads": 1, "device_id": None, "seed": 1}
    branches = getattr(case, "has_branches", False)

    def graph() -> Any:
        outputs = case(inputs)
        return tuple(outputs) if isinstance(outputs, list) else outputs

    define = importlib.import_module(library).pipeline_def
    pipeline = define(graph, prefetch_queue_depth=1, enable_conditionals=branches, **settings)()
    for _ in range(3):
        pipeline.run()
    return pipeline


def _microseconds(pipeline: Any) -> float:
    """For one sample, with the pipeline's own cost for each batch."""
    began, batches = time.process_time(), 0
    while batches < 2 or time.process_time() - began < _LEAST_SECONDS:
        pipeline.run()
        batches += 1
    return 1e6 * (time.process_time() - began) / (batches * BATCH_SIZE)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.operators", description=__doc__)
    parser.add_argument("folder", type=Path, help="JPEG photographs at any depth")
    parser.add_argument("patterns", nargs="*", default=["*"], help="the cases to run")
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_intermixed_args()
    photographs = find_photographs(given.folder)
    print("| Case | Feedline, µs | DALI, µs | Times as fast |\n| --- | ---: | ---: | ---: |")
    for name, case in _all_cases().items():
        if not any(fnmatch.fnmatch(name, pattern) for pattern in given.patterns):
            continue
        if getattr(case, "lacks_peer", False):  # DALI has it only on a GPU
            print(f"| {name} | {_microseconds(_built('feedline', case, photographs)):.1f} | | |")
            continue
        pair = [_built(library, case, photographs) for library in ("feedline", "nvidia.dali")]
        rounds = [[_microseconds(pipeline) for pipeline in pair] for _ in range(given.rounds)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        ratio = statistics.median(b / a for a, b in rounds)
        print(f"| {name} | {ours:.1f} | {theirs:.1f} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
