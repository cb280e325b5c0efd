"""Markdown for the figures and for the machine that gave them."""

import os
import platform
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

import psutil
from cpuinfo import get_cpu_info

from benchmarks.bench import NAMES, Bench
from benchmarks.probes.workload import Workload


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    rule = ["---", *["---:"] * (len(columns) - 1)]
    lines = [f"| {' | '.join(cells)} |" for cells in (columns, rule, *rows)]
    print(f"### {title}\n", *lines, "", sep="\n", flush=True)


def describe_files(work: Workload) -> str:
    sizes = [path.stat().st_size for path in Path(work.folder).glob("*/*")]
    mean_kilobytes = sum(sizes) / len(sizes) / 1000
    return f"{len(sizes):,} files of {mean_kilobytes:,.0f} KB in batches of {work.batch_size}"


def print_setting(bench: Bench) -> None:
    memory = psutil.virtual_memory().total / 2**30
    cpu = get_cpu_info()["brand_raw"]
    pythons = bench.interpreters.items()
    versions = [f"{NAMES[name]} {_version(name, python)}" for name, python in pythons]
    print(
        f"- Hardware: {cpu}, {os.cpu_count()} logical cores, {memory:.0f} GiB",
        f"- System: {platform.system()} {platform.machine()}, Python {platform.python_version()}",
        f"- Libraries: {', '.join(versions)}",
        f"- Threads or workers: {bench.threads}. Times are medians of {bench.rounds} processes.",
        "",
        sep="\n",
        flush=True,
    )


def _version(library: str, python: str) -> str:
    script = f"import {library}; print({library}.__version__)"
    return subprocess.check_output([python, "-c", script], text=True).strip()
