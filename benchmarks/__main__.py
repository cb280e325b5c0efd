"""Measure Feedline, DALI and torchvision on a folder of JPEG photographs, and print Markdown."""

import argparse
import dataclasses
import importlib.metadata
import os
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks import capi, containers, file_lists, remote, rivals, scaling, speech, video
from benchmarks.bench import BATCH_SIZE, MOSAIC_BATCH_SIZE, Bench
from benchmarks.datasets import find_photographs
from benchmarks.report import print_setting

_PARTS = {
    "training": rivals.training,
    "validation": rivals.validation,
    "large": rivals.large,
    "containers": containers.containers,
    "speech": speech.speech,
    "video": video.video,
    "steps": scaling.steps,
    "threads": scaling.threads,
    "gil": scaling.gil,
    "first-batch": rivals.first_batch,
    "graphs": scaling.graphs,
    "files": scaling.files,
    "lists": file_lists.lists,
    "memory": scaling.memory,
    "remote": remote.remote,
    "capi": capi.capi,
    "gpu": rivals.gpu,
    "cores": scaling.cores,
}
_ONLY_WHEN_NAMED = ("gpu", "cores")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog="parts:\n" + "\n".join(f"  {x:12} {part.__doc__}" for x, part in _PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("folder", type=Path, help="JPEG photographs at any depth")
    parser.add_argument("parts", nargs="*", default=[], help="the parts to run (default: all)")
    parser.add_argument("--torchvision", metavar="PYTHON", help="an interpreter that has it")
    parser.add_argument(
        "--recordings", type=Path, metavar="FOLDER", help="FLAC speech (default: generated)"
    )
    for option, default, meaning in (
        ("--threads", min(os.cpu_count() or 1, 16), "threads or workers"),
        ("--rounds", 3, "processes for each median"),
        ("--batches", 20, f"batches of {BATCH_SIZE} photographs in an epoch"),
        ("--large-batches", 2, f"batches of {MOSAIC_BATCH_SIZE} mosaics in an epoch"),
    ):
        parser.add_argument(
            option, type=int, default=default, metavar="N", help=f"{meaning} (default: {default})"
        )
    return parser


def main(arguments: list[str] | None = None) -> None:
    parser = _parser()
    given = parser.parse_intermixed_args(arguments)
    counts = given.threads, given.rounds, given.batches, given.large_batches
    if min(counts) < 1:
        parser.error("counts must be at least 1")
    if unknown := set(given.parts) - set(_PARTS):
        parser.error(f"no part is named {unknown.pop()!r}; the parts are {', '.join(_PARTS)}")
    if not (photographs := find_photographs(given.folder)):
        parser.error(f"no JPEG files in {given.folder}")

    interpreters = {"feedline": sys.executable}
    if any(each.name.startswith("nvidia-dali") for each in importlib.metadata.distributions()):
        interpreters["nvidia.dali"] = sys.executable
    if given.torchvision:
        python = shutil.which(given.torchvision) or parser.error(f"can't run {given.torchvision}")
        interpreters["torchvision"] = str(Path(python).absolute())

    with tempfile.TemporaryDirectory(prefix="feedline-benchmark-") as scratch:
        bench = Bench(photographs, Path(scratch), interpreters, *counts)
        bench = dataclasses.replace(bench, recordings=given.recordings)
        print_setting(bench)
        for name in given.parts or (name for name in _PARTS if name not in _ONLY_WHEN_NAMED):
            _PARTS[name](bench)


if __name__ == "__main__":
    main()
