"""Starting measurements in fresh processes, and watching them from outside."""

import contextlib
import json
import os
import subprocess
import time
from pathlib import Path

import psutil

from benchmarks.probes.workload import Workload

Figures = dict[str, float]

_REPOSITORY = Path(__file__).parents[1]
_SECONDS_BETWEEN_SAMPLES = 0.05


def probe(python: str, name: str, *arguments: Workload | int) -> Figures:
    """The result of the function of that name in `probes.measurements`."""
    return _result(_start(python, name, *arguments))


def seconds_to_first_batch(python: str, work: Workload) -> Figures:
    began = time.time()
    return {"seconds": probe(python, "first_batch", work)["arrival"] - began}


def peak_megabytes(python: str, work: Workload) -> float:
    """The process and its children together. Sampling takes CPU time, so no speed is kept."""
    process = _start(python, "speed", work)
    parent, peak = psutil.Process(process.pid), 0
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            family = [parent, *parent.children(recursive=True)]
            # Linux's proportional set size counts a page that forked workers share only once.
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
        time.sleep(_SECONDS_BETWEEN_SAMPLES)
    _result(process)
    return peak / 1e6


def _start(python: str, *call: str | Workload | int) -> subprocess.Popen[bytes]:
    command = [python, "-m", "benchmarks.probes", json.dumps(call)]
    # Without cached bytecode, start-up would mostly measure Python's compiler.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    return subprocess.Popen(command, stdout=subprocess.PIPE, cwd=_REPOSITORY, env=environment)


def _result(process: subprocess.Popen[bytes]) -> Figures:
    printed, _ = process.communicate()
    if process.returncode:
        raise SystemExit(f"This measurement failed: {process.args!r}")
    return json.loads(printed.splitlines()[-1])
