"""What the ranks of a job share on one machine: its cores, and a name to find each other by."""

import math
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from feedline._data.ranks import process_rank

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_JOB_VARIABLES = ("MASTER_ADDR", "MASTER_PORT", "SLURM_JOB_ID", "PMIX_NAMESPACE")
_MPI_LOCAL_SIZES = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
_LOOPBACK = re.compile(r"localhost|127\..*|::1")


def job_name(is_sharded: bool = False) -> str | None:
    """The same on all ranks. None for a process that is alone, unless it reads only a shard."""
    rank = process_rank()
    if not (is_sharded or (rank and rank.total > 1) or (_number("WORLD_SIZE") or 1) > 1):
        return None
    given = [os.environ.get(name, "") for name in _JOB_VARIABLES]
    # With no launcher, the ranks are children of one script.
    return "/".join(given) if any(given) else str(getattr(os, "getpgrp", os.getpid)())


def usable_cores() -> int:
    """All that this process may use."""
    return max(math.ceil(min(len(_affinity(0)), _quota())), 1)


def cores_of_rank() -> int:
    """Its share of those that the ranks on this machine have between them."""
    ranks, shared = _local_ranks()
    return max(min(usable_cores(), math.ceil(min(shared, _quota()) / ranks)), 1)


def _local_ranks() -> tuple[int, int]:
    """Their number and their cores. A launcher may have bound each to some of those."""
    count = next(filter(None, map(_number, _MPI_LOCAL_SIZES)), None) or _slurm_tasks()
    if count and count > 1 and not _number("LOCAL_WORLD_SIZE"):  # or it only started a launcher
        return count, _number("SLURM_CPUS_ON_NODE") or os.cpu_count() or 1
    count = _number("LOCAL_WORLD_SIZE") or _ranks_without_a_launcher()
    return count, len(_affinity(0) | _affinity(os.getppid()))


def _slurm_tasks() -> int | None:
    """From a list such as `4(x2),3`, which has the tasks of each node."""
    listed = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(tasks) for tasks, nodes in listed for _ in range(int(nodes or 1))]
    return next(iter(counts[_number("SLURM_NODEID") or 0 :]), None)


def _ranks_without_a_launcher() -> int:
    """As under Lightning or `multiprocessing.spawn`: all of them, or one for each GPU."""
    rank = process_rank()
    total = rank.total if rank else _number("WORLD_SIZE") or 1
    if total <= 1 or _LOOPBACK.fullmatch(os.environ.get("MASTER_ADDR", "")):
        return max(total, 1)
    gpus = sys.modules["torch"].cuda.device_count() if "torch" in sys.modules else 0
    return max(min(total, gpus), 1)


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None


def _affinity(process: int) -> set[int]:
    if not hasattr(os, "sched_getaffinity"):
        return set(range(os.cpu_count() or 1))
    try:
        return os.sched_getaffinity(process)
    except OSError:
        return set()


def _quota() -> float:
    """The cores' worth of time that this process's control groups allow, as in a container."""
    quota, lines = math.inf, list[str]()
    with suppress(OSError):
        lines = _OWN_CGROUPS.read_text().splitlines()
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        for group in (own := Path(path.lstrip("/")), *own.parents):
            with suppress(OSError, ValueError):  # as for "max"
                texts = [(_CGROUPS / controllers / group / name).read_text() for name in files]
                allowed, period = map(int, " ".join(texts).split())
                quota = min(quota, allowed / period) if allowed > 0 else quota
    return quota
